"""Builds the trust report of a prediction. The report never changes the predicted values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.inference_metadata import InferenceMetadata
from formrisk.core.inputs import LayoutStatus
from formrisk.core.messages import Message, Text
from formrisk.core.output_names import is_main_output
from formrisk.geometry.placement import MAX_RELATED_DISTANCE
from formrisk.geometry.shape_distance import CenteredShape
from formrisk.inference.diagnostics.process_novelty import (
    ProcessValues,
    TrainingRuns,
    find_training_outliers,
    read_process_values,
)
from formrisk.inference.diagnostics.shape_novelty import TrainingShapes
from formrisk.inference.fit_ensemble import ChannelRange
from formrisk.inference.fit_selection import FitSelection, get_fit_cases, subsample_evenly
from formrisk.report.sections.statistics_sections import build_split_notes

# The maximum numbers of held-out designs and runs from which `tested_up_to` is computed.
MAX_REFERENCE_DESIGNS = 30
MAX_REFERENCE_RUNS = 200
MIN_AREA_FRACTION_OUTSIDE = 0.005
# A held-out score above this multiple of the median is an outlier, and does not raise `tested_up_to`.
MAX_SCORE_TO_MEDIAN = 2.5
MIN_SCORES_FOR_MEDIAN = 3
MIN_RUNS_FOR_TESTED_RANGE = 3  # with two runs, either could be mistyped
# Any new design exceeds the extremes of some surface channel slightly. Beyond both of these, it is untested.
MAX_SURFACE_EXCESS = 0.25
MAX_AREA_FRACTION_OUTSIDE = 0.05
_RELATIVE_RANGE_TOLERANCE = 1e-9  # the rounding error of a unit conversion


@dataclass(frozen=True)
class NoveltyScore:
    score: float  # 0 for a design or recipe in the training set
    unit: str
    nearest: str  # a training design, or a training case
    tested_up_to: float | None  # the highest held-out score, without outliers
    verdict: Literal["in training", "within what was tested", "beyond what was tested"]
    # Whether it is beyond only through numbers that exceed their ranges no more than held-out runs did.
    is_marginal: bool = False

    @property
    def is_beyond_tested(self) -> bool:
        return self.verdict == "beyond what was tested"

    def mark_beyond_tested(self) -> "NoveltyScore":
        return replace(self, verdict="beyond what was tested", is_marginal=False)


@dataclass(frozen=True)
class OutOfRangeChannel:
    """A channel outside its trained range."""

    channel: str
    unit: str
    value: float | str | None  # the most extreme value; None if missing here but never in training
    trained: Sequence[float] | Sequence[str]  # the minimum and maximum, or the categories
    excess: float | None  # relative to the width of that range; None if it has no width
    area_share: float | None  # None for a process channel

    @property
    def is_untested(self) -> bool:
        """Whether the channel is far enough outside its range to decide the novelty verdict."""
        if self.area_share is None or self.excess is None:
            return True
        return self.excess > MAX_SURFACE_EXCESS and self.area_share > MAX_AREA_FRACTION_OUTSIDE


@dataclass(frozen=True)
class HeldOutScore:
    split: str
    scope: Text
    target: str
    metric: str
    mean: float | None
    min: float | None
    max: float | None
    cases: int
    constant: float | None  # the mean of the constant model, if the run had one
    beats_constant: bool | None  # by any margin, in both the mean over cases and the mean over designs
    cases_without_fit: int  # held out, but their fold failed or was skipped
    excluded_ng: int  # defective parts that were neither trained on nor scored


@dataclass(frozen=True)
class ModelSummary:
    """The selected model and its held-out scores."""

    bundle: str
    experiments: Sequence[str]
    target: str
    fits: Message  # which fits are averaged
    split: str | None
    fold: str | None
    calibration: Mapping[str, Message]  # by binary output
    evidence: Sequence[str]
    task: str
    held_out_scores: Sequence[HeldOutScore]
    optimistic: bool  # the model was selected after its scores were available

    @property
    def primary_scores(self) -> list[HeldOutScore]:
        """The target's score on the first metric, which decides the verdict, for each split that has one."""
        score_by_split: dict[str, HeldOutScore] = {}
        for score in self.held_out_scores:
            if score.target == self.target and score.cases:
                score_by_split.setdefault(score.split, score)
        return list(score_by_split.values())


@dataclass(frozen=True)
class TrustReport:
    basis: ModelSummary
    known_design: str | None  # the name of the bundle's design with identical geometry
    in_training: bool  # whether a selected fit was trained on that design
    geometry: NoveltyScore
    process: NoveltyScore | None  # None when no process value reaches the model
    outside_range: Sequence[OutOfRangeChannel]
    notes: Sequence[Text]
    # Without zone positions, it is "ranked" if a fit uses a layout that it inferred, and otherwise None.
    heater_layout: LayoutStatus | Literal["ranked"] | None = None


def read_held_out_scores(
    bundle: Bundle, metadata: InferenceMetadata, selection: FitSelection
) -> list[HeldOutScore]:
    rows = [row for row in bundle.table("summary.csv") if not row["region"]]
    constant_rows = {
        (row["split"], row["target"], row["metric"]): row
        for row in rows
        if metadata.experiments[row["experiment"]].model.type == "constant"
    }
    scopes = build_split_notes(bundle)
    scores: dict[tuple[str, str, str], HeldOutScore] = {}
    for row in (row for fits in selection.fits for row in rows if row["experiment"] == fits.experiment):
        if is_main_output(row["target"]) or row["target"] == selection.target:
            key = split, target, metric = row["split"], row["target"], row["metric"]
            mean, low, high, baseline = (
                float(text) if text else None
                for text in (row["mean"], row["min"], row["max"], constant_rows.get(key, {}).get("mean"))
            )
            score = HeldOutScore(
                *(split, scopes[split], target, metric, mean, low, high),
                cases=int(row["valid"]),
                constant=baseline,
                beats_constant=is_better_than(row, constant_rows.get(key, {})),
                cases_without_fit=int(row["unpredicted"]),
                excluded_ng=int(row["excluded_ng"]),
            )
            scores.setdefault(key, score)
    return list(scores.values())


def is_better_than(row: Mapping[str, str], baseline_row: Mapping[str, str]) -> bool | None:
    """Return whether the summary.csv `row` is better than `baseline_row`, or None if a mean is missing."""
    sign = 1 if row["higher_is_better"] == "true" else -1
    differences = [
        float(row[key]) - float(baseline_row[key])
        for key in ("mean", "unit_mean")
        if row[key] and baseline_row.get(key)
    ]
    return all(sign * difference > 0 for difference in differences) if differences else None


class NoveltyDetector:
    """Compares new parts and recipes with the training data of the selected fits."""

    def __init__(
        self,
        bundle: Bundle,
        metadata: InferenceMetadata,
        selection: FitSelection,
        channel_names: Sequence[str],
    ) -> None:
        self._metadata = metadata
        self._channel_names = channel_names
        self._values_by_case = read_process_values(bundle, metadata)
        outliers = [
            outlier
            for outlier in find_training_outliers(self._values_by_case, metadata)
            if outlier.channel in channel_names
        ]
        self._outlier_cases = {outlier.case for outlier in outliers}
        self.notes = [
            outlier.describe(metadata.process[outlier.channel].unit)
            for outlier in outliers
            if outlier.case in selection.training_cases
        ]
        self._missing_names_by_case = {
            case: {name for name in channel_names if self._values_by_case[case].get(name) is None}
            for case in selection.training_cases
        }
        for outlier in outliers:
            self._values_by_case[outlier.case][outlier.channel] = None
        self.training_shapes = TrainingShapes(bundle, metadata)
        self.training_runs = TrainingRuns.from_process_values(
            self._values_by_case, selection.training_cases, channel_names
        )
        self._oriented_designs = self.training_shapes.get_oriented_designs(selection.training_cases)
        fits = {
            fit["fold"]: fit
            for fit in bundle.provenance["fits"]
            if (fit["experiment"], fit["split"], fit["state"])
            == (selection.fits[0].experiment, selection.split, "done")
        }
        self._folds = select_largest_folds(
            [
                (get_fit_cases(bundle, metadata, fit), get_fit_cases(bundle, metadata, fit, "test"))
                for fit in fits.values()
            ]
        )

    def was_trained_on(self, design: str | None) -> bool:
        return any(design == oriented_design[0] for oriented_design in self._oriented_designs)

    def compute_shape_novelty(
        self, shape: CenteredShape, design: str | None, rotation: np.ndarray
    ) -> NoveltyScore:
        nearest, score = self.training_shapes.find_nearest(shape, self._oriented_designs)
        is_in_training = (
            design,
            tuple(rotation.ravel().tolist()),
        ) in self._oriented_designs and nearest == design
        return _build_novelty_score(
            score, "% of size", nearest, self._shapes_tested_up_to, is_in_training=is_in_training
        )

    def compute_recipe_novelty(self, values: ProcessValues) -> NoveltyScore | None:
        """Return the novelty of the observed `values`. A value outside its range is always untested."""
        excesses = [channel.excess for channel in self._find_process_outliers(values)]
        is_outside = bool(excesses)
        nearest = self.training_runs.find_nearest(values)
        if nearest is None and not is_outside:
            return None
        case, score = nearest or ("", 0.0)
        missing_names = {name for name in self._channel_names if values.get(name) is None}
        is_in_training = (
            score < 1e-9 and not is_outside and missing_names == self._missing_names_by_case[case]
        )
        novelty = _build_novelty_score(score, "deviations", case, self._runs_tested_up_to, is_in_training)
        if not is_outside:
            return novelty
        is_marginal = not novelty.is_beyond_tested and None not in excesses
        return replace(novelty.mark_beyond_tested(), is_marginal=is_marginal)

    def find_out_of_range_channels(
        self, values: ProcessValues, channel_ranges: Sequence[ChannelRange] = ()
    ) -> list[OutOfRangeChannel]:
        """Return the channels that are outside their training range, by descending excess."""
        channels = [
            *self._find_process_outliers(values),
            *filter(None, map(_find_surface_outlier, channel_ranges)),
        ]
        return sorted(channels, key=lambda channel: -(np.inf if channel.excess is None else channel.excess))

    @cached_property
    def _runs_tested_up_to(self) -> float | None:
        if len(self._values_by_case) < MIN_RUNS_FOR_TESTED_RANGE:
            return None
        pairs = [
            (train, case) for train, test in self._folds for case in test if case not in self._outlier_cases
        ]
        # A fold of a few runs can have almost no variance, which would inflate its scores.
        neighbours = (
            replace(
                TrainingRuns.from_process_values(self._values_by_case, train, self._channel_names),
                fixed_scales=self.training_runs.scales,
            ).find_nearest(self._values_by_case[case])
            for train, case in subsample_evenly(pairs, MAX_REFERENCE_RUNS)
        )
        return compute_tested_limit(nearest[1] for nearest in neighbours if nearest)

    @cached_property
    def _shapes_tested_up_to(self) -> float | None:
        pairs = [
            (oriented_design, train)
            for train, test in self._folds
            for oriented_design in self.training_shapes.get_oriented_designs(test)
        ]
        distances = (
            self.training_shapes.compute_held_out_distance(
                oriented_design, self.training_shapes.get_oriented_designs(train)
            )
            for oriented_design, train in subsample_evenly(pairs, MAX_REFERENCE_DESIGNS)
        )
        return compute_tested_limit(distances, MAX_RELATED_DISTANCE)

    def _find_process_outliers(self, values: ProcessValues) -> Iterator[OutOfRangeChannel]:
        runs, missing_sets = self.training_runs, self._missing_names_by_case.values()
        trained_names = runs.numeric_columns.keys() | runs.categorical_columns.keys()
        missing_names = {name for name in trained_names if values.get(name) is None}
        # Values that were missing in different runs were not missing all at once.
        if len(missing_names) <= max((len(names & trained_names) for names in missing_sets), default=0):
            missing_names = missing_names.difference(*missing_sets)
        for name in self._channel_names:
            value, unit = values.get(name), self._metadata.process[name].unit
            if value is None and name not in missing_names:
                continue
            if name not in runs.numeric_columns:
                categories = sorted(set(filter(None, runs.categorical_columns.get(name, ()))))
                if value not in categories:
                    yield OutOfRangeChannel(name, unit, value, categories, None, None)
                continue
            low, high = runs.get_range(name)
            tolerance = _RELATIVE_RANGE_TOLERANCE * max(abs(low), abs(high))
            if not isinstance(value, int | float):
                yield OutOfRangeChannel(name, unit, value, (low, high), None, None)
            elif not low - tolerance <= value <= high + tolerance:
                yield OutOfRangeChannel(
                    name, unit, value, (low, high), _compute_excess(value, low, high), None
                )


def compute_tested_limit(scores: Iterable[float], fallback_limit: float = np.inf) -> float | None:
    """Return the highest held-out score that is not an outlier, or None if there is none.

    If there are too few positive scores for a median, those above `fallback_limit` are the outliers.
    """
    ordered = sorted(scores)
    positive = [score for score in ordered if score > 0]
    limit = fallback_limit
    if len(positive) >= MIN_SCORES_FOR_MEDIAN:
        limit = MAX_SCORE_TO_MEDIAN * positive[(len(positive) - 1) // 2]
    return max((score for score in ordered if score <= limit), default=None)


def select_largest_folds(
    folds: Sequence[tuple[Sequence[str], Sequence[str]]],
) -> list[tuple[Sequence[str], Sequence[str]]]:
    """Return the folds that have at least half as many training cases as the largest fold.

    Any case is far from a very small training set, so smaller folds would inflate `tested_up_to`.
    """
    max_train_count = max((len(train) for train, _ in folds), default=0)
    return [(train, test) for train, test in folds if 2 * len(train) >= max_train_count]


def _build_novelty_score(
    score: float, unit: str, nearest: str, tested_up_to: float | None, is_in_training: bool
) -> NoveltyScore:
    if is_in_training:
        return NoveltyScore(0.0, unit, nearest, tested_up_to, "in training")
    is_within_tested = tested_up_to is not None and score <= tested_up_to * (1 + 1e-6)
    return NoveltyScore(
        score,
        unit,
        nearest,
        tested_up_to,
        "within what was tested" if is_within_tested else "beyond what was tested",
    )


def _find_surface_outlier(channel_range: ChannelRange) -> OutOfRangeChannel | None:
    if channel_range.observed_range is None:
        return (
            OutOfRangeChannel(
                channel_range.name, channel_range.unit, None, channel_range.training_range, None, 1.0
            )
            if channel_range.always_valid
            else None
        )
    if channel_range.fraction_outside < MIN_AREA_FRACTION_OUTSIDE:
        return None
    low, high = channel_range.training_range
    value = max(channel_range.observed_range, key=lambda value: max(low - value, value - high))
    return OutOfRangeChannel(
        channel_range.name,
        channel_range.unit,
        value,
        channel_range.training_range,
        _compute_excess(value, low, high),
        channel_range.fraction_outside,
    )


def _compute_excess(value: float, low: float, high: float) -> float | None:
    return max(low - value, value - high) / (high - low) if high > low else None
