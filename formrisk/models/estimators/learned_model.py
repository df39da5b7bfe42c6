"""The learned part of the default model: bagged per-sample MLPs, plus a residual Gaussian process."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formrisk.core.arrays import Array, Arrays, Bools, Floats, section
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.output_names import get_target_name
from formrisk.core.records import seed_from
from formrisk.models.estimators import mlp_ensemble
from formrisk.models.estimators.hyperparameters import (
    MIN_DESIGNS_FOR_BAGGING,
    choose_hyperparameters,
    compute_channel_scales,
    compute_process_scales,
    compute_unprojected_scales,
    needs_unprojected_networks,
)
from formrisk.models.estimators.residual_gp import fit_residual_gp, predict_residual_gp
from formrisk.models.estimators.sample_table import SampleTable, transfer_to_grid

_UNPROJECTED_PREFIX = "unprojected/"  # of a second, complete state for cases without surface heat


@dataclass(frozen=True)
class LearnedModel:
    members: int
    overrides: Mapping[str, Any]  # of `Hyperparameters`

    def fit(
        self, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], seed: int
    ) -> dict[str, Array]:
        table = SampleTable.from_examples(examples, labels, seed)
        has_both_states = needs_unprojected_networks(examples)
        # Datasets can name their zones differently, so the zones to omit are those of a projected case.
        projected_examples = (example for example in examples if example.is_heat_projected)
        reference = next(projected_examples, examples[0]) if has_both_states else examples[0]
        scales = compute_channel_scales(table, reference), compute_process_scales(table, reference)
        state = self._fit_state(examples, labels, table, scales, seed)
        if has_both_states:
            scales = compute_unprojected_scales(table, reference)
            unprojected_state = self._fit_state(examples, labels, table, scales, seed)
            state |= {_UNPROJECTED_PREFIX + name: array for name, array in unprojected_state.items()}
        return state

    def _fit_state(
        self,
        examples: Sequence[Example],
        labels: Sequence[Mapping[str, Label]],
        table: SampleTable,
        scales: tuple[Floats, Floats],
        seed: int,
    ) -> dict[str, Array]:
        outputs = {name: label.output for name, label in labels[0].items()}
        state = {"scales/channels": scales[0], "scales/process": scales[1]}
        for group, names in _group_outputs(outputs).items():
            rng = np.random.default_rng(seed_from(seed, group))
            fitted = self._fit_group(state, table, {name: outputs[name] for name in names}, rng)
            state |= {f"networks/{group}/{name}": array for name, array in fitted.items()}
        continuous_outputs = {name: output for name, output in outputs.items() if output.kind == "continuous"}
        # If the mask removes all channels, predictions must not depend on the node, so no GP is fitted.
        if continuous_outputs and state["scales/channels"].any():
            predict = partial(_predict_ensembles, state, outputs=continuous_outputs)
            process = _scale_columns(table.process, state["scales/process"])
            gp_state = fit_residual_gp(examples, labels, process, predict, _group_outputs(continuous_outputs))
            state |= {f"memory/{name}": array for name, array in gp_state.items()}
        return state

    def predict(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> dict[str, Array]:
        state = _select_state(state, example)
        values = _predict_ensembles(state, example, outputs)
        process = _scale_columns(example.process, state["scales/process"])
        residuals = predict_residual_gp(
            section(state, "memory/"), example.samples, process, _group_outputs(outputs)
        )
        values |= {name: values[name] + residual for name, residual in residuals.items()}
        return values

    def predict_out_of_bag(
        self, state: Arrays, example: Example, outputs: Mapping[str, Output]
    ) -> dict[str, Array]:
        return _predict_ensembles(_select_state(state, example), example, outputs, only_out_of_bag=True)

    def _fit_group(
        self, state: Arrays, table: SampleTable, outputs: Mapping[str, Output], rng: np.random.Generator
    ) -> dict[str, Array]:
        kind = next(iter(outputs.values())).kind
        targets = np.hstack([table.targets[name] for name in outputs])
        weight = np.hstack(
            [np.broadcast_to(table.weight[name][:, None], table.targets[name].shape) for name in outputs]
        )
        mean, std = np.zeros(targets.shape[1]), np.ones(targets.shape[1])
        if kind == "continuous":
            mean = np.average(targets, axis=0, weights=weight)
            std = np.sqrt(np.average((targets - mean) ** 2, axis=0, weights=weight))
            std = np.maximum(std, np.maximum(1e-6 * np.abs(mean), 1e-12))
        designs = np.unique(table.design[table.case_index[weight.any(axis=1)]])
        held_out = self._choose_held_out_designs(len(designs), rng)
        training_set = mlp_ensemble.EnsembleTrainingSet(
            kind,
            _scale_columns(table.features, state["scales/channels"]),
            table.case_index,
            _scale_columns(table.process, state["scales/process"]),
            ((targets - mean) / std).astype(np.float32),
            weight,
            member_case_mask=np.array(
                [~np.isin(table.design, designs[is_held_out]) for is_held_out in held_out]
            ),
        )
        hyperparameters = replace(
            choose_hyperparameters(table, kind, state["scales/process"]), **self.overrides
        )
        parameters = {
            f"members/{name}": array
            for name, array in mlp_ensemble.train_ensemble(training_set, hyperparameters, rng).items()
        }
        return parameters | {"centre": mean, "spread": std, "designs": designs, "left_out": held_out}

    def _choose_held_out_designs(self, design_count: int, rng: np.random.Generator) -> Bools:
        """Return the mask (members, designs) of the designs that each member holds out."""
        bag_count = min(design_count, self.members)
        if bag_count < MIN_DESIGNS_FOR_BAGGING:
            return np.zeros((self.members, design_count), bool)
        return np.arange(self.members)[:, None] % bag_count == rng.permutation(design_count) % bag_count


def _select_state(state: Arrays, example: Example) -> Arrays:
    unprojected_state = section(state, _UNPROJECTED_PREFIX)
    return unprojected_state if unprojected_state and not example.is_heat_projected else state


def _group_outputs(outputs: Mapping[str, Output]) -> dict[str, list[str]]:
    """Group outputs by target and kind. Each group has separate networks, so targets are independent."""
    groups = defaultdict(list)
    for name, output in sorted(outputs.items()):
        target = name if output.kind == "categorical" else get_target_name(name).partition("[")[0]
        groups[f"{target}.{output.kind}"].append(name)
    return groups


def _scale_columns(table: Floats, scales: Floats) -> Floats:
    return np.ascontiguousarray(table[..., scales > 0] * scales[scales > 0], np.float32)


def _predict_ensembles(
    state: Arrays, example: Example, outputs: Mapping[str, Output], only_out_of_bag: bool = False
) -> dict[str, Array]:
    features = _scale_columns(example.features, state["scales/channels"])
    if not features.size:
        features = features[:1]  # all samples have identical inputs
    process = _scale_columns(example.process, state["scales/process"])
    values: dict[str, Array] = {}
    for group, names in _group_outputs(outputs).items():
        group_state = section(state, f"networks/{group}/")
        kind = outputs[names[0]].kind
        members = section(group_state, "members/")
        if only_out_of_bag:
            is_out_of_bag = group_state["left_out"][:, group_state["designs"] == example.design].any(axis=1)
            if not is_out_of_bag.any():
                continue
            members = {name: array[is_out_of_bag] for name, array in members.items()}
        raw = group_state["centre"] + group_state["spread"] * mlp_ensemble.predict_mean_raw(
            members, features, process
        )
        grid_values = transfer_to_grid(example.samples, mlp_ensemble.apply_inverse_link(raw, kind))
        values |= (
            {names[0]: grid_values} if kind == "categorical" else dict(zip(names, grid_values.T, strict=True))
        )
    return values
