"""Baselines and networks."""
