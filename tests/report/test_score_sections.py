import pytest

from formrisk.report.sections.score_sections import find_best_row_indices, find_best_rows


def build_row(mean, unpredicted=0, **cells):
    comparison_key = {"split": "s", "target": "t", "variant": "t", "region": "", "metric": "ap"}
    return (
        comparison_key
        | {"higher_is_better": "true", "mean": str(mean), "unpredicted": str(unpredicted)}
        | cells
    )


@pytest.mark.parametrize(
    ("rows", "expected_indices"),
    [
        pytest.param([build_row(0.5), build_row(0.7), build_row(0.7)], [1, 2], id="ties"),
        pytest.param([build_row(x, higher_is_better="false") for x in (0.5, 0.7)], [0], id="lower is better"),
        pytest.param([build_row(0.5), build_row(0.9, 1)], [0], id="missing fit"),
        pytest.param([build_row(""), build_row(0.9, 1)], [], id="the only mean has a missing fit"),
        pytest.param([build_row(0.5, 2), build_row(0.7, 2)], [1], id="a fold that no model could fit"),
        pytest.param([build_row(""), build_row("")], [], id="undefined means"),
        pytest.param([build_row(0.5)], [], id="single row"),
    ],
)
def test_the_terminal_and_the_page_select_the_same_best_rows(rows, expected_indices):
    assert find_best_rows(rows) == [rows[index] for index in expected_indices]
    assert find_best_row_indices(rows) == expected_indices


@pytest.mark.parametrize("column", ["split", "target", "variant", "region", "metric"])
def test_rows_are_compared_only_within_one_comparison_key(column):
    rows = [build_row(0.1), build_row(0.2), *(build_row(x, **{column: "other"}) for x in (0.9, 0.8))]
    assert find_best_row_indices(rows) == [1, 2]
