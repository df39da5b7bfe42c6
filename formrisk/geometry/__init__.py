"""Surface geometry in plain NumPy."""
