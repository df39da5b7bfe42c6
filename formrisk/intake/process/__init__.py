"""Reads process conditions, heater zones and channel bounds."""
