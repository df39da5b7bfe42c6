"""The stages that write a study and its results into a bundle."""
