"""Bayesian calibration of the forming simulation on the training runs of one fold."""
