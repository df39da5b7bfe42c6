"""Conformance checks for splits."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from formrisk.conformance.assertions import SEEDING_HINT, Checks, require_condition
from formrisk.conformance.reference_parts import build_permutation
from formrisk.core.examples import Fold
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Split
from formrisk.core.records import serialize_settings, to_bytes

GROUP_SIZES = (3, 1, 4, 2, 3, 2, 1, 3, 2, 2, 4, 1)

# Splits run in the user's process, where hash randomization changes the iteration order of a set of strings.
_PRINT_FOLDS_SCRIPT = """
import importlib, json, sys
from formrisk.core.records import from_bytes
(module, name, parameters), groups = from_bytes(sys.stdin.buffer.read())
split = getattr(importlib.import_module(module), name).model_validate_json(parameters)
print(json.dumps([(f.name, sorted(f.train), sorted(f.test)) for f in split.folds(groups)]))
"""


def build_checks(split: Split) -> Checks:
    checker = _SplitChecker(split)
    return {
        "folds": checker.check_folds,
        "disjoint": checker.check_disjoint,
        "train-only cases": checker.check_train_only,
        "order invariance": checker.check_order_invariance,
        "determinism": checker.check_determinism,
    }


def _build_groups(by: str) -> dict[str, str]:
    """Return the group of each case: twelve groups numbered from 1, or dates if `by` is "day"."""
    name_format = "2025-03-{:02}" if by == "day" else "{}"
    group_names = [
        name_format.format(group_number)
        for group_number, size in enumerate(GROUP_SIZES, start=1)
        for _ in range(size)
    ]
    return {
        f"case-{case_index:02}": group_names[index]
        for case_index, index in enumerate(build_permutation(len(group_names)))
    }


class _SplitChecker:
    def __init__(self, split: Split) -> None:
        self.split, self.groups = split, _build_groups(split.by)

    @cached_property
    def expected(self) -> list[Fold]:
        return list(self.split.folds(dict(self.groups)))

    def check_folds(self) -> None:
        require_condition(
            all(isinstance(fold, Fold) for fold in self.expected),
            Message("conformance_evaluation.invalid_folds"),
        )
        require_condition(
            any(fold.train and fold.test for fold in self.expected),
            Message("conformance_evaluation.no_usable_fold", first_group=min(self.groups.values())),
        )
        require_condition(
            {case for fold in self.expected for case in (*fold.train, *fold.test)} <= self.groups.keys(),
            Message("conformance_evaluation.unknown_cases"),
        )
        names = [fold.name for fold in self.expected]
        require_condition(
            len(set(names)) == len(names), Message("conformance_evaluation.duplicate_fold_name", names=names)
        )

    def check_disjoint(self) -> None:
        for fold in self.expected:
            shared_groups = sorted(
                {self.groups[case] for case in fold.train} & {self.groups[case] for case in fold.test}
            )
            require_condition(
                not shared_groups,
                Message("conformance_evaluation.group_leakage", fold=fold.name, groups=shared_groups),
            )
        case, test_count = Counter(case for fold in self.expected for case in fold.test).most_common(1)[0]
        require_condition(
            test_count == 1,
            Message("conformance_evaluation.case_tested_repeatedly", case=case, count=test_count),
        )

    def check_train_only(self) -> None:
        for fold in self.expected:
            held_out = {self.groups[case] for case in fold.test}
            require_condition(
                not any(self.split.may_train(group, held_out) for group in held_out),
                Message("conformance_evaluation.held_out_group_trains"),
            )

    def check_order_invariance(self) -> None:
        def compute_fold_sets(groups: Mapping[str, str]) -> dict[str, tuple[set[str], set[str]]]:
            return {fold.name: (set(fold.train), set(fold.test)) for fold in self.split.folds(groups)}

        require_condition(
            compute_fold_sets(self.groups) == compute_fold_sets(dict(reversed(self.groups.items()))),
            Message("conformance_evaluation.folds_depend_on_order"),
        )

    def check_determinism(self) -> None:
        outputs = set()
        for hash_seed in ("1", "2"):
            environment = {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            process = subprocess.run(
                [sys.executable, "-P", "-c", _PRINT_FOLDS_SCRIPT],
                input=to_bytes([serialize_settings(self.split), self.groups]),
                capture_output=True,
                env=os.environ | environment,
            )
            require_condition(
                not process.returncode,
                Message(
                    "conformance_evaluation.subprocess_failed",
                    stderr=process.stderr.decode(errors="replace")[-300:],
                ),
            )
            outputs.add(process.stdout.splitlines()[-1])
        require_condition(
            len(outputs) == 1,
            Message("conformance_evaluation.folds_differ_between_processes", hint=SEEDING_HINT),
        )
