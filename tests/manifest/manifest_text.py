"""Manifest text that several test modules share."""

MANIFEST_HEADER = "version: 1\ndatasets: {plant: {type: table, path: cases.csv}}\n"
