"""The leading columns of curves.csv and quality.csv."""

CURVE_COLUMNS = ("split", "fold", "experiment", "seed", "step", "loss")
QUALITY_COLUMNS = ("design", "input", "size", "achieved", "qualifies")
