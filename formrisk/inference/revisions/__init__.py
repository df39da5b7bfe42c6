"""Compares the hotspots and the geometry of two predictions."""
