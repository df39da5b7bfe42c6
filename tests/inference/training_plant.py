"""Extends the small test plant with heaters, units, a categorical channel, input fields and a pose."""

import numpy as np

from tests.support.plant import Plant, write_table

POSE = "0 -1 0 60 1 0 0 -100 0 0 1 5 0 0 0 1"  # the tray then spans x -60 to 60 and y -100 to 100
ZONES = [f"상부 {zone}" for zone in range(1, 5)]
EXPERIMENT_NAME = "default-120-all-r20"


def write_sheet(path, values):
    """Write a process sheet. `values` maps each channel to a value or to a (value, unit) pair."""
    pairs = {name: value if isinstance(value, tuple) else (value, "") for name, value in values.items()}
    write_table(path, [{"name": name, "value": value, "unit": unit} for name, (value, unit) in pairs.items()])
    return path


class TrainingPlant:
    """A dataset in which a run is NG if and only if its last heater zone is hot."""

    def __init__(self, directory):
        self.directory, self.sheets = directory, {}
        plant, rng = Plant(directory), np.random.default_rng(1)
        plant.process = {}
        plant.set_defect("c0", (105, 30, -40))
        for index, (case, row) in enumerate(plant.rows.items()):
            zones = np.round(300 + rng.normal(0, 3, 4) + np.array([0, 0, 0, 50]) * (row["status"] == "NG"))
            self.sheets[case] = {name: (value, "°C") for name, value in zip(ZONES, zones, strict=True)} | {
                "vacuum": (round(rng.normal(80, 2), 1), "kPa"),
                "dwell": (30, "s"),
                "grade": "ABS" if index % 2 else "PS",
                "humidity": (40 + index, "%"),
                "final weight": (90 if row["status"] == "NG" else 100, "g"),
            }
            row |= {"cad_to_machine": POSE, "inputs": "wall.csv", "shift": "day" if index % 2 else "night"}
            row["field"] = "thickness.csv"
        self.sheets["a1"] |= {ZONES[1]: ("", "°C"), "humidity": ("", "%"), "vacuum": (0.81, "bar")}
        for case, values in self.sheets.items():
            write_sheet(directory / f"{case}.csv", values)
        write_table(directory / "wall.csv", [{"name": "thickness", "value": 3, "unit": "mm"}])
        points = rng.uniform((0, 0, -40), (200, 120, -40), (400, 3))
        write_table(
            directory / "thickness.csv",
            [dict(zip("xyz", point, strict=True), wall_mm=2 + point[0] / 200) for point in points],
        )
        write_table(
            directory / "heaters.csv",
            [
                {"zone": zone_index + 1, "x_min": -80, "x_max": 80, "y_min": y, "y_max": y + 40}
                for zone_index, y in enumerate(range(-130, 30, 40))
            ],
        )
        heaters = {"upper": "상부 {zone}", "zones": 4, "footprints": "heaters.csv"}
        self.manifest = plant.write_manifest(
            datasets={
                "line": {
                    "type": "table",
                    "path": "cases.csv",
                    "post_process": ["final weight"],
                    "heaters": heaters,
                }
            },
            targets={
                "defect": {"type": "annotations", "frame": "cad", "radius_mm": [20, 30], "seed": False},
                "wall": {"type": "field", "column": "wall_mm", "max_distance_mm": 15},
            },
            channel_masks={"shape_only": {"drop": ["process", "heater", "thickness"]}},
            models={
                "default": {"type": "mlp", "input": "mesh", "width": 16, "layers": 1},
                "blind": {"type": "constant", "masks": ["shape_only"], "training": {"seeds": [0]}},
            },
            training={"steps": 150, "learning_rate": 0.02, "seeds": [0, 1], "final_fit": True},
            splits={
                "new_design": {"type": "leave_one_out", "by": "design"},
                "shifts": {"type": "kfold", "by": "shift", "folds": 2},
            },
        )

    def get_cad_path(self, design):
        return self.directory / f"{design}.step"

    def get_sheet_path(self, case):
        return self.directory / f"{case}.csv"
