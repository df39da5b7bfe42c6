from itertools import combinations

import numpy as np
import pytest
import yaml

from formrisk.intake.process.heater_layout import HeaterLayout
from formrisk.models.layout_ranking.candidates import list_arrangements
from formrisk.report.sections.layout_ranking_sections import describe_layout, format_layout_key

CENTRE_MM, SIZE_MM = np.array([40.0, -15.0]), np.array([900.0, 600.0])


@pytest.mark.parametrize("aspect_ratio", [0.5, 1.5, 6])
def test_every_zone_count_has_distinct_candidates_whose_priors_sum_to_one(aspect_ratio):
    for zone_count in (2, 3, 7, 13, 23, 47):
        arrangements = list_arrangements(zone_count, aspect_ratio)
        footprints = np.array([arrangement.grid_footprints for arrangement in arrangements])
        assert footprints.shape[1:] == (zone_count, 4)
        assert len(np.unique(footprints, axis=0)) == len(footprints)
        assert sum(np.exp(arrangement.log_prior) for arrangement in arrangements) == pytest.approx(1)


@pytest.mark.parametrize("zone_count", [5, 16, 17])
def test_the_pasted_line_generates_the_scored_footprints(zone_count):
    for arrangement in list_arrangements(zone_count, 1.5)[::23]:
        footprints_mm = arrangement.build_footprints(CENTRE_MM, SIZE_MM)
        assert footprints_mm[:, 0::2].min(axis=0) == pytest.approx(CENTRE_MM - SIZE_MM / 2, abs=0.01)
        assert footprints_mm[:, 1::2].max(axis=0) == pytest.approx(CENTRE_MM + SIZE_MM / 2, abs=0.01)
        for first, second in combinations(footprints_mm, 2):
            assert (np.minimum(first, second)[1::2] <= np.maximum(first, second)[::2] + 0.01).any()
        keys = arrangement.build_layout_keys(CENTRE_MM, SIZE_MM)
        layout = HeaterLayout(**yaml.safe_load(format_layout_key(keys))["layout"])
        np.testing.assert_allclose(layout.build_footprints(), footprints_mm, atol=6.5)
        assert str(describe_layout(keys))


def test_a_grid_is_shared_only_by_layouts_that_number_it_equally():
    keys_by_grid = {}
    for arrangement in list_arrangements(17, 1.5):
        keys = {key: str(value) for key, value in arrangement.keys.items() if not key.startswith("strips")}
        keys["leading_count"] = len(arrangement.keys.get("strips_before", ()))
        assert keys_by_grid.setdefault(arrangement.grid_id, keys) == keys
    assert len(keys_by_grid) < len(list_arrangements(17, 1.5)) / 2


def test_a_zone_count_that_fits_no_plausible_grid_has_an_arrangement():
    assert {len(arrangement.grid_footprints) for arrangement in list_arrangements(179, 1.0)} == {179}
