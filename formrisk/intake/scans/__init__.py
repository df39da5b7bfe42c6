"""Readers for scanned point clouds."""
