"""Writes the priors of the simulation ensembles, and the cases that have no ensemble."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.calibration_files import ENSEMBLES_FILE, EnsembleSummary, SimulationSetup
from formrisk.core.forming_constants import get_constant_definitions
from formrisk.core.forming_response import FormingResponse
from formrisk.core.messages import Text
from formrisk.execution.runner import JobRunner
from formrisk.pipeline.stages.missing_responses import find_missing_responses
from formrisk.pipeline.stages.sampling import InputKeys
from formrisk.pipeline.stages.study import Study


def write_ensemble_summary(
    writer: BundleWriter, study: Study, inputs: Mapping[tuple[str, str], InputKeys | Text], runner: JobRunner
) -> list[SimulationSetup]:
    """Write `ENSEMBLES_FILE` if a model should receive an ensemble, and return its setups."""
    if not any(dataset.forming for dataset in study.plan.datasets.values()):
        return []
    response_keys = {
        case: keys.forming
        for (_, case), keys in inputs.items()
        if isinstance(keys, InputKeys) and keys.forming
    }
    setups_by_id = defaultdict(list)
    for case, key in sorted(response_keys.items()):
        setup = _describe_setup(study, case, runner.cache[key])
        setups_by_id[setup.dataset, setup.setup_id].append(setup)
    setups = list(map(_merge_setups, setups_by_id.values()))
    missing = find_missing_responses(study, inputs, runner)
    if setups or missing:
        writer.write_json(ENSEMBLES_FILE, study.rewrite_paths(EnsembleSummary(setups, missing).to_document()))
    return setups


def _describe_setup(study: Study, case: str, response: FormingResponse) -> SimulationSetup:
    entry = study.entries[case]
    assert entry.case.inputs.forming is not None
    return SimulationSetup(
        entry.dataset,
        entry.case.inputs.forming.material,
        response.setup_id,
        response.priors,
        [get_constant_definitions()[prior.name].unit for prior in response.priors],
        response.limits.tolist(),
        response.is_limit_set.tolist(),
    )


def _merge_setups(setups: Sequence[SimulationSetup]) -> SimulationSetup:
    """Combine the setups of single cases. A constant is fixed only if it is fixed in each of them."""
    priors_by_role = zip(*(setup.priors for setup in setups), strict=True)
    return replace(
        setups[0],
        priors=[min(priors, key=lambda prior: prior.is_fixed) for priors in priors_by_role],
        limits=np.median([setup.limits for setup in setups], axis=0).tolist(),
    )
