"""Builds the sections and the advice on the heater layouts that the fits ranked."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.calibration_files import LAYOUTS_TABLE
from formrisk.core.messages import Message, Text, join_sentences
from formrisk.core.records import record
from formrisk.report.sections.heater_sections import build_zone_map
from formrisk.report.sections.readiness_sections import Readiness
from formrisk.report.sections.section import Section

MIN_FAVOURED_PROBABILITY = 0.9
_MIN_AGREEING_FRACTION = 0.5  # of the folds
_MIN_SHOWN_PROBABILITY = 0.01  # of a layout other than the best
_PENDING_ADVICE_CODE = "heaters.run_ranks_layouts"

Row = Mapping[str, str]
LayoutKeys = Mapping[str, Any]


@record
class FitRanking:
    rows: Sequence[Row]  # of one fit and bank, the best layout first

    @property
    def best_row(self) -> Row:
        return self.rows[0]

    @property
    def best_layout(self) -> LayoutKeys:
        return dict(json.loads(self.best_row["layout"]))

    def get_probability(self, hypothesis: str = "1") -> float:
        return next(float(row["probability"]) for row in self.rows if row["hypothesis"] == hypothesis)


@record
class BankRanking:
    """The rankings of one number of zones, by one experiment and seed."""

    main: FitRanking  # the final fit, or else the first fold with the most training runs
    folds: Sequence[FitRanking]  # of one split

    def count_agreeing_folds(self, layout: LayoutKeys) -> int:
        return sum(_select_grid_keys(fold.best_layout) == _select_grid_keys(layout) for fold in self.folds)

    @property
    def has_best_guess(self) -> bool:
        is_unlisted = self.main.get_probability("unlisted") >= MIN_FAVOURED_PROBABILITY
        return self.main.best_row["used"] == "true" and not is_unlisted

    @property
    def is_favoured(self) -> bool:
        """Whether the data points to the best layout of `main`."""
        return self.main.get_probability() >= MIN_FAVOURED_PROBABILITY and (
            self.count_agreeing_folds(self.main.best_layout) >= _MIN_AGREEING_FRACTION * len(self.folds)
        )


def read_bank_rankings(bundle: Bundle) -> list[BankRanking]:
    """Return a ranking for each number of zones, from the first experiment that has one."""
    fits_by_bank: dict[str, dict[tuple[str, str], list[Row]]] = defaultdict(lambda: defaultdict(list))
    sources: dict[str, tuple[str, ...]] = {}
    for row in bundle.table(LAYOUTS_TABLE) if bundle.has_file(LAYOUTS_TABLE) else ():
        source = row["experiment"], row["seed"], row["target"]
        if sources.setdefault(row["zones"], source) == source:
            fits_by_bank[row["zones"]][row["split"], row["fold"]].append(row)
    banks = []
    for rows_by_fit in fits_by_bank.values():
        fits = [FitRanking(rows) for rows in rows_by_fit.values()]
        main = max(fits, key=lambda fit: (not fit.best_row["split"], int(fit.best_row["runs"])))
        first_split = next((split for split, _ in rows_by_fit if split), None)
        banks.append(BankRanking(main, [fit for fit in fits if fit.best_row["split"] == first_split]))
    return banks


def add_ranking_to_advice(readiness: Readiness, banks: Sequence[BankRanking]) -> Readiness:
    """Return `readiness` in which the results replace the advice to rank the layouts with a run."""

    def replace_pending_advice(text: Text) -> Text:
        if not (isinstance(text, Message) and text.code == _PENDING_ADVICE_CODE):
            return text
        results = map(_describe_result, banks) if banks else [Message("heaters.no_ranking_fit")]
        return join_sentences([Message("heaters.describe_layout"), *results])

    verdict = readiness["verdict"]
    return {**readiness, "verdict": {**verdict, "next": list(map(replace_pending_advice, verdict["next"]))}}


def build_layout_ranking_sections(banks: Sequence[BankRanking]) -> Iterator[Section]:
    """Yield each bank's best layouts, and a map of the best if it is a usable guess."""
    for bank in banks:
        main, zone_count = bank.main.best_row, int(bank.main.best_row["zones"])
        rows = []
        for row in bank.main.rows:
            if row is not main and row["layout"] and float(row["probability"]) < _MIN_SHOWN_PROBABILITY:
                continue
            fold_text = ""
            if row["layout"] and bank.folds:
                fold_text = f"{bank.count_agreeing_folds(json.loads(row['layout']))} of {len(bank.folds)}"
            rows.append([_format_probability(row["probability"]), fold_text, _describe_hypothesis(row)])
        basis = Message(
            "heaters.ranking_basis",
            candidate_count=int(main["candidates"]),
            fit=Message("heaters.fold_fit", fold=main["fold"])
            if main["split"]
            else Message("heaters.final_fit"),
            experiment=main["experiment"],
            run_count=int(main["runs"]),
            mark_count=int(main["marks"]),
            scan_count=int(main["scans"]),
        )
        lines = [
            basis,
            Message("heaters.ranking_used") if main["used"] == "true" else Message("heaters.ranking_unused"),
        ]
        yield Section(
            Message("heaters.ranking_title", zone_count=zone_count),
            ("probability", "best in folds", "layout"),
            rows,
            lines,
        )
        if bank.has_best_guess:
            yield _build_best_layout_map(bank.main)


def build_fold_ranking_sections(banks: Sequence[BankRanking]) -> Iterator[Section]:
    for bank in banks:
        yield Section(
            Message("heaters.fold_ranking_title", zone_count=int(bank.main.best_row["zones"])),
            ("held out", "training runs", "best layout", "probability", "another numbering", "no effect"),
            [
                [
                    fold.best_row["fold"],
                    fold.best_row["runs"],
                    describe_layout(fold.best_layout),
                    *(
                        _format_probability(fold.get_probability(name))
                        for name in ("1", "unlisted", "uniform")
                    ),
                ]
                for fold in bank.folds
            ],
            note=Message("heaters.fold_ranking_note"),
        )


def describe_layout(layout: LayoutKeys) -> Text:
    rows, columns = layout.get("rows"), layout.get("columns")
    order = layout.get("order", "rows" if rows else "columns")
    parts = [
        Message("heaters.regular_grid", row_count=rows, column_count=columns)
        if rows and columns
        else Message("heaters.irregular_grid", lines=order, counts=rows or columns),
        Message("heaters.grid_numbering", lines=order, corner=layout["start"].replace("_", " ")),
    ]
    if layout["serpentine"]:
        parts.append(Message("heaters.serpentine"))
    if sides := layout.get("strips_before"):
        parts.append(Message("heaters.leading_strips", sides=sides))
    if sides := layout.get("strips_after"):
        parts.append(Message("heaters.trailing_strips", sides=sides))
    return Message("heaters.layout_description", parts=parts)


def format_layout_key(layout: LayoutKeys) -> str:
    """Return the manifest's line. Its strings are keywords, which need no quotes in YAML."""
    return "layout: " + json.dumps(layout).replace('"', "")


def _select_grid_keys(layout: LayoutKeys) -> list[Any]:
    """Return what decides the numbers of the grid's zones."""
    keys = [layout.get(key) for key in ("rows", "columns", "order", "start", "serpentine")]
    return [*keys, len(layout.get("strips_before", ()))]


def _format_probability(value: str | float) -> str:
    """The likelihood is approximate, so no probability is shown as certain."""
    probability = float(value)
    return "> 99%" if probability > 0.99 else "< 1%" if probability < 0.01 else f"{probability:.0%}"


def _describe_hypothesis(row: Row) -> Text:
    if row["layout"]:
        return describe_layout(json.loads(row["layout"]))
    return (
        Message("heaters.unlisted_layout")
        if row["hypothesis"] == "unlisted"
        else Message("heaters.uniform_sheet")
    )


def _describe_result(bank: BankRanking) -> Message:
    main, zone_count = bank.main, int(bank.main.best_row["zones"])
    if main.best_row["used"] != "true":
        return Message("heaters.no_zone_effect", zone_count=zone_count)
    if not bank.has_best_guess:
        return Message("heaters.no_listed_layout_fits", zone_count=zone_count)
    layout, line = describe_layout(main.best_layout), format_layout_key(main.best_layout)
    probability = _format_probability(main.get_probability())
    if bank.is_favoured:
        return Message("heaters.favoured_layout", layout=layout, probability=probability, line=line)
    return Message(
        "heaters.ambiguous_layout", zone_count=zone_count, layout=layout, probability=probability, line=line
    )


def _build_best_layout_map(fit: FitRanking) -> Section:
    footprints_mm = np.array(json.loads(fit.best_row["footprints_mm"]))
    low, high = np.round(json.loads(fit.best_row["sheet_bounds_mm"])) + 0.0
    is_over_sheet = ((footprints_mm[:, 0::2] < high) & (low < footprints_mm[:, 1::2])).all(axis=1)
    lines = [
        Message("heaters.map_legend", x_min=low[0], x_max=high[0], y_min=low[1], y_max=high[1]),
        Message("heaters.ranked_dimensions"),
    ]
    title = Message("heaters.best_layout_title", zone_count=len(footprints_mm))
    return build_zone_map(title, footprints_mm.tolist(), (np.flatnonzero(is_over_sheet) + 1).tolist(), lines)
