"""Combines the calibrated simulation with the learned model, which supplies what the simulation misses.

A binary output is a mixture of the two. For a continuous output, further networks learn the residual.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from formrisk.core.arrays import Array, Arrays, Floats, section
from formrisk.core.examples import Example
from formrisk.core.forming_response import BRIDGING, THINNING, FormingResponse
from formrisk.core.labels import Label, Output
from formrisk.core.lazy import LazySequence, select_lazily
from formrisk.core.output_names import SEED_SUFFIX, get_output_suffix, get_target_name
from formrisk.core.records import record, seed_from
from formrisk.models.calibration.calibrated_simulation import CalibratedFields, Calibration
from formrisk.models.calibration.observations import TrainingRun, get_marks
from formrisk.models.calibration.output_fields import compute_simulated_outputs
from formrisk.models.estimators.hyperparameters import MIN_DESIGNS_FOR_BAGGING
from formrisk.models.estimators.learned_model import LearnedModel
from formrisk.models.estimators.mixture_weight import ValidationRun, select_learned_weight
from formrisk.models.layout_ranking.ranking import calibrate_with_layouts

HYBRID_PREFIX = "hybrid/"  # of this model's arrays in the state of `default`
MAX_CALIBRATION_RUNS = 64
_CALIBRATION_PREFIX, _RESIDUAL_PREFIX = "simulation/", "residual/"
_MIN_EXPLAINED_VARIANCE = 0.1  # of a continuous output, for a simulated quantity to be subtracted from it


@record
class _Simulated:
    """The simulation's prediction of one case."""

    binary: Mapping[str, Floats]
    regressors: Floats  # (3, N) for continuous outputs: the signed gap, its magnitude and the thickness


def read_calibrations(state: Arrays) -> dict[str, Calibration]:
    """Return the calibration of each binary target in `state`. Without such a target, its key is empty."""
    arrays = section(state, _CALIBRATION_PREFIX)
    targets = sorted({name.rpartition("/")[0] for name in arrays})
    return {target: Calibration.from_arrays(section(arrays, f"{target}/")) for target in targets}


@dataclass(frozen=True)
class HybridModel:
    learned: LearnedModel

    def fit(
        self,
        examples: Sequence[Example],
        labels: Sequence[Mapping[str, Label]],
        learned_state: Arrays,
        seed: int,
    ) -> dict[str, Array]:
        """Return the state, which is empty if no labelled case has a simulation."""
        indices = [index for index, example in enumerate(examples) if example.forming]
        outputs = {
            name: label.output
            for index in indices
            for name, label in labels[index].items()
            if label.output.kind != "categorical" and label.mask.any()
        }
        if not outputs:
            return {}
        binary_outputs = {name: output for name, output in outputs.items() if output.kind == "binary"}
        # A rotated copy from augmentation must not count as another run.
        run_indices = sorted({(examples[i].design, examples[i].case): i for i in reversed(indices)}.values())
        if len(run_indices) > MAX_CALIBRATION_RUNS:
            run_indices = subsample_runs(run_indices, labels, outputs, seed)
        runs, run_labels = select_lazily(examples, run_indices), select_lazily(labels, run_indices)

        calibrations = _fit_calibrations(
            runs, run_labels, sorted(set(map(get_target_name, binary_outputs))), seed
        )
        state = {
            f"{_CALIBRATION_PREFIX}{target}/{name}": array
            for target, calibration in calibrations.items()
            for name, array in calibration.to_arrays().items()
        }
        simulated = [_simulate_case(calibrations, run.forming, binary_outputs) for run in runs]
        if binary_outputs:
            held_out = self._predict_held_out(examples, labels, learned_state, run_indices, seed)
            for name in binary_outputs:
                validation_runs = _list_validation_runs(name, runs, run_labels, simulated, held_out)
                weight = select_learned_weight(validation_runs, _get_unexplained_fraction(calibrations, name))
                state[f"weight/{name}"] = np.array(weight)
        slopes = {
            name: _fit_slopes(simulated, [case_labels[name] for case_labels in run_labels])
            for name in sorted(outputs.keys() - binary_outputs.keys())
        }
        if slopes := {name: values for name, values in slopes.items() if values.any()}:
            state |= self._fit_residuals(
                select_lazily(examples, indices), select_lazily(labels, indices), calibrations, slopes, seed
            )
        return state

    def _predict_held_out(
        self,
        examples: Sequence[Example],
        labels: Sequence[Mapping[str, Label]],
        learned_state: Arrays,
        run_indices: Sequence[int],
        seed: int,
    ) -> list[dict[str, Array]]:
        """Predict each run with networks that omit its design or, if there are too few designs, the run."""
        # A target's outputs share networks, so this includes those that no simulated case has a label for.
        outputs = {name: label.output for name, label in labels[0].items() if label.output.kind == "binary"}
        if len({example.design for example in examples}) < MIN_DESIGNS_FOR_BAGGING:
            examples = LazySequence(lambda example: replace(example, design=example.case), examples)
            binary_labels = [{name: case_labels[name] for name in outputs} for case_labels in labels]
            learned_state = self.learned.fit(examples, binary_labels, seed)
        return [
            self.learned.predict_out_of_bag(learned_state, examples[index], outputs) for index in run_indices
        ]

    def _fit_residuals(
        self,
        examples: Sequence[Example],
        labels: Sequence[Mapping[str, Label]],
        calibrations: Mapping[str, Calibration],
        slopes: Arrays,
        seed: int,
    ) -> dict[str, Array]:
        residual_labels = []
        for example, case_labels in zip(examples, labels, strict=True):
            regressors = _simulate_case(calibrations, example.forming, ()).regressors
            residual_labels.append(
                {
                    name: replace(case_labels[name], values=case_labels[name].values - values @ regressors)
                    for name, values in slopes.items()
                }
            )
        state = self.learned.fit(examples, residual_labels, seed)
        return {_RESIDUAL_PREFIX + name: array for name, array in state.items()} | {
            f"slopes/{name}": values for name, values in slopes.items()
        }

    def combine_predictions(
        self, state: Arrays, example: Example, outputs: Mapping[str, Output], learned_values: Arrays
    ) -> dict[str, Array]:
        """Return `learned_values` with the simulation added, if both `state` and the case have one."""
        values = dict(learned_values)
        if not (state and example.forming and values):
            return values
        weights = {name: weight for name, weight in section(state, "weight/").items() if name in values}
        simulated = _simulate_case(read_calibrations(state), example.forming, weights)
        for name, weight in weights.items():
            values[name] = (1 - weight) * simulated.binary[name] + weight * values[name]
        # A type that only the learned model predicts must also be in its target's main output.
        for name in values:
            is_defect = outputs[name].kind == "binary" and get_output_suffix(name) != SEED_SUFFIX
            if is_defect and (target := get_target_name(name)) in weights:
                values[target] = np.maximum(values[target], values[name])
        if slopes := {name: array for name, array in section(state, "slopes/").items() if name in values}:
            residuals = self.learned.predict(
                section(state, _RESIDUAL_PREFIX), example, {name: outputs[name] for name in slopes}
            )
            values |= {name: residuals[name] + slopes[name] @ simulated.regressors for name in slopes}
        return values


def subsample_runs(
    indices: Sequence[int], labels: Sequence[Mapping[str, Label]], names: Collection[str], seed: int
) -> list[int]:
    """Return `MAX_CALIBRATION_RUNS` of `indices`, favouring a sparse target and rare defective runs."""
    weights = np.full(len(indices), 1e-12)
    for target in set(map(get_target_name, names)):
        target_names = [name for name in names if get_target_name(name) == target]
        is_labelled = np.array([any(labels[i][name].mask.any() for name in target_names) for i in indices])
        main_labels = (labels[index].get(target) for index in indices)
        is_defective = np.array(
            [
                bool(label and label.output.kind == "binary" and label.positive_mask.any())
                for label in main_labels
            ]
        )
        for stratum in is_labelled, is_defective:
            weights = np.maximum(weights, stratum / max(stratum.sum(), 1))
    probabilities = weights / weights.sum() if np.ptp(weights) else None
    rng = np.random.default_rng(seed)
    return sorted(rng.choice(indices, MAX_CALIBRATION_RUNS, replace=False, p=probabilities).tolist())


def _fit_calibrations(
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    targets: Sequence[str],
    seed: int,
) -> dict[str, Calibration]:
    from formrisk.models.calibration.posterior_fitting import fit_calibration  # imports JAX

    return {
        target: calibrate_with_layouts(
            [
                TrainingRun(response, case_labels.get(target), case_labels)
                for example, case_labels in zip(examples, labels, strict=True)
                if (response := example.forming)
            ],
            fit_calibration,
            np.random.default_rng(seed_from(seed, "calibration", target)),
        )
        for target in targets or [""]
    }


def _simulate_case(
    calibrations: Mapping[str, Calibration], response: FormingResponse | None, binary_names: Collection[str]
) -> _Simulated:
    assert response is not None
    binary: dict[str, Floats] = {}
    fields: list[CalibratedFields] = []
    for target, calibration in calibrations.items():
        fields.append(calibration.predict_fields(response))
        if names := [name for name in binary_names if get_target_name(name) == target]:
            binary |= compute_simulated_outputs(calibration, fields[-1], response.grid, names)
    gap_mm, thickness_mm = fields[0].quantities[[BRIDGING, THINNING]]
    # A node that the sheet does not reach gets the mean, which keeps its residual within the output's range.
    thickness_mm = np.where(response.is_reached, thickness_mm, thickness_mm[response.is_reached].mean())
    return _Simulated(binary, np.array([gap_mm * response.gap_sign, gap_mm, thickness_mm], np.float32))


def _list_validation_runs(
    name: str,
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    simulated: Sequence[_Simulated],
    held_out: Sequence[Arrays],
) -> list[ValidationRun]:
    runs = []
    for example, case_labels, case, learned in zip(examples, labels, simulated, held_out, strict=True):
        label = case_labels[name]
        if name in learned and label.positive_mask.any() and example.forming:
            marks = get_marks(example.forming.grid, case_labels.get(get_target_name(name), label))
            is_marked = label.positive_mask & np.isin(np.arange(len(label.mask)), marks.nodes)
            arrays: list[Array] = [label.positive_mask, is_marked, case.binary[name], learned[name]]
            runs.append(ValidationRun(*(array[label.mask] for array in arrays)))
    return runs


def _get_unexplained_fraction(calibrations: Mapping[str, Calibration], name: str) -> float:
    calibration, suffix = calibrations[get_target_name(name)], get_output_suffix(name)
    if suffix in ("", SEED_SUFFIX):
        return float(calibration.unexplained_fractions[-1])
    by_class = dict(zip(calibration.classes, calibration.unexplained_fractions, strict=False))
    return float(by_class.get(suffix, 1))


def _fit_slopes(simulated: Sequence[_Simulated], labels: Sequence[Label]) -> Floats:
    """Return the slope of the labels on the regressor that explains them best, and zero for the others."""
    rows = [
        np.vstack([case.regressors, label.values])[:, label.mask]
        for case, label in zip(simulated, labels, strict=True)
    ]
    covariance = np.cov(np.hstack(rows), ddof=0)
    variances = np.maximum(covariance.diagonal(), 1e-12)
    explained_fractions = covariance[-1, :-1] ** 2 / variances[:-1] / variances[-1]
    is_selected = explained_fractions == max(explained_fractions.max(), _MIN_EXPLAINED_VARIANCE)
    return np.asarray(
        np.where(is_selected & (is_selected.cumsum() == 1), covariance[-1, :-1] / variances[:-1], 0)
    )
