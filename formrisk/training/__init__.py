"""Scalers, output heads, losses, calibration and the shared training loop."""
