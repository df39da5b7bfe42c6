"""Parses dates in common formats and converts them to ISO 8601."""

import datetime
import re
import unicodedata
from collections.abc import Mapping
from typing import Literal

from formrisk.core.errors import InputError
from formrisk.core.messages import Message

DateOrder = Literal["ymd", "dmy", "mdy"]

_DATE_ORDERS: tuple[DateOrder, ...] = ("ymd", "dmy", "mdy")
_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME_OF_DAY_PATTERN = re.compile(
    r"[ T,]*(오전|오후)? ?\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?$", re.IGNORECASE
)
# Weekday names, ordinal suffixes, and the Korean suffixes for year, month and day.
_IGNORED_DATE_TEXT_PATTERN = re.compile(
    r"\(.\)|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|[년월일]"
)
_SERIAL_DATE_EPOCH = datetime.date(1899, 12, 30)


def _parse_date_candidates(text: str) -> dict[DateOrder, datetime.date]:
    """Return the date under each valid order. Unambiguous `text` has the same date under all three."""
    without_time = _TIME_OF_DAY_PATTERN.sub("", unicodedata.normalize("NFKC", text))
    date_text = _IGNORED_DATE_TEXT_PATTERN.sub(" ", without_time.casefold()).strip()
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", date_text):  # Spreadsheet serial date: days since the epoch.
        return dict.fromkeys(_DATE_ORDERS, _SERIAL_DATE_EPOCH + datetime.timedelta(int(date_text[:5])))
    if re.fullmatch(r"(19|20)\d{6}", date_text):
        date_text = f"{date_text[:4]}-{date_text[4:6]}-{date_text[6:]}"
    parts = re.split(r"[-/., ]+", date_text.strip(". "))
    if len(parts) != 3:
        return {}
    dates = {
        order: date for order in _DATE_ORDERS if (date := _build_date(dict(zip(order, parts, strict=True))))
    }
    if any(part.isalpha() for part in parts) and "dmy" in dates:  # 01-Sep-26
        return dict.fromkeys(_DATE_ORDERS, dates["dmy"])
    if re.fullmatch(r"\d+\. ?\d+\. ?\d{4}", date_text):  # Dot-separated dates are never month-first.
        return dict.fromkeys(_DATE_ORDERS, dates["dmy"]) if "dmy" in dates else {}
    if dates and (len(parts[0]) == 4 or any(part.isalpha() for part in parts)):
        return dict.fromkeys(_DATE_ORDERS, next(iter(dates.values())))
    return dates


def _build_date(parts: Mapping[str, str]) -> datetime.date | None:
    """Return the date with the "y", "m" and "d" entries of `parts`, or None if it is invalid."""
    year, month, day = parts["y"], parts["m"], parts["d"]
    month_numbers = [
        str(i) for i, name in enumerate(_MONTH_NAMES, 1) if len(month) > 2 and name.startswith(month)
    ]
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        return datetime.date(
            int(year) + 2000 * (len(year) == 2), int(month_numbers[0] if month_numbers else month), int(day)
        )
    except (ValueError, OverflowError):
        return None


def looks_like_date(text: str) -> bool:
    """Return whether `text` is recognisable as a date without context: 45000 and 1.2.10 are not."""
    has_year = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", text) or re.fullmatch(r"\d+/\d+/\d\d", text)
    return bool(has_year and _parse_date_candidates(text))


def is_date_or_time(text: str) -> bool:
    return bool(_TIME_OF_DAY_PATTERN.fullmatch(text)) or (len(text) > 5 and looks_like_date(text))


def has_clock(text: str) -> bool:
    """Return whether `text` ends with a time of day."""
    return bool(_TIME_OF_DAY_PATTERN.search(text))


def parse_iso_dates(locations: Mapping[str, str], order: DateOrder | None = None) -> dict[str, str]:
    """Return the ISO form of each date in one column. `locations` maps each date to its source location.

    All dates must be valid under one order of day, month and year. If `order` is None, it is inferred.
    """
    candidates = {text: _parse_date_candidates(text) for text in locations}
    if errors := [
        Message("tables.date_order_mismatch", location=locations[text], value=text, order=order)
        if date_by_order
        else Message("tables.invalid_date", location=locations[text], value=text)
        for text, date_by_order in candidates.items()
        if not date_by_order or (order and order not in date_by_order)
    ]:
        raise InputError(*errors)
    orders = [order] if order else list(_DATE_ORDERS)
    for text, date_by_order in candidates.items():
        if not (orders := [date_order for date_order in orders if date_order in date_by_order]):
            raise InputError(Message("tables.inconsistent_date_order", location=locations[text], value=text))
    for text, date_by_order in candidates.items():
        if len(dates := sorted({date_by_order[date_order].isoformat() for date_order in orders})) > 1:
            raise InputError(
                Message(
                    "tables.ambiguous_date", location=locations[text], value=text, dates=dates, orders=orders
                )
            )
    return {text: date_by_order[orders[0]].isoformat() for text, date_by_order in candidates.items()}
