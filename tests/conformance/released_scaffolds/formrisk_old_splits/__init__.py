"""The old_splits split."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from formrisk.api import Fold, Split


class OldSplitsSplit(Split):
    """One fold, which tests the groups whose names come last."""

    count: int = Field(2, ge=1, description="Groups to hold out.")

    def folds(self, groups: Mapping[str, str]) -> Sequence[Fold]:
        return [self.fold("last", groups, held_out=sorted(set(groups.values()))[-self.count :])]
