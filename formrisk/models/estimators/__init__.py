"""Models that implement `fit` themselves and do not use the shared training loop."""
