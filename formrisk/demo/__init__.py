"""Simulated thermoforming datasets, written in the file formats of a real plant."""
