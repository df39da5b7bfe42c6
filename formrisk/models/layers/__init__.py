"""Layers and geometric operators that the networks share."""
