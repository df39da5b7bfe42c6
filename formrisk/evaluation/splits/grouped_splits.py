"""Grouped splits. No group is in both the training set and the test set of a fold."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cmp_to_key
from typing import Any, ClassVar

from pydantic import Field

from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.examples import Fold
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Split
from formrisk.core.records import digest
from formrisk.evaluation.splits.group_order import get_value_sort_key, is_earlier


def _sort_group_values(groups: Mapping[str, str]) -> list[str]:
    return sorted(sorted(set(groups.values())), key=get_value_sort_key)


def _compare_chronologically(first: str, second: str) -> int:
    return -1 if is_earlier(first, second) else 0


class LeaveOneOut(Split):
    """One fold for each group."""

    def folds(self, groups: Mapping[str, str]) -> Sequence[Fold]:
        return [self.fold(value, groups, {value}) for value in _sort_group_values(groups)]


class KFold(Split):
    """Assigns groups to folds of nearly equal size, without using labels."""

    count: int = Field(5, ge=2, alias="folds", description="The number of folds, at most one per group.")

    def folds(self, groups: Mapping[str, str]) -> Sequence[Fold]:
        group_sizes = Counter(groups.values())
        fold_groups: list[set[str]] = [set() for _ in range(min(self.count, len(group_sizes)))]
        fold_sizes = [0] * len(fold_groups)
        # Break ties by hash, because names often correlate with time or design family.
        for value in sorted(group_sizes, key=lambda value: (-group_sizes[value], digest(value))):
            smallest_index = fold_sizes.index(min(fold_sizes))
            fold_groups[smallest_index].add(value)
            fold_sizes[smallest_index] += group_sizes[value]
        return [
            self.fold(f"fold-{number}", groups, test_groups)
            for number, test_groups in enumerate(fold_groups, start=1)
        ]


class Holdout(Split):
    """One fold with explicitly listed test groups."""

    example: ClassVar[Mapping[str, Any]] = {"test": ("1",)}

    test: tuple[str, ...] = Field(min_length=1, description="The values of `by` to hold out.")

    def folds(self, groups: Mapping[str, str]) -> Sequence[Fold]:
        values = set(groups.values())
        if unknown_values := [value for value in self.test if value not in values]:
            raise InputError(
                *(
                    Message(
                        "evaluation.unknown_group",
                        column=self.by,
                        value=name,
                        suggestion=build_suggestion(name, values),
                    )
                    for name in unknown_values
                )
            )
        return [self.fold("holdout", groups, set(self.test))]


class Forward(Split):
    """Forward chaining: each group is tested with a model trained only on earlier groups."""

    by: str = Field("day", description="The column that orders the cases: dates, numbers or numbered names.")

    def folds(self, groups: Mapping[str, str]) -> Sequence[Fold]:
        chronological_values = sorted(_sort_group_values(groups), key=cmp_to_key(_compare_chronologically))
        return [self.fold(value, groups, {value}) for value in chronological_values]

    def may_train(self, value: str, held_out: Collection[str]) -> bool:
        return all(is_earlier(value, other) for other in held_out)
