"""Builds scored nodes and score tables from small arrays."""

from typing import ClassVar

import numpy as np

from formrisk.bundle.cells import encode_cell
from formrisk.core.examples import Scored
from formrisk.core.labels import Label, Output
from formrisk.core.plugin_contracts import Metric
from formrisk.evaluation.score_accumulator import ScoreAccumulator
from formrisk.evaluation.scoring_metadata import (
    CaseMetadata,
    ExperimentMetadata,
    FitMetadata,
    GroundTruth,
    RunMetadata,
    SplitMetadata,
    StoredGrid,
)
from formrisk.evaluation.splits.grouped_splits import LeaveOneOut

BASELINE_SCORES, NOISE = np.random.default_rng(0).normal(size=(2, 12))
HIGHER_SCORES = BASELINE_SCORES + 1 + 0.3 * NOISE


def build_chain_grid(node_count, step_mm=2.0):
    """Return a grid of collinear nodes, each connected to the next."""
    xyz = np.outer(np.arange(node_count), (step_mm, 0, 0))
    edges = np.column_stack([np.arange(node_count - 1), np.arange(1, node_count)])
    return StoredGrid(
        xyz, np.ones(node_count), np.zeros(node_count, int), edges, np.full(node_count - 1, step_mm)
    )


def build_scored_nodes(truth, prediction, cad_face=None, grid=None):
    grid = grid or build_chain_grid(len(truth))
    faces = grid.cad_face if cad_face is None else np.array(cad_face)
    arrays = np.array(truth), np.array(prediction, np.float32), grid.xyz, grid.area, faces
    return Scored(*arrays, np.arange(len(truth)), grid.edges, grid.edge_length_mm)


def build_ground_truth(case, values, kind="binary", mask=None, regions=None):
    mask = np.ones(len(values), bool) if mask is None else np.array(mask, bool)
    label = Label(Output(kind), np.array(values, np.float32), mask)
    return GroundTruth(case, build_chain_grid(len(values)), {"t": label}, {"t": "synthetic"}, regions or {})


class IdentityMetric(Metric):
    """Returns the first predicted value as the score. NaN means undefined."""

    kinds: ClassVar = ("continuous",)
    higher_is_better: ClassVar = True

    def score(self, nodes):
        return float(nodes.prediction[0])


def build_run_metadata(cases, experiments, metrics, split, by="design"):
    """Return metadata with one split, "s". Each experiment's name is also its model type."""
    groups = {name: ({"case": name, "design": case.design} | case.groups)[by] for name, case in cases.items()}
    folds = split.folds(groups)
    experiment_metadata = {name: ExperimentMetadata(name, name) for name in experiments}
    return RunMetadata("prediction", cases, experiment_metadata, {"s": SplitMetadata(by, folds)}, metrics, {})


def build_one_case_per_design(design_count, family_size=None):
    get_groups = (lambda i: {"family": f"f{i // family_size}"}) if family_size else (lambda i: {})
    return {f"c{i:02}": CaseMetadata("plant", f"d{i:02}", "NG", get_groups(i)) for i in range(design_count)}


def build_score_tables(scores, split, cases=None, by="design", metrics=None):
    """Return the rows of each table, by file name without its suffix.

    `scores` maps each experiment to a list over cases, or to one such list per seed. A score may be a fit
    state instead, such as "failed".
    """
    by_seed = {name: np.atleast_2d(np.array(values, object)) for name, values in scores.items()}
    cases = cases or build_one_case_per_design(next(iter(by_seed.values())).shape[1])
    run = build_run_metadata(cases, scores, metrics or {"identity": IdentityMetric()}, split, by)
    fold_by_case = {case: fold.name for fold in run.splits["s"].folds for case in fold.test}
    accumulator = ScoreAccumulator(run)
    for name, rows in by_seed.items():
        for seed, row in enumerate(rows):
            for case, value in zip(cases, row, strict=True):
                state = value if isinstance(value, str) else "done"
                prediction = {"t": np.array([value], float)} if state == "done" else {}
                if case in fold_by_case:
                    fit = FitMetadata("s", fold_by_case[case], name, seed, state)
                    accumulator.add_case(fit, build_ground_truth(case, [0], "continuous"), prediction)
    return {name.removesuffix(".csv"): table.rows for name, table in accumulator.build_tables().items()}


class BundleStub:
    """Implements the part of `Bundle` that the statistics sections of the report use."""

    def __init__(self, scores, split=None, **options):
        self.index = {"evidence": ["synthetic"], "task": "prediction"}
        self.tables = build_score_tables(scores, split or LeaveOneOut(), **options)

    def table(self, name):
        rows = self.tables[name.removesuffix(".csv")]
        return [{key: encode_cell(value) for key, value in row.items()} for row in rows]
