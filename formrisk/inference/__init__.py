"""Applies the models of a bundle to new parts and process conditions."""
