"""Conformance checks for metrics."""

import math
from dataclasses import replace
from numbers import Real

import numpy as np
from scipy.special import expit, softmax

from formrisk.conformance.assertions import (
    Checks,
    copy_by_serialization,
    is_close,
    require_arguments_unmodified,
    require_condition,
    require_deterministic,
)
from formrisk.conformance.reference_parts import build_permutation
from formrisk.conformance.synthetic_outputs import NODE_COUNT, build_raw_prediction, build_truth
from formrisk.core.arrays import Array
from formrisk.core.examples import Scored
from formrisk.core.labels import OutputKind
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Metric

_ROW_LENGTH, _SPACING_MM = 8, 5.0
_PER_NODE_FIELDS = ("truth", "prediction", "xyz", "area", "cad_face", "node")


def build_checks(metric: Metric) -> Checks:
    def check_determinism() -> None:
        require_deterministic(
            lambda: [metric.score(_build_typical_nodes(kind)) for kind in metric.kinds], "score"
        )

    def check_arguments_unmodified() -> None:
        for kind in metric.kinds:
            require_arguments_unmodified(metric.score, "score", _build_typical_nodes(kind))

    return {
        "score": lambda: _check_score(metric),
        "order invariance": lambda: _check_order_invariance(metric),
        "direction": lambda: _check_direction(metric),
        "edge cases": lambda: _check_edge_cases(metric),
        "determinism": check_determinism,
        "arguments untouched": check_arguments_unmodified,
    }


def _build_scored_nodes(kind: OutputKind, truth: Array, raw: Array) -> Scored:
    rng = np.random.default_rng(2)
    prediction = raw if kind == "continuous" else expit(raw) if kind == "binary" else softmax(raw, axis=1)
    # Classes are assigned per CAD face, so all nodes of a face have the same class.
    face = np.arange(NODE_COUNT) % 8 + (8 * truth if kind == "categorical" else 0)
    # A flat lattice, whose nodes are linked along its rows and columns.
    node = np.arange(NODE_COUNT)
    xyz = (
        np.column_stack([node % _ROW_LENGTH, node // _ROW_LENGTH, np.zeros(NODE_COUNT)]).astype(float)
        * _SPACING_MM
    )
    row_senders, column_senders = node[node % _ROW_LENGTH < _ROW_LENGTH - 1], node[:-_ROW_LENGTH]
    edges = np.concatenate(
        [
            np.stack([row_senders, row_senders + 1], 1),
            np.stack([column_senders, column_senders + _ROW_LENGTH], 1),
        ]
    )
    lengths = np.full(len(edges), _SPACING_MM)
    return Scored(truth, prediction, xyz, rng.uniform(20, 30, NODE_COUNT), face, node, edges, lengths)


def _build_typical_nodes(kind: OutputKind) -> Scored:
    """Return scored nodes with noisy predictions, rounded so that many nodes tie."""
    truth = build_truth(kind)
    return _build_scored_nodes(kind, truth, build_raw_prediction(kind, truth, 0.5, noise=1.5).round())


def _select_nodes(nodes: Scored, index: Array) -> Scored:
    return replace(nodes, **{name: getattr(nodes, name)[index] for name in _PER_NODE_FIELDS})


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _check_score(metric: Metric) -> None:
    for kind in metric.kinds:
        score = metric.score(_build_typical_nodes(kind))
        require_condition(
            _is_finite_number(score),
            Message("conformance_evaluation.invalid_score", kind=kind, found=repr(score)),
        )
    _check_bounds(metric)
    if metric.takes_times and "continuous" in metric.kinds:
        nodes = _build_typical_nodes("continuous")
        truth, prediction = (np.outer(values, (1, 2, 3)) for values in (nodes.truth, nodes.prediction))
        score = metric.score(replace(nodes, truth=truth, prediction=prediction))
        require_condition(
            _is_finite_number(score), Message("conformance_evaluation.invalid_time_score", found=repr(score))
        )


def _check_bounds(metric: Metric) -> None:
    lower_bound, upper_bound = metric.bounds
    for kind in metric.kinds:
        truth = build_truth(kind)
        for nodes in (
            _build_typical_nodes(kind),
            *(
                _build_scored_nodes(kind, truth, build_raw_prediction(kind, truth, confidence))
                for confidence in (6, -6)
            ),
        ):
            score = metric.score(nodes)
            require_condition(
                score is None
                or not (
                    (lower_bound is not None and score < lower_bound)
                    or (upper_bound is not None and score > upper_bound)
                ),
                Message("conformance_evaluation.score_out_of_bounds", score=score, bounds=metric.bounds),
            )


def _check_order_invariance(metric: Metric) -> None:
    for kind in metric.kinds:
        nodes = _build_typical_nodes(kind)
        score = metric.score(copy_by_serialization(nodes))
        for order in (build_permutation(NODE_COUNT), np.argsort(nodes.truth), np.argsort(-nodes.truth)):
            permuted_score = metric.score(_select_nodes(nodes, order))
            require_condition(
                is_close(score, permuted_score),
                Message(
                    "conformance_evaluation.score_depends_on_order", score=score, other_score=permuted_score
                ),
            )


def _check_direction(metric: Metric) -> None:
    for kind in metric.kinds:
        truth = build_truth(kind)
        correct_score, wrong_score = (
            metric.score(_build_scored_nodes(kind, truth, build_raw_prediction(kind, truth, confidence)))
            for confidence in (6, -6)
        )
        if wrong_score is None:
            wrong_score = metric.score(_build_typical_nodes(kind))
        require_condition(
            correct_score is not None
            and wrong_score is not None
            and (correct_score > wrong_score if metric.higher_is_better else correct_score < wrong_score),
            Message(
                "conformance_evaluation.wrong_direction",
                correct_score=correct_score,
                wrong_score=wrong_score,
                higher_is_better=metric.higher_is_better,
            ),
        )


def _check_edge_cases(metric: Metric) -> None:
    for kind in metric.kinds:
        truth = build_truth(kind)
        zeros, ones = np.zeros_like(truth), np.ones_like(truth)
        nodes_by_name = {
            Message("conformance.input_one_node"): _select_nodes(_build_typical_nodes(kind), np.array([0])),
            Message("conformance.input_zero_truth"): _build_scored_nodes(
                kind, zeros, build_raw_prediction(kind, zeros, 6)
            ),
            Message("conformance.input_unit_truth"): _build_scored_nodes(
                kind, ones, build_raw_prediction(kind, ones, 6)
            ),
            Message("conformance.input_constant_prediction"): _build_scored_nodes(
                kind, truth, build_raw_prediction(kind, zeros, 1)
            ),
            Message("conformance.input_confident_wrong"): _build_scored_nodes(
                kind, truth, build_raw_prediction(kind, truth, -1000)
            ),
        }
        for name, nodes in nodes_by_name.items():
            with np.errstate(all="ignore"):
                score = metric.score(nodes)
            require_condition(
                score is None or _is_finite_number(score),
                Message("conformance_evaluation.non_finite_score", input=name, score=score),
            )
