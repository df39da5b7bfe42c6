"""Finds the marks that held-out predictions do not support, and the predicted patches that have no mark.

A false mark is equally likely anywhere on the inspected area, so its *risk rank* is uniform: the fraction of
that area with a higher nearby risk. True marks have low ranks. A mark's doubt is its posterior probability of
belonging to the uniform component of this mixture. Ranks make it independent of the model's calibration.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from statistics import fmean, median
from typing import Literal

import numpy as np
from scipy.special import entr, softmax
from scipy.stats import chi2

from formrisk.core.arrays import Array, Bools, Floats
from formrisk.core.labels import Label
from formrisk.core.messages import Message, Text
from formrisk.core.records import record
from formrisk.core.surface import Grid
from formrisk.evaluation.metrics.node_metrics import PROBABILITY_CLIP
from formrisk.geometry.neighbourhoods import compute_area_per_mark_mm2, compute_patch_radius_mm
from formrisk.geometry.sheet import find_patch_peaks
from formrisk.geometry.topology import components

DOUBT_THRESHOLD = 0.5  # more probable than not; also the risk of a confident prediction
SIGNIFICANCE_LEVEL = 0.05
_MIN_PATCH_MARKS = 0.5  # the expected number of marks on the smallest listed patch; it rounds to one
# The parameter grids of the mixture. The prior is Beta(1, 4) on the first, and log-uniform on the second.
_FALSE_FRACTIONS = np.linspace(0.01, 0.99, 50)
_TRUE_MEAN_RANKS = np.geomspace(0.01, 0.5, 20)

Kind = Literal["mark", "unmarked_patch"]


@record
class LocatedMark:
    source_location: str  # such as "defects.csv:3"
    type: str
    node: int  # nearest to its centre
    xyz: Sequence[float]  # mm, in the CAD frame
    has_outline: bool = False


@record
class HeldOutRun:
    """One case, with the prediction of a fit that was not trained on it."""

    case: str
    design: str
    grid: Grid
    label: Label
    marks: Sequence[LocatedMark]
    risk: Array  # (N,)
    type_risks: Mapping[str, Array] = field(default_factory=dict)  # (N,) by defect type


@record
class ReviewItem:
    kind: Kind
    case: str
    design: str
    source_location: str  # empty for a patch
    type: str
    node: int
    xyz: Sequence[float]
    risk: float  # the highest near a mark, or in a patch
    risk_rank: float | None = None  # of a mark
    area_mm2: float | None = None  # of a patch
    doubt: float | None = None  # from 0 to 1; None where the model has shown no skill
    reason: Text = ""  # why `doubt` is None

    @property
    def is_doubted(self) -> bool:
        return self.doubt is not None and self.doubt > DOUBT_THRESHOLD


@record
class MarkReview:
    items: Sequence[ReviewItem]  # by descending doubt
    reason: Text  # why no item has a doubt, or empty
    withheld: Sequence[Text] = ()  # why some items have none


@record
class _RunSummary:
    design: str
    marks: Sequence[ReviewItem]
    centre_ranks: Sequence[float]  # unlike the rank of an outline, these are uniform without skill
    unmarked_patches: Sequence[ReviewItem]
    marked_patch_count: int
    bce: float
    prevalence: float


def review_marks(runs: Iterable[HeldOutRun]) -> MarkReview:
    """Return every mark and every confident patch without one. Only one run's arrays are kept at a time."""
    summaries = [_summarize_run(run) for run in runs if run.label.mask.any()]
    marks = [mark for summary in summaries for mark in summary.marks]
    patches = [patch for summary in summaries for patch in summary.unmarked_patches]
    if reason := _check_skill(summaries):
        return MarkReview([replace(mark, reason=reason) for mark in marks], reason)
    probabilities = _compute_false_probabilities(np.array([mark.risk_rank for mark in marks]))
    marks = [
        replace(mark, doubt=float(probability) * (1 - mark.risk))
        for mark, probability in zip(marks, probabilities, strict=True)
    ]
    items = [*marks, *patches]
    withheld = []
    # Where the model disagrees with half of the labels, it is the more probable cause.
    for indices, reason in _find_unskilled_groups(items, sum(run.marked_patch_count for run in summaries)):
        withheld.append(reason)
        items = [
            replace(item, doubt=None, reason=reason) if index in indices else item
            for index, item in enumerate(items)
        ]
    return MarkReview(sorted(items, key=lambda item: -(item.doubt or 0)), "", withheld)


def _summarize_run(run: HeldOutRun) -> _RunSummary:
    grid, mask, is_positive = run.grid, run.label.mask, run.label.positive_mask
    risk = np.clip(run.risk.astype(float), PROBABILITY_CLIP, 1 - PROBABILITY_CLIP)
    nearby_risk = _compute_nearby_maximum(grid, risk)
    inspected_risk, inspected_area = nearby_risk[mask], grid.area[mask].astype(float)

    def compute_rank(value: float) -> float:
        return float(np.average((np.sign(inspected_risk - value) + 1) / 2, weights=inspected_area))

    regions = components(len(grid), grid.edges[is_positive[grid.edges].all(axis=1)])
    marks, is_marked = [], np.zeros(len(grid), bool)
    for mark in run.marks:
        nodes = np.flatnonzero(regions == regions[mark.node]) if mark.has_outline else np.array([mark.node])
        is_marked[nodes] = True
        mark_risk = float(nearby_risk[nodes].max())
        location = mark.source_location, mark.type, mark.node, mark.xyz
        marks.append(ReviewItem("mark", run.case, run.design, *location, mark_risk, compute_rank(mark_risk)))
    patches, marked_patch_count = _find_patches(run, is_positive | _compute_nearby_maximum(grid, is_marked))
    return _RunSummary(
        run.design,
        marks,
        [compute_rank(nearby_risk[mark.node]) for mark in run.marks],
        patches,
        marked_patch_count,
        bce=float(-np.log(np.where(is_positive, risk, 1 - risk))[mask].mean()),
        prevalence=float(is_positive[mask].mean()),
    )


def _compute_nearby_maximum(grid: Grid, values: Array) -> Array:
    """Return the maximum of `values` (N,) within about one patch radius along the sheet, on either skin."""
    starts, ends = np.vstack([grid.edges, grid.edges[:, ::-1]]).T
    step_count = round(compute_patch_radius_mm(grid) / float(np.median(grid.edge_length_mm)))
    values = values.copy()
    for _ in range(max(step_count, 1)):
        np.maximum.at(values, starts, values[ends])
    return values if grid.sheet is None else np.maximum(values, values[grid.sheet.opposite_nodes[:, 0]])


def _find_patches(run: HeldOutRun, is_near_mark: Bools) -> tuple[list[ReviewItem], int]:
    """Return the confident patches of the inspected area that have no mark, and the count of the others."""
    grid, is_confident = run.grid, run.risk > DOUBT_THRESHOLD
    is_listed, link_mask = is_confident & run.label.mask, _compute_nearby_maximum(grid, is_confident)
    min_area_mm2 = _MIN_PATCH_MARKS * compute_area_per_mark_mm2(grid)
    # The offset of 2 moves the peak of a patch to a node near a mark, if it has one.
    peaks, areas_mm2 = find_patch_peaks(grid, is_listed, run.risk + 2.0 * is_near_mark, link_mask)
    patches = [
        ReviewItem(
            "unmarked_patch",
            run.case,
            run.design,
            "",
            max(run.type_risks, key=lambda name: run.type_risks[name][node], default=""),
            int(node),
            grid.xyz[node].astype(float).round(2).tolist(),
            float(run.risk[node]),
            area_mm2=float(area_mm2),
            doubt=float(run.risk[node]),
        )
        for node, area_mm2 in zip(peaks, areas_mm2, strict=True)
        if area_mm2 >= min_area_mm2 and not is_near_mark[node]
    ]
    return patches, int((areas_mm2 >= min_area_mm2).sum()) - len(patches)


def _check_skill(summaries: Sequence[_RunSummary]) -> Text:
    """Return why the model has not shown that it is better than a constant, or an empty string."""
    ranks_by_design: dict[str, list[float]] = {}
    for summary in summaries:
        for rank in summary.centre_ranks:
            ranks_by_design.setdefault(summary.design, []).append(rank)
    if not ranks_by_design:
        return Message("mark_review.no_marks")
    bce, prevalence = fmean(run.bce for run in summaries), fmean(run.prevalence for run in summaries)
    # This constant is the best one for the held-out labels, so no trained constant has a lower BCE.
    if bce >= (constant_bce := float(entr(prevalence) + entr(1 - prevalence))):
        return Message("mark_review.no_bce_gain", bce=round(bce, 4), constant_bce=round(constant_bce, 4))
    # Fisher's method. The marks of one design share their locations, so they count as one p-value.
    design_ranks = np.maximum([median(ranks) for ranks in ranks_by_design.values()], PROBABILITY_CLIP)
    if (
        p_value := float(chi2.sf(-2 * np.log(design_ranks).sum(), 2 * len(design_ranks)))
    ) > SIGNIFICANCE_LEVEL:
        return Message(
            "mark_review.no_ranking_skill", design_count=len(design_ranks), p_value=round(p_value, 3)
        )
    return ""


def _compute_false_probabilities(ranks: Floats) -> Floats:
    """Return each rank's probability of being uniform and not exponential, averaged over the parameters."""
    mean_ranks = _TRUE_MEAN_RANKS[:, None]
    true_densities = np.exp(-ranks / mean_ranks) / (mean_ranks * -np.expm1(-1 / mean_ranks))

    def compute_densities(false_fraction: float) -> Floats:
        return np.asarray(false_fraction + (1 - false_fraction) * true_densities)

    log_likelihood = np.array([np.log(compute_densities(value)).sum(axis=1) for value in _FALSE_FRACTIONS])
    posterior = softmax(log_likelihood + 3 * np.log1p(-_FALSE_FRACTIONS)[:, None])
    rows = zip(_FALSE_FRACTIONS, posterior, strict=True)
    return np.asarray(
        np.sum([weights @ (value / compute_densities(value)) for value, weights in rows], axis=0)
    )


def _find_unskilled_groups(
    items: Sequence[ReviewItem], marked_patch_count: int
) -> Iterator[tuple[set[int], Message]]:
    """Yield the indices of each group of `items` in which the model disagrees with half of the labels."""
    groups: dict[tuple[str, str], list[int]] = {}
    for index, item in enumerate(items):
        for key in (("type", item.type), ("design", item.design)):
            if key[1]:
                groups.setdefault(key, []).append(index)
    for (column, name), indices in groups.items():
        is_doubted = [items[index].is_doubted for index in indices if items[index].kind == "mark"]
        if is_doubted and 2 * (doubted_count := sum(is_doubted)) >= (mark_count := len(is_doubted)):
            yield (
                set(indices),
                Message(
                    "mark_review.unskilled_design",
                    design=name,
                    doubted_count=doubted_count,
                    mark_count=mark_count,
                )
                if column == "design"
                else Message(
                    "mark_review.unskilled_type",
                    type=name,
                    doubted_count=doubted_count,
                    mark_count=mark_count,
                ),
            )
    patch_indices = {index for index, item in enumerate(items) if item.kind == "unmarked_patch"}
    if patch_indices and len(patch_indices) >= marked_patch_count:
        patch_count = len(patch_indices) + marked_patch_count
        yield (
            patch_indices,
            Message(
                "mark_review.unskilled_patches", unmarked_count=len(patch_indices), patch_count=patch_count
            ),
        )
