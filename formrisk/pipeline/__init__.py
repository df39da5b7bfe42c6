"""The stages of a run, from a manifest to a bundle."""
