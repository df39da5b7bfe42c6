"""Reads defect lists, face classes and datum points."""
