"""Orders the values of a group column.

An ambiguous order is an error, because a wrong order would leak future cases into training.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.intake.tables.dates import has_clock, looks_like_date
from formrisk.intake.tables.name_normalization import natural_order

_NUMBER_PATTERN = re.compile(r"-?\d+([.,]\d+)?")
_MONTH_FORMATS = ("%b %Y", "%B %Y", "%Y %b", "%Y %B", "%m %Y")  # not "%b %y": Sep 26 may be a day
_YEAR_NOT_FIRST_PATTERN = re.compile(r"\D*\d{1,2}\D.*(?<!\d)(19|20)\d\d(?!\d).*")
_AM_PM_PATTERN = re.compile(r"\d ?[ap]m\b|오전|오후", re.IGNORECASE)


def get_value_sort_key(text: str) -> tuple[Any, ...]:
    """Return a natural sort key: r2 sorts before r10, and 0.25 before 0.5."""
    return (0, float(text.replace(",", "."))) if _NUMBER_PATTERN.fullmatch(text) else (1, natural_order(text))


def is_earlier(first: str, second: str) -> bool:
    first_format, first_key = _parse_value(first)
    second_format, second_key = _parse_value(second)
    if first_format != second_format and first != second:
        raise InputError(Message("evaluation.incomparable_values", first=first, second=second))
    return first_key < second_key


@lru_cache(maxsize=4096)
def _parse_value(text: str) -> tuple[str, tuple[Any, ...]]:
    """Return the format of `text`, and its sort key among the values of that format."""
    if _NUMBER_PATTERN.fullmatch(text):
        return "number", get_value_sort_key(text)
    if timestamp := _parse_timestamp(text):
        return "timestamp", (timestamp,)
    may_start_with_day = (looks_like_date(text) or has_clock(text)) and re.match(
        r"\d\d?[-/.]\d\d?[-/.]", text
    )
    if may_start_with_day or _YEAR_NOT_FIRST_PATTERN.fullmatch(text) or _AM_PM_PATTERN.search(text):
        raise InputError(Message("evaluation.ambiguous_time_format", value=text))
    template = re.sub(r"\d+", "0", text.casefold())
    return f"name {re.sub(r'(?<![a-z])[a-z]$', 'a', template)}", get_value_sort_key(text)


def _parse_timestamp(text: str) -> datetime | None:
    if re.match(r"\d{4}-\d\d-\d\d($|[ T]\d\d?:)", text):
        with suppress(ValueError):
            timestamp = datetime.fromisoformat(re.sub(r"(?<=[ T])(?=\d:)", "0", text))
            return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    for month_format in _MONTH_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[-/. ]+", " ", text), month_format).replace(tzinfo=UTC)
    return None
