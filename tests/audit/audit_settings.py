"""The manifest settings of the bundle that the audit tests share."""

SETTINGS = {
    "grid": {"nodes": 300},
    "regions": {"end": {"min": [80, 0, -99], "max": [200, 99, 99]}},
    "preprocessing": {},
    "models": {"prior": {"type": "constant"}},
    "training": {"seeds": [0, 1], "final_fit": True},
    "metrics": ["bce", "ap"],
}
