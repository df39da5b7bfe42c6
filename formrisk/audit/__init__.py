"""Verifies, reproduces and compares bundles. Bundle content is treated as untrusted input."""
