"""Read scores from bundles and format them as Markdown tables."""

from collections.abc import Collection, Iterable, Sequence

import pandas as pd
from scipy.stats import ttest_rel

import formrisk

METRIC_TITLES = {"ap": "AP", "iou": "IoU", "bce": "BCE", "calibration_error": "Calibration error"}


def read_scores(bundle: formrisk.Bundle, target: str = "defect") -> pd.DataFrame:
    """Return the defined whole-part scores of `target`, with each experiment's median training time."""
    scores = pd.read_csv(bundle.get_path("scores.csv"), dtype={"region": str})
    scores = scores[(scores.target == target) & scores.region.isna() & scores.value.notna()]
    seconds = pd.DataFrame(bundle.fits).groupby(["split", "experiment"]).train_seconds.median()
    return scores.join(seconds, on=["split", "experiment"])


def compute_case_means(scores: pd.DataFrame, metric: str) -> pd.Series:
    """Return each case's mean of `metric` over the seeds, so that all cases have equal weight."""
    return scores[scores.metric == metric].groupby(["design", "case"]).value.mean()


def format_accuracy_table(scores: pd.DataFrame, test_designs: Collection[str] = ()) -> str:
    """Return a table with one row per split and model, and a column for the AP on any `test_designs`."""
    rows = []
    for (split, model), model_scores in scores.groupby(["split", "model"], sort=False):
        ap = compute_case_means(model_scores, "ap")
        row = [split, f"`{model}`", model_scores.seed.nunique()]
        row += [f"{compute_case_means(model_scores, metric).mean():.3f}" for metric in METRIC_TITLES]
        if test_designs:
            row.append(f"{ap[ap.index.isin(test_designs, level='design')].mean():.3f}")
        default_ap = compute_case_means(scores[(scores.split == split) & (scores.model == "default")], "ap")
        row.append("" if model == "default" else _format_paired_difference(default_ap, ap))
        row.append(f"{model_scores.train_seconds.median():.2f}")
        rows.append(row)
    header = ["Split", "Model", "Seeds", *METRIC_TITLES.values()]
    if test_designs:
        header.append("AP, test designs")
    return format_markdown_table([*header, "AP lead of `default`", "Fit, s"], rows)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _format_paired_difference(default_ap: pd.Series, other_ap: pd.Series) -> str:
    """Return the mean difference and its paired 95% t interval, with one observation per design."""
    default_means, other_means = (ap.groupby("design").mean() for ap in (default_ap, other_ap))
    low, high = ttest_rel(default_means, other_means[default_means.index]).confidence_interval()
    return f"{(default_means - other_means).mean():+.2f} ({low:+.2f} to {high:+.2f})"
