"""Frozen records, errors, plugin contracts and the registry."""
