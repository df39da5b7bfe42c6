"""Converts the entries of process sheets to readings."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from formrisk.core.errors import ErrorCollector, InputError
from formrisk.core.inputs import Reading, Timing
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.intake.process.entry_exclusion import find_exclusion_reason
from formrisk.intake.process.process_harmonization import HarmonizedRuns, harmonize_runs
from formrisk.intake.process.process_layouts import ProcessEntry
from formrisk.intake.tables.name_normalization import fold, select_most_common
from formrisk.intake.tables.number_parsing import is_missing


@record
class ProcessChannelRules:
    """The manifest's settings for process channels. All channel names are `fold` keys."""

    columns: Mapping[str, str]
    post_process: Collection[str] = ()
    categorical: Collection[str] = ()
    keep: Collection[str] = ()
    ignore: Collection[str] = ()
    zone_channels: Collection[str] = ()  # heater zones, which must be numeric
    status_words: Collection[str] = ()  # the plant's status words for OK and NG


def read_conditions(
    cases: Sequence[str], runs: Sequence[Sequence[ProcessEntry]], rules: ProcessChannelRules
) -> HarmonizedRuns:
    """Return each run's readings. Outcomes, identifiers, dates and remarks are excluded, each with a note."""
    channels: dict[str, dict[int, ProcessEntry]] = {}
    for run_index, entries in enumerate(runs):
        for entry in entries:
            channels.setdefault(fold(entry.name), {})[run_index] = entry
    errors = ErrorCollector()
    notes = []
    readings = [dict[str, Reading]() for _ in runs]
    for key, entries_by_run in sorted(channels.items()):
        entries = list(entries_by_run.values())
        name = select_most_common(entry.name for entry in entries)
        if key in rules.ignore:
            continue
        if key not in rules.keep and key not in rules.zone_channels:
            reason = find_exclusion_reason(
                entries, [cases[run_index] for run_index in entries_by_run], rules.columns, rules.status_words
            )
            if reason:
                notes.append(Message("process.excluded_entry", channel=name, reason=reason))
                continue
        timing: Timing = "post_process" if key in rules.post_process else "pre_process"
        must_be_number = key in rules.zone_channels or any(entry.unit for entry in entries)
        value_types = set()
        for run_index, entry in entries_by_run.items():
            with errors:
                reading = _parse_reading(entry, timing, key in rules.categorical, must_be_number)
                readings[run_index][entry.name] = replace(reading, raw_unit=reading.unit)
                value_types.add(type(reading.value))
        if str in value_types and key not in rules.categorical:
            notes.append(Message("process.inferred_categorical", channel=name))
    with errors:
        harmonized = harmonize_runs(
            readings, lambda run_index, name: channels[fold(name)][run_index].source_location
        )
    errors.raise_errors()
    return HarmonizedRuns(harmonized.runs, (*notes, *harmonized.notes))


def _parse_reading(
    entry: ProcessEntry, timing: Timing, is_categorical: bool, must_be_number: bool
) -> Reading:
    raw_text = entry.sheet.get_text(entry.row, entry.column)
    if is_missing(raw_text):
        return Reading(None, entry.unit, raw_text, timing=timing)
    if is_categorical:
        return Reading(raw_text, "", raw_text, timing=timing)
    if quantity := entry.sheet.parse_quantity(entry.row, entry.column, entry.unit):
        return Reading(quantity.value, quantity.unit or entry.unit, raw_text, timing=timing)
    if must_be_number or re.match(r"[-+−<>~≈=.,( ]*\d|=|[-+]?inf(inity)?$", raw_text, re.IGNORECASE):
        raise InputError(Message("process.invalid_number", location=entry.source_location, value=raw_text))
    return Reading(raw_text, "", raw_text, timing=timing)
