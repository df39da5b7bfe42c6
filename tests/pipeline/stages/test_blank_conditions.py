from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from formrisk.core.case import Case
from formrisk.core.examples import Fold
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import Inputs, Reading
from formrisk.pipeline.stages.blank_conditions import assume_blank_conditions
from formrisk.pipeline.stages.case_entries import CaseEntry
from formrisk.simulation.recipe_resolution import resolve_recipe

FORMING = Forming(material="abs", conditions={"sheet_thickness": "gauge", "pressure": "vacuum"})


def build_entry(name, gauge, vacuum=-0.8, unit="mm"):
    inputs = Inputs({"gauge": Reading(gauge, unit), "vacuum": Reading(vacuum, "bar")}, forming=FORMING)
    return CaseEntry(Case(name, Path(), inputs=inputs), "line", False, np.zeros(3), "tray")


def assume_gauge(sources, folds=()):
    entry, *_ = assume_blank_conditions([build_entry("blank", None), *sources], folds)
    assumption = entry.assumed_conditions.get("sheet_thickness")
    return assumption and assumption.value


def test_median_reaches_the_recipe_and_is_listed():
    entries = [build_entry("a", None, None), build_entry("b", 2.0, -0.7), build_entry("c", 2040, unit="um")]
    entry, *sources = assume_blank_conditions(entries, ())
    resolved = resolve_recipe(FORMING, entry.case.inputs, entry.assumed_conditions)
    assert (resolved.recipe.sheet_thickness_mm, resolved.recipe.pressure_kpa) == pytest.approx((2.02, 75))
    assert resolved.assumptions[0].basis.parameters["cases"] == ("b", "c")
    assert entry.case.inputs.process["gauge"].value is None
    assert not any(source.assumed_conditions for source in sources)


@pytest.mark.parametrize("gauges", [[], [2.0], [2.0, None], [2.0, 2.5], [2.0, 2.0, 3.0], [2.0, "thick"]])
def test_too_few_or_disagreeing_runs_give_no_value(gauges):
    assert assume_gauge([build_entry(f"r{index}", gauge) for index, gauge in enumerate(gauges)]) is None


@pytest.mark.parametrize("change", [{"design": "lid"}, {"dataset": "other"}])
def test_other_designs_and_datasets_are_not_sources(change):
    assert assume_gauge([build_entry("a", 2.0), replace(build_entry("b", 2.0), **change)]) is None


@pytest.mark.parametrize("held_out_gauge", [None, 2.03, 9.0])
def test_held_out_run_cannot_change_a_training_run(held_out_gauge):
    sources = [build_entry("a", 2.0), build_entry("b", 2.04), build_entry("c", held_out_gauge)]
    assert assume_gauge(sources, [Fold("c", ("a", "b", "blank"), ("c",))]) == pytest.approx(2.02)


def test_split_by_case_prevents_the_assumption_and_split_by_design_does_not():
    sources, cases = [build_entry("a", 2.0), build_entry("b", 2.0)], ("a", "b", "blank")
    by_design = [Fold("tray", ("other",), cases), Fold("lid", cases, ("other",))]
    by_case = [Fold(case, tuple(other for other in cases if other != case), (case,)) for case in cases]
    assert assume_gauge(sources, by_design) == 2.0
    assert assume_gauge(sources, by_design + by_case) is None
