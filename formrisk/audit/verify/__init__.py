"""`formrisk verify`: checks a bundle against its own content."""
