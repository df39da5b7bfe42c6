"""Infers the layout of heater zones that have no footprints, from the training runs of one fit."""
