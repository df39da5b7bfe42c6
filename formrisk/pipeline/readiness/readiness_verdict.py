"""States what a study's data can and cannot establish, and which data to collect next."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from formrisk.core.examples import Fold
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message, Text, join_sentences
from formrisk.core.records import record
from formrisk.evaluation.scoring_metadata import SplitMetadata
from formrisk.evaluation.splits.scope import compute_split_scope
from formrisk.evaluation.statistics.comparisons import MIN_UNITS_FOR_FINDING
from formrisk.intake.labels.defect_lists import Annotation, read_annotations
from formrisk.intake.tables.text_decoding import use_encoding
from formrisk.pipeline.stages.fold_building import collect_case_metadata, collect_group_values
from formrisk.pipeline.stages.study import Study
from formrisk.pipeline.stages.target_building import BuiltTarget

MIN_RECOMMENDED_DESIGNS = 5
MIN_RECOMMENDED_NG_RUNS = 30

Statement = tuple[str, Text]  # the field of `ReadinessVerdict` that it belongs to, and the message


@record
class ReadinessVerdict:
    can: Sequence[Text]
    cannot: Sequence[Text]
    next: Sequence[Text]


def build_readiness_verdict(study: Study) -> ReadinessVerdict:
    messages = defaultdict(list)
    # The heater layout is the first advice, because it gains the most accuracy for the least work.
    for assess in (_assess_heater_layouts, _assess_scores, _assess_designs, _assess_labels, _assess_inputs):
        for field, message in assess(study):
            messages[field].append(message)
    return ReadinessVerdict(*(list(dict.fromkeys(messages[field])) for field in ("can", "cannot", "next")))


def _assess_scores(study: Study) -> Iterator[Statement]:
    yield "can", Message("readiness.representation_quality", design_count=len(study.designs))
    if not study.targets:
        yield "cannot", Message("readiness.no_targets")
        yield "next", Message("readiness.declare_target")
    scopes = _compute_split_scopes(study)
    for target in study.targets.values():
        for key in study.plan.splits:
            yield _assess_accuracy(study, target, key, scopes.get(key) == "repeated_production")


def _assess_accuracy(study: Study, target: BuiltTarget, split_key: str, shares_designs: bool) -> Statement:
    column, folds = study.plan.splits[split_key].by, study.folds[split_key]
    learnable_cases = _find_learnable_cases(target)
    fold_by_case = _map_test_cases_to_folds(folds, target, learnable_cases)
    if not (scored_cases := learnable_cases.intersection(fold_by_case)):
        return "cannot", _explain_missing_score(study, target, column, folds, learnable_cases)
    groups = collect_group_values(column, list(study.entries.values()))
    # Runs of one group are not independent samples of a new group.
    if (group_count := len({groups[case] for case in scored_cases})) < MIN_UNITS_FOR_FINDING:
        return "cannot", Message(
            "readiness.too_few_scored_groups",
            target=target.variant.key,
            column=column,
            run_count=len(scored_cases),
            group_count=group_count,
            min_count=MIN_UNITS_FOR_FINDING,
        )
    sentences = [_describe_accuracy(target, column, fold_by_case, len(scored_cases))]
    if shares_designs:
        sentences.append(Message("readiness.repeated_production"))
    return "can", join_sentences(sentences)


def _describe_accuracy(
    built_target: BuiltTarget, column: str, fold_by_case: Mapping[str, str], defective_count: int
) -> Message:
    target, run_count, fold_count = (
        built_target.variant.key,
        len(fold_by_case),
        len(set(fold_by_case.values())),
    )
    if built_target.variant.target.kind != "binary":
        return Message(
            "readiness.accuracy", target=target, column=column, run_count=run_count, fold_count=fold_count
        )
    return Message(
        "readiness.binary_accuracy",
        target=target,
        column=column,
        run_count=run_count,
        fold_count=fold_count,
        defective_count=defective_count,
    )


def _compute_split_scopes(study: Study) -> dict[str, str]:
    """Return the scope of each split that has folds."""
    cases, splits = collect_case_metadata(study.entries.values()), study.plan.splits
    return {
        key: compute_split_scope(SplitMetadata(splits[key].by, folds), cases).scope
        for key, folds in study.folds.items()
        if folds
    }


def _find_learnable_cases(target: BuiltTarget) -> set[str]:
    """Return the labelled cases. For a binary target, return only those with a positive node."""
    main_labels = {case: labels.by_suffix[""] for case, labels in target.labels.items()}
    return {
        case
        for case, label in main_labels.items()
        if label.output.kind != "binary" or label.positive_mask.any()
    }


def _map_test_cases_to_folds(
    folds: Sequence[Fold], target: BuiltTarget, learnable_cases: set[str]
) -> dict[str, str]:
    """Return the fold name of each labelled test case whose fold trains on one of `learnable_cases`."""
    trainable_folds = [fold for fold in folds if learnable_cases.intersection(fold.train)]
    return {case: fold.name for fold in trainable_folds for case in fold.test if case in target.labels}


def _explain_missing_score(
    study: Study, built_target: BuiltTarget, column: str, folds: Sequence[Fold], learnable_cases: set[str]
) -> Message:
    target = built_target.variant.key
    if not built_target.labels:
        return Message(
            "readiness.no_usable_labels", target=target, column=column, run_count=len(study.entries)
        )
    if not folds:
        return Message("readiness.single_group", target=target, column=column)
    if not learnable_cases:
        return Message("readiness.no_defects", target=target, column=column)
    return Message("readiness.single_learnable_group", target=target, column=column)


def _assess_designs(study: Study) -> Iterator[Statement]:
    design_count, run_count = len(study.designs), len(study.entries)
    if design_count == 1:
        yield "cannot", Message("readiness.single_design", run_count=run_count)
    if design_count < MIN_RECOMMENDED_DESIGNS and study.targets:
        yield "next", Message("readiness.add_designs", design_count=MIN_RECOMMENDED_DESIGNS)
    families = Counter(
        study.entries[cases[0]].get_group("family") for cases in study.cases_by_design.values()
    )
    scopes = set(_compute_split_scopes(study).values()) if study.targets else set()
    if design_count > 1 and scopes == {"repeated_production"}:
        yield "cannot", Message("readiness.no_new_design_split")
        yield "next", Message("readiness.add_design_split")
    if "new_revision" in scopes and "new_family" not in scopes:
        yield "cannot", Message("readiness.no_new_family_split")
        if len(families.keys() - {None}) > 1:
            yield "next", Message("readiness.add_family_split")


def _assess_labels(study: Study) -> Iterator[Statement]:
    entries = study.entries.values()
    if "synthetic" in study.evidence_grades:
        yield "cannot", Message("readiness.synthetic_evidence")
    if "weak" in study.evidence_grades and study.targets:
        yield "cannot", Message("readiness.weak_labels")
    failed_cases_by_cause = defaultdict(list)
    for case, cached in study.registrations.items():
        if not cached.registration.training_valid:
            failed_cases_by_cause[cached.registration.details.get("cause", "")].append(case)
    for cases in failed_cases_by_cause.values():
        reason = study.registrations[cases[0]].registration.reason
        yield "next", Message("readiness.fix_scans", cases=cases, reason=reason)
    if not any(target.variant.target.kind == "binary" for target in study.targets.values()):
        return
    statuses = Counter(entry.status for entry in entries)
    if statuses["NG"] < MIN_RECOMMENDED_NG_RUNS:
        yield "cannot", Message("readiness.too_few_ng_runs", ng_count=statuses["NG"])
        yield "next", Message("readiness.add_runs")
    annotations: list[Annotation] = []
    for evidence in (entry.case.evidence for entry in entries):
        if path := evidence.files.get("annotations"):
            with use_encoding(evidence.encoding):
                annotations += read_annotations(path, evidence.columns)
    if point_count := sum(
        not (annotation.width or annotation.polygon or annotation.node is not None)
        for annotation in annotations
    ):
        yield (
            "cannot",
            Message(
                "readiness.no_defect_extents", point_count=point_count, annotation_count=len(annotations)
            ),
        )
        yield "next", Message("readiness.record_defect_extents")


def _assess_heater_layouts(study: Study) -> Iterator[Statement]:
    inputs = [entry.case.inputs for entry in study.entries.values()]
    if unplaced := [case for case in inputs if case.heaters and not case.heater_layout_status]:
        yield "next", _advise_on_missing_layout(unplaced)
    if any(case.heater_layout_status == "assumed" for case in inputs):
        yield "next", Message("heaters.confirm_layout")


def _advise_on_missing_layout(inputs: Sequence[Inputs]) -> Text:
    """Say how to get a ranking of the layouts, if these runs can have one."""
    formings = [
        case.forming
        for case in inputs
        if any(len(layer.zone_channels) > 1 for layer in case.heaters.values())
    ]
    advice = Message("heaters.describe_layout")
    if any(forming and "sheet_temperature" not in forming.conditions for forming in formings):
        return Message("heaters.run_ranks_layouts", advice=advice)
    return Message("heaters.forming_ranks_layouts", advice=advice) if None in formings else advice


def _assess_inputs(study: Study) -> Iterator[Statement]:
    inputs = [entry.case.inputs for entry in study.entries.values()]
    if case_count := sum(bool(case.heaters) and not case.heater_layout_status for case in inputs):
        yield "cannot", Message("readiness.no_heater_footprints", case_count=case_count)
    if any(case.heater_layout_status == "assumed" for case in inputs):
        yield "cannot", Message("readiness.assumed_heater_layout")
    if study.plan.task == "inspection":
        yield "cannot", Message("readiness.inspection_task")
        if cases := {
            case
            for target in study.targets.values()
            for case, labels in target.labels.items()
            if labels.details.get("unscanned_nodes")
        }:
            yield "cannot", Message("readiness.defects_in_scan_gaps", case_count=len(cases))
