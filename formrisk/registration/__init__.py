"""Scan-to-CAD registration: estimates the pose, validates it and measures coverage and deviation."""

from formrisk.registration.case_registration import build_convention_matrix, register_scan

__all__ = ["build_convention_matrix", "register_scan"]
