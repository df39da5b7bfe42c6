"""Parses and validates a YAML manifest, and builds a `Plan` from it."""
