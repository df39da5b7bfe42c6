"""Names each case that is predicted without its model's simulation, or with an inferred heater layout."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from formrisk.bundle.inference_metadata import InferenceMetadata
from formrisk.core.arrays import section
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.execution.runner import JobRunner
from formrisk.inference.fit_ensemble import FitEnsemble
from formrisk.models.estimators.default import Default
from formrisk.models.estimators.hybrid_state import read_state_calibrations
from formrisk.models.estimators.uncalibrated_simulation import UncalibratedSimulation
from formrisk.pipeline.stages.missing_responses import find_missing_responses
from formrisk.pipeline.stages.sampling import InputKeys
from formrisk.pipeline.stages.study import Study


def check_responses(
    metadata: InferenceMetadata,
    study: Study,
    input_keys: Mapping[tuple[str, str], InputKeys],
    ensemble: FitEnsemble,
    runner: JobRunner,
) -> Mapping[str, list[Message]]:
    """Return the notes of each case. Raises `InputError` if the baseline `simulation` has no result."""
    notes: dict[str, list[Message]] = defaultdict(list)
    if not any(dataset.forming for dataset in metadata.datasets.values()):
        return notes
    missing = find_missing_responses(study, input_keys, runner)
    if isinstance(ensemble.model, UncalibratedSimulation):
        failed = {case: result.reason for case, result in study.simulations.items() if not result.key}
        for case, reason in (missing | failed).items():
            raise InputError(Message("calibration.baseline_without_result", name=case, reason=reason))
    elif isinstance(ensemble.model, Default):
        for case, reason in missing.items():
            notes[case].append(Message("calibration.learned_alone_note", reason=reason))
        if simulated_cases := {case for (_, case), keys in input_keys.items() if keys.forming}:
            states = [section(runner.cache[key].arrays, "model/") for key in ensemble.mean_weight_keys]
            if count := sum(not read_state_calibrations(state) for state in states):
                note = Message("calibration.uncalibrated_fits_note", count=count, fit_count=len(states))
                for case in simulated_cases:
                    notes[case].append(note)
    return notes


def find_cases_with_ranked_layouts(
    input_keys: Mapping[tuple[str, str], InputKeys], ensembles: Mapping[str, FitEnsemble], runner: JobRunner
) -> set[str]:
    """Return the cases whose prediction uses a heater layout that a fit inferred."""

    @cache
    def list_zone_counts(experiment: str) -> set[int]:
        return {
            posterior.zone_count
            for key in ensembles[experiment].mean_weight_keys
            for calibration in read_state_calibrations(section(runner.cache[key].arrays, "model/")).values()
            for posterior in calibration.layouts
            if posterior.is_used
        }

    return {
        case
        for (experiment, case), keys in input_keys.items()
        if keys.forming
        and list_zone_counts(experiment)
        and (heating := runner.cache[keys.forming].zone_heating)
        and len(heating.zone_anomalies) in list_zone_counts(experiment)
    }
