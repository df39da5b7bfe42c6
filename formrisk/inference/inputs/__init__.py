"""Converts a new part and its process conditions into model inputs."""
