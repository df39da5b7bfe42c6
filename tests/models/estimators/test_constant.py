import pytest

from formrisk.core.settings import Training
from formrisk.models.estimators.constant import Constant
from formrisk.training.fitting import fit_model, predict_outputs
from tests.training.synthetic_examples import (
    build_label,
    build_path_example,
)


def test_constant_model_weights_cases_equally():
    examples = [build_path_example(4), build_path_example(8)]
    labels = [
        {
            "d": build_label("binary", [1, 1, 0, 1], [True, True, True, False]),
            "t": build_label("continuous", [1, 2, 2, 99]),
        },
        {"d": build_label("binary", [0] * 8), "t": build_label("continuous", [2, 2, 3, 3, 3, 3, 3, 3])},
    ]
    predictions = predict_outputs(
        Constant(), fit_model(Constant(), examples, labels, Training(), (), 0), examples[0]
    )
    assert predictions["d"] == pytest.approx([1 / 3] * 4)
    assert predictions["t"].tolist() == [2] * 4
