"""Parses the user's input files into records."""
