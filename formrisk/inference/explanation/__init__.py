"""Explains the hotspots of a prediction, and finds the changes that reduce them."""
