"""Jobs, cache keys and workers. This package contains nothing specific to forming."""
