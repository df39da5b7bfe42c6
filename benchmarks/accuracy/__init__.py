"""Accuracy on unseen designs. See docs/accuracy.md."""
