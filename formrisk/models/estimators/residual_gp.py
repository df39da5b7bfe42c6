"""Gaussian process regression from process values to per-node residuals, for designs with many runs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from formrisk.core.arrays import Array, Arrays, Bools, Floats, section
from formrisk.core.examples import Example
from formrisk.core.labels import Label
from formrisk.core.samples import Samples

MIN_RUNS = 4
MAX_VALUES = 20_000_000  # runs x nodes x outputs of one design; above it, only the last runs are used
MAX_RUNS = 200
MODE_COUNT = 8
_LENGTH_SCALES = (0.5, 1, 2, 4, 8, 1e6)  # in process stds; the last fits only the mean
_NOISE_VARIANCES = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10)
_MAX_VALIDATION_COLUMNS = 2000

OutputGroups = Mapping[str, Sequence[str]]  # by group: the outputs that share one regression


def fit_residual_gp(
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    process: Floats,
    predict: Callable[[Example], Arrays],
    groups: OutputGroups,
) -> dict[str, Array]:
    """Return a grid signature and a regression of label minus `predict` for each design with enough runs."""
    state = {}
    for pose_index, (signature, runs) in enumerate(_group_runs_by_pose(examples)):
        values_per_run = int(signature[-1]) * sum(map(len, groups.values()))
        runs = runs[-int(np.clip(MAX_VALUES // values_per_run, MIN_RUNS, MAX_RUNS)) :]
        predicted = {run: predict(examples[run]) for run in runs}
        state[f"{pose_index}/signature"] = signature
        for group, names in groups.items():
            if labelled_runs := [run for run in runs if any(labels[run][name].mask.any() for name in names)]:
                residuals = [
                    np.ravel([labels[run][name].get_masked_values() - predicted[run][name] for name in names])
                    for run in labelled_runs
                ]
                is_valid = [np.ravel([labels[run][name].mask for name in names]) for run in labelled_runs]
                fitted = _fit_gaussian_process(
                    process[labelled_runs], np.array(residuals, float), np.array(is_valid)
                )
                state |= {f"{pose_index}/{group}/{name}": array for name, array in fitted.items()}
    return state


def predict_residual_gp(
    state: Arrays, samples: Samples, process: Floats, groups: OutputGroups
) -> dict[str, Array]:
    """Predict each fitted output's residual on the grid. The result is empty if no signature matches."""
    signatures = {
        name.partition("/")[0]: array for name, array in state.items() if name.endswith("/signature")
    }
    if not signatures:
        return {}
    query_signature = _compute_signature(samples)
    residuals_by_output: dict[str, Array] = {}
    pose_index = next(
        (
            pose_index
            for pose_index, signature in signatures.items()
            if _is_same_signature(query_signature, signature)
        ),
        None,
    )
    for group, names in groups.items():
        if fitted := section(state, f"{pose_index}/{group}/"):
            covariance = _compute_kernel(process[None], fitted["process"], float(fitted["length"]))
            residuals = (covariance @ fitted["mix"] @ fitted["modes"]).reshape(len(names), -1)
            residuals_by_output |= dict(zip(names, residuals, strict=True))
    return residuals_by_output


def _group_runs_by_pose(examples: Sequence[Example]) -> list[tuple[Floats, list[int]]]:
    """Return (signature, run indices) for each design and pose with at least `MIN_RUNS` runs."""
    poses: dict[int, list[tuple[Floats, list[int]]]] = defaultdict(list)
    seen_runs = set()
    for index, example in enumerate(examples):
        if (example.design, example.case) not in seen_runs:  # otherwise it is a rotated copy
            seen_runs.add((example.design, example.case))
            signature = _compute_signature(example.samples)
            design_poses = poses[example.design]
            runs = next((runs for other, runs in design_poses if _is_same_signature(signature, other)), None)
            if runs is None:
                runs = []
                design_poses.append((signature, runs))
            runs.append(index)
    return [pose for design_poses in poses.values() for pose in design_poses if len(pose[1]) >= MIN_RUNS]


def _compute_signature(samples: Samples) -> Floats:
    """Return coordinate sums that identify a grid and its pose, followed by the node count."""
    xyz = samples.readout(samples.xyz)
    return np.append([chunk.sum(axis=0) for chunk in np.array_split(xyz, 16)], len(xyz))


def _is_same_signature(first: Floats, second: Floats) -> bool:
    return bool(first[-1] == second[-1] and np.abs(first - second).max() <= 1e-6 * np.abs(first).max())


def _fit_gaussian_process(process: Floats, residuals: Floats, is_valid: Bools) -> dict[str, Array]:
    """Fit a Gaussian process from `process` (runs, P) to `residuals` (runs, values).

    The length scale and noise variance minimise the leave-one-out error. The result is empty if no
    combination is better than predicting zero.
    """
    valid_count = is_valid.sum(axis=0)
    residuals = np.where(is_valid, residuals, (residuals * is_valid).sum(axis=0) / np.maximum(valid_count, 1))
    # Missing values are imputed from all runs, including the held-out one. To limit this leakage, validation
    # uses the columns with few missing values.
    validation_columns = np.flatnonzero(valid_count >= max(2, 0.75 * valid_count.max()))
    if not len(validation_columns):
        return {}
    validation_columns = validation_columns[:: len(validation_columns) // _MAX_VALIDATION_COLUMNS + 1]
    validation_residuals, validation_mask = residuals[:, validation_columns], is_valid[:, validation_columns]
    min_error, best = np.abs(validation_residuals[validation_mask]).mean(), None
    for length_scale, noise in product(_LENGTH_SCALES, _NOISE_VARIANCES):
        inverse = np.linalg.inv(
            _compute_kernel(process, process, length_scale) + noise * np.eye(len(process))
        )
        leave_one_out_errors = inverse @ validation_residuals / np.diag(inverse)[:, None]
        if (error := np.abs(leave_one_out_errors[validation_mask]).mean()) < min_error:
            min_error, best = error, (length_scale, inverse)
    if best is None:
        return {}
    eigenvectors = np.linalg.eigh(residuals @ residuals.T)[1][:, -MODE_COUNT:]
    modes = (eigenvectors.T @ residuals).astype(np.float32)
    return {
        "process": process,
        "length": np.array(best[0], float),
        "mix": best[1] @ eigenvectors,
        "modes": modes,
    }


def _compute_kernel(first: Floats, second: Floats, length_scale: float) -> Floats:
    return 1 + np.exp(-cdist(first, second, "sqeuclidean") / max(first.shape[1], 1) / (2 * length_scale**2))
