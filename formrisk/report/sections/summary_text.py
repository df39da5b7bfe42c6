"""Builds the text of the summary page from the values in the bundle."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.core.messages import listed
from formrisk.core.output_names import is_main_output
from formrisk.report.sections.glossary import format_metric_label
from formrisk.report.sections.leaderboards import Leaderboard
from formrisk.report.sections.plurals import format_count
from formrisk.report.sections.readiness_sections import Readiness
from formrisk.report.sections.section import Section, format_number
from formrisk.report.sections.statistics_sections import build_split_notes

MAX_OUTCOMES = 3

EVIDENCE_DESCRIPTIONS = {
    "synthetic": "These labels are simulated. Scores on them show that the software works, and are no "
    "evidence of accuracy in a real plant.",
    "weak": "These labels are derived from production records, such as scans, defect lists and OK status. "
    "They have not been reviewed, so they are not ground truth.",
    "reviewed": "The manifest declares that these labels of real parts have been reviewed.",
}


def describe_objective(bundle: Bundle, readiness: Readiness) -> Iterator[str]:
    cases, index = readiness["cases"], bundle.index
    status_counts = Counter(case["status"] for case in cases)
    status_text = ", ".join(
        f"{status_counts[status]} {status}" for status in ("NG", "OK") if status_counts[status]
    )
    data_text = f"{format_count(len(cases), 'case')}{f' ({status_text})' if status_text else ''}"
    data_text += f" of {format_count(len(index['designs']), 'design')}"
    targets = list(bundle.provenance["manifest"]["targets"])
    if not targets or not bundle.provenance["fits"]:
        yield f"This run loaded {data_text}."
        return
    timing_text = (
        "from a part that has been formed" if index["task"] == "inspection" else "before a part is formed"
    )
    yield f"Can {listed(targets, 4)} be predicted {timing_text}?"
    yield f"This run has {format_count(len(index['experiments']), 'experiment')} on {data_text}."
    for name, split in bundle.provenance["manifest"]["splits"].items():
        folds_text = format_count(len(index["folds"].get(name, ())), "fold")
        grouping_text = f" by {split['by']}" if split.get("by") else ""
        yield f"The split “{name}” holds out cases{grouping_text}, in {folds_text}."
    yield "Every score is computed on a case that was not in its model's training data."


def describe_outcomes(
    bundle: Bundle, leaderboards: Sequence[Leaderboard], readiness: Readiness
) -> Iterator[str]:
    """Yield sentences on the best means. Only the verdicts state whether a model is significantly better."""
    if not leaderboards:
        yield "There are no scores."
        if statements := readiness["verdict"]["cannot"]:
            yield "This data cannot establish the following."
            yield from map(str, statements)
        return
    split = leaderboards[0].first_row["split"]
    reportable = (
        leaderboard for leaderboard in leaderboards if leaderboard.best_rows or len(leaderboard.rows) == 1
    )
    described = [leaderboard for leaderboard in reportable if leaderboard.first_row["split"] == split][
        :MAX_OUTCOMES
    ]
    yield from map(_describe_outcome, described)
    continuation = (
        " The other splits and targets are shown below." if len(described) < len(leaderboards) else ""
    )
    yield f"The split “{split}” tests {build_split_notes(bundle)[split]}.{continuation}"
    scored_targets = {leaderboard.first_row["target"] for leaderboard in leaderboards}
    if unscored_targets := [
        name for name in bundle.index["targets"] if is_main_output(name) and name not in scored_targets
    ]:
        yield f"There is no score for {listed(unscored_targets)}."
    exclusion_counts = Counter(target for case in readiness["cases"] for target in case["excluded"])
    if exclusion_texts := [
        f"{format_count(count, 'case')} from {target}" for target, count in exclusion_counts.items()
    ]:
        yield f"Excluded, for the reasons listed below: {listed(exclusion_texts)}."


def _describe_outcome(leaderboard: Leaderboard) -> str:
    leading_rows = (
        leaderboard.best_rows or leaderboard.rows
    )  # A single experiment has a score, but is not the best.
    leading_row = leading_rows[0]
    unit = leaderboard.unit and f" {leaderboard.unit}"
    superlative = (
        "" if len(leaderboard.rows) == 1 else "highest " if leaderboard.higher_is_better else "lowest "
    )
    variant = (
        ""
        if leading_row["variant"] in ("", leading_row["target"])
        else f" (trained for {leading_row['variant']})"
    )
    names = listed([row["experiment"] for row in leading_rows], 2)
    mean = format_number(leading_row["mean"])
    text = f"For {leading_row['target']}{variant}, the {superlative}mean {leaderboard.metric} is {mean}{unit}"
    text += f" over {format_count(int(leading_row['valid']), 'case')}, from {names}."
    if leaderboard.baseline in leaderboard.best_rows:
        text += " No model scores better than the constant baseline."
    elif leaderboard.baseline and leaderboard.baseline not in leading_rows:
        text += f" The constant baseline scores {format_number(leaderboard.baseline['mean'])}{unit}."
    if leaderboard.simulation and leaderboard.simulation not in leading_rows:
        text += f" The uncalibrated simulation scores {format_number(leaderboard.simulation['mean'])}{unit}."
    if leaderboard.verdict and leaderboard.verdict["winner"]:
        verdict_metric = format_metric_label(leaderboard.verdict["metric"])
        text += f" Compared on {verdict_metric}, {leaderboard.verdict['winner']} is the winner."
    elif leaderboard.verdict and len(leaderboard.rows) > 1:
        text += " The evidence is insufficient to name a best model."
    return text


def describe_warnings(bundle: Bundle) -> Iterator[str]:
    """Yield the warnings that are displayed above every page."""
    state_counts = Counter(fit["state"] for fit in bundle.provenance["fits"])
    fits_text = format_count(state_counts.total(), "fit")
    if bundle.index["task"] == "inspection":
        yield "INSPECTION task: inputs may be measured after forming, so these scores are not forecasts."
    if pending_count := state_counts["pending"]:
        yield f"This run is unfinished. Pending: {pending_count} of {fits_text}. Scores will change."
    if state_counts["failed"]:
        yield (
            f"Failed: {state_counts['failed']} of {fits_text}. "
            "Their cases have no score, and are counted as unpredicted."
        )


def group_targets_by_evidence(bundle: Bundle) -> dict[str, list[Mapping[str, Any]]]:
    """Return the main targets, grouped by evidence grade."""
    targets = bundle.read_document("index.json")["targets"]
    main_targets = [{"name": name} | target for name, target in targets.items() if is_main_output(name)]
    return {
        grade: [target for target in main_targets if target["evidence"] == grade]
        for grade in bundle.index["evidence"]
    }


def count_result_kinds(bundle: Bundle, summary: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return the formatted count of each kind of result, or an empty string if the count is 0."""
    scored = [(row["experiment"], row["evidence"].split("+")) for row in summary if row["mean"]]
    counts = {
        "real": (len({name for name, grades in scored if "synthetic" not in grades}), "experiment"),
        "synthetic": (len({name for name, grades in scored if "synthetic" in grades}), "experiment"),
        "measured": (len({(row["input"], row["size"]) for row in bundle.table("quality.csv")}), "input size"),
        "checked": (len(bundle.table("model_checks.csv")), "model"),
    }
    return {kind: format_count(count, noun) if count else "" for kind, (count, noun) in counts.items()}


def build_folds_section(bundle: Bundle, readiness: Readiness) -> Section:
    status_by_case = {case["case"]: case["status"] for case in readiness["cases"]}
    rows = [
        [
            fold["split"],
            fold["fold"],
            format_number(len(fold["train"])),
            *(
                format_number(sum(status_by_case[case] == status for case in fold["test"]))
                for status in ("NG", "OK")
            ),
            ", ".join(fold["test"]),
        ]
        for fold in bundle.provenance["folds"]
    ]
    columns = ("split", "fold", "training cases", "NG held out", "OK held out", "held-out cases")
    return Section("Folds", columns, rows, note=f"Tuning. {bundle.read_provenance()['tuning']}")
