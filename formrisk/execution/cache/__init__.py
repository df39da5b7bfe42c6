"""The result cache: its store, the code fingerprints in its keys, and its maintenance."""
