"""Splits, metrics and summary statistics."""
