"""Quantities that can be evaluated anywhere on a surface."""
