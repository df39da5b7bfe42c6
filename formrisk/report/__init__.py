"""Generates the HTML report of a bundle, and the sections that the terminal also prints."""
