"""Classify a user's files, and propose a cases table and a manifest."""
