"""`formrisk optimize`: the search for process conditions with lower predicted risk."""
