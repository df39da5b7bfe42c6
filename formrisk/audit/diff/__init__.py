"""`formrisk diff`: compares two bundles."""
