"""Writes predictions as arrays, meshes, tables and pages."""
