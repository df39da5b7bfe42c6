"""The files on the calibrated simulation. A bundle has them if a model received a simulation ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.core.forming_response import MECHANISMS, ConstantPrior
from formrisk.core.messages import Text
from formrisk.core.records import record

ENSEMBLES_FILE = "ensembles.json"
CONSTANTS_TABLE, MECHANISMS_TABLE = "calibrated_constants.csv", "calibrated_mechanisms.csv"
LAYOUTS_TABLE = "heater_layouts.csv"
FIT_COLUMNS = ("split", "fold", "experiment", "seed")
KEY_COLUMNS = {
    CONSTANTS_TABLE: (*FIT_COLUMNS, "target", "dataset", "material", "kind", "name"),
    MECHANISMS_TABLE: (*FIT_COLUMNS, "target", "output"),
    LAYOUTS_TABLE: (*FIT_COLUMNS, "target", "zones", "hypothesis"),
}
COLUMNS = {
    CONSTANTS_TABLE: (
        *KEY_COLUMNS[CONSTANTS_TABLE],
        *("unit", "scale", "prior", "prior_low", "prior_high", "median", "low", "high", "effect"),
    ),
    MECHANISMS_TABLE: (*KEY_COLUMNS[MECHANISMS_TABLE], *MECHANISMS, "unexplained", "learned_weight"),
    LAYOUTS_TABLE: (
        *KEY_COLUMNS[LAYOUTS_TABLE],
        *("probability", "layout", "used", "runs", "marks", "scans", "candidates"),
        *("sheet_bounds_mm", "footprints_mm"),
    ),
}


@record
class SimulationSetup:
    """The priors that the ensembles of one dataset share. A weights file refers to them by `setup_id`."""

    dataset: str
    material: str
    setup_id: int
    priors: Sequence[ConstantPrior]  # in the order of `CONSTANT_ROLES`
    units: Sequence[str]  # of `priors`
    limits: Sequence[float]  # by mechanism, the median over the cases
    is_limit_set: Sequence[bool]


@record
class EnsembleSummary:
    setups: Sequence[SimulationSetup]
    missing: Mapping[str, Text]  # by case: why a model that takes an ensemble received none

    def to_document(self) -> dict[str, Any]:
        setups = [vars(setup) | {"priors": list(map(vars, setup.priors))} for setup in self.setups]
        return {"setups": setups, "missing": self.missing}


def read_ensemble_summary(bundle: Bundle) -> EnsembleSummary:
    if not bundle.has_file(ENSEMBLES_FILE):
        return EnsembleSummary((), {})
    document = bundle.read_document(ENSEMBLES_FILE)
    setups = [
        SimulationSetup(**setup | {"priors": [ConstantPrior(**prior) for prior in setup["priors"]]})
        for setup in document["setups"]
    ]
    return EnsembleSummary(setups, document["missing"])
