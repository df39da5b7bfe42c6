"""Reads CSV and Excel tables, with their numbers, dates, units and names."""
