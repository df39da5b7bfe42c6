"""Means, confidence intervals, paired comparisons and verdicts."""
