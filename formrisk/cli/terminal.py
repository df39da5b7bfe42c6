"""Prints sections and progress. User text is never interpreted as markup or as control codes."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich import box, progress
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from formrisk.core import messages
from formrisk.report.sections.section import BestCell, Section

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_WIDTH = 160
_LOG_INTERVAL_SECONDS = 20


def _escape_text(text: messages.Text, style: str = "") -> Text:
    """Return `text` with its control characters escaped."""
    return Text(_CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], str(text)), style)


def _create_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


def print_message(text: messages.Text, style: str = "", stderr: bool = False) -> None:
    _create_console(stderr).print(_escape_text(text, style), soft_wrap=True)


def print_sections(sections: Iterable[Section]) -> None:
    for section in sections:
        if section.is_empty:
            continue
        print_message(f"\n{section.title}", "bold")
        if section.note:
            print_message(section.note, "yellow")
        if section.rows:
            console = _create_console()
            console.print(_build_table(section, console.width))
        for line in section.lines:
            print_message(f"- {line}")


def _build_table(section: Section, max_width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    # Separate the columns by two spaces if the table still fits in `max_width`.
    column_widths = [
        max(cell_len(str(cell)) for cell in column)
        for column in zip(section.columns, *section.rows, strict=True)
    ]
    if sum(column_widths) + 2 * len(column_widths) <= max_width:
        table.padding = (0, 1, 0, 0)
    for column in section.columns:
        table.add_column(_escape_text(column), overflow="fold")
    for row in section.rows:
        table.add_row(
            *(_escape_text(cell, "bold green" if isinstance(cell, BestCell) else "") for cell in row)
        )
    return table


@contextmanager
def show_progress_bars() -> Iterator[Callable[[messages.Text, int, int], None]]:
    """Yield a progress callback that shows a bar per stage on a terminal, or periodic lines in a log."""
    error_console = _create_console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description:<26}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=error_console,
        speed_estimate_period=3600,
        disable=not error_console.is_terminal,
    )
    task_ids: dict[messages.Text, progress.TaskID] = {}
    start_time = last_log_time = time.monotonic()

    def update_progress(stage: messages.Text, done_count: int, total_count: int) -> None:
        nonlocal start_time, last_log_time
        now = time.monotonic()
        if done_count == 0:
            task_ids[stage] = bars.add_task(str(stage), total=total_count)
            start_time = now
        bars.update(task_ids[stage], completed=done_count)
        if not error_console.is_terminal and (done_count == 0 or now - last_log_time > _LOG_INTERVAL_SECONDS):
            remaining_text = ""
            if done_count:
                remaining_seconds = (now - start_time) * (total_count - done_count) / done_count
                remaining_text = f", about {remaining_seconds:.0f} s remaining"
            print_message(f"{stage}: {done_count} of {total_count}{remaining_text}", stderr=True)
            last_log_time = now

    with bars:
        yield update_progress
