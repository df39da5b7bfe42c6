"""Lazily evaluated sequences, which keep a fit's memory use independent of its case count."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, overload

T = TypeVar("T")


class LazySequence(Sequence[T]):
    """The sequence of `build_item(source)` for each of `sources`. `build_item` must be deterministic.

    The most recently built item is cached, and so are the first items, up to `cache_mb` megabytes. Access is
    cyclic, so an LRU cache would evict every item before its next use.
    """

    def __init__(self, build_item: Callable[[Any], T], sources: Sequence[Any], cache_mb: float = 0) -> None:
        self._build_item, self._sources = build_item, sources
        self._free_bytes = cache_mb * 1e6
        self._cached_items: dict[int, T] = {}
        self._latest_item: dict[int, T] = {}

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[T]:
        # The inherited iterator would treat an IndexError from `build_item` as the end of the sequence.
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, key: int) -> T: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[T]: ...
    def __getitem__(self, key: int | slice) -> T | Sequence[T]:
        if isinstance(key, slice):
            return select_lazily(self, range(len(self))[key])
        index = range(len(self))[key]
        if index in self._cached_items:
            return self._cached_items[index]
        if index not in self._latest_item:
            item = self._build_item(self._sources[index])
            self._latest_item = {index: item}
            if self._free_bytes > 0:
                self._free_bytes -= _count_array_bytes(item)
                self._cached_items[index] = item
        return self._latest_item[index]


def select_lazily(items: Sequence[T], indices: Sequence[int]) -> Sequence[T]:
    """Return a view of `items` at `indices`, without building or retaining any item."""
    return LazySequence(items.__getitem__, indices)


def _count_array_bytes(value: Any) -> int:
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, Mapping):
        value = list(value.values())
    return (
        sum(map(_count_array_bytes, value))
        if isinstance(value, tuple | list)
        else getattr(value, "nbytes", 0)
    )
