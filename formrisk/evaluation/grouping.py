"""Groups the rows of a table by column values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any, TypeVar

RowT = TypeVar("RowT", bound=Mapping[str, Any])


def group_rows(rows: Iterable[RowT], *columns: str) -> dict[Any, list[RowT]]:
    """Return the rows grouped by `columns`, in order of first appearance.

    The key is a tuple of the column values, or the value itself if there is one column.
    """
    get_key, groups = itemgetter(*columns), defaultdict(list)
    for row in rows:
        groups[get_key(row)].append(row)
    return dict(groups)
