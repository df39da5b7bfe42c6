"""Determines the kind of generalisation that a split measures, and its independent statistical unit."""

from collections.abc import Mapping

from formrisk.evaluation.scoring_metadata import CaseMetadata, SplitMetadata, SplitScope
from formrisk.intake.dataset.group_normalization import get_group_key


def _build_family_labels(cases: Mapping[str, CaseMetadata]) -> dict[str, str]:
    """Return the family label of each design that has a family. `get_group_key` decides which are equal.

    The bootstrap orders families by label, so a change to the label's form would change stored intervals.
    """
    labels_by_key: dict[str, str] = {}
    labels_by_design = {}
    for case in cases.values():
        if key := get_group_key(name := case.groups.get("family", "")):
            if key not in labels_by_key:
                label = "".join(name.casefold().split())
                labels_by_key[key] = f"{label} {key}" if label in labels_by_key.values() else label
            labels_by_design[case.design] = labels_by_key[key]
    return labels_by_design


def compute_split_scope(split: SplitMetadata, cases: Mapping[str, CaseMetadata]) -> SplitScope:
    """Return the scope of `split`. It is derived from the folds, so it is valid for any split plugin."""
    family_by_design = _build_family_labels(cases)
    test_designs: list[str] = []
    seen_design_count = seen_family_count = 0
    for fold in split.folds:
        train_designs = {cases[case].design for case in fold.train}
        train_families = {family_by_design[design] for design in train_designs if design in family_by_design}
        fold_test_designs = [cases[case].design for case in fold.test]
        seen_design_count += sum(design in train_designs for design in fold_test_designs)
        seen_family_count += sum(
            family_by_design.get(design) in train_families for design in fold_test_designs
        )
        test_designs += fold_test_designs
    if seen_design_count:
        scope = "repeated_production"
    elif seen_family_count:
        scope = "new_revision"
    else:
        scope = (
            "new_family"
            if test_designs and all(design in family_by_design for design in test_designs)
            else "new_design"
        )
    # Revisions in one family are correlated, so they are not independent samples of new families.
    unit = "family" if scope == "new_family" else "design"
    unit_by_design = {
        design: family_by_design[design] if unit == "family" else design for design in test_designs
    }
    has_shared_fits = any(
        len({unit_by_design[cases[case].design] for case in fold.test}) > 1 for fold in split.folds
    )
    return SplitScope(
        split.by,
        scope,
        unit,
        len(split.folds),
        len(test_designs),
        seen_design_count,
        seen_family_count,
        has_shared_fits,
        unit_by_design,
    )
