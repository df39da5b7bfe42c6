"""Hotspots, novelty scores and the trust report of a prediction."""
