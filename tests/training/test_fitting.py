from dataclasses import replace

import numpy as np
import pytest

from formrisk.core.errors import FitError, Unusable
from formrisk.core.settings import Training
from formrisk.models.estimators.constant import Constant
from formrisk.models.networks.mlp import MLP
from formrisk.training import loop
from formrisk.training.fitting import fit_model, predict_outputs
from tests.support.messages import expect_error
from tests.training.synthetic_examples import (
    LOSSES,
    SMALL_MLP,
    build_defect_labels,
    build_label,
    build_path_example,
)


def test_all_heads_train_together_and_magnitude_is_never_below_the_signed_value():
    example = build_path_example()
    x, y = example.features[:, 0], example.features[:, 1]
    labels = build_defect_labels(example) | {
        "defect.seed": build_label("binary", x == x.max()),
        "dev": build_label("continuous", 100 + 50 * y),
        "dev.magnitude": build_label("continuous", np.abs(100 + 50 * y), magnitude=True),
        "face": build_label("categorical", y > 0, classes=("a", "b")),
    }
    fitted = fit_model(
        SMALL_MLP, [example], [labels], Training(steps=400, batch=1, learning_rate=0.02), LOSSES, 0
    )
    predictions = predict_outputs(SMALL_MLP, fitted, example)
    assert ((predictions["defect"] > 0.5) == (x > 0)).all()
    assert predictions["defect.seed"].argmax() == x.argmax()
    assert (predictions["face"].argmax(axis=1) == (y > 0)).all()
    assert np.abs(predictions["dev"] - labels["dev"].values).mean() < 5
    rng = np.random.default_rng(0)
    randomised = replace(
        fitted,
        state={
            name: array * rng.normal(0, 5, array.shape) if name.startswith("params") else array
            for name, array in fitted.state.items()
        },
    )
    predictions = predict_outputs(SMALL_MLP, randomised, example)
    assert (predictions["dev.magnitude"] >= np.abs(predictions["dev"])).all()


def test_folds_and_seeds_share_one_compiled_step():
    examples = [build_path_example(count, seed=count) for count in (57, 58, 59, 60)]
    initial_cache_size = loop._add_gradient._cache_size()
    for seed in range(3):
        fold = examples[:seed] + examples[seed + 1 :]
        fit_model(
            MLP(width=16, layers=1),
            fold,
            list(map(build_defect_labels, fold)),
            Training(steps=2),
            LOSSES,
            seed,
        )
    assert loop._add_gradient._cache_size() == initial_cache_size + 1


def test_smoothness_prior_and_output_weights_reduce_roughness():
    example = build_path_example()
    edges = example.samples.links.edges

    def compute_roughness(**settings):
        training = Training(steps=100, batch=1, learning_rate=0.02, **settings)
        risk = predict_outputs(
            SMALL_MLP,
            fit_model(SMALL_MLP, [example], [build_defect_labels(example)], training, LOSSES, 0, [edges]),
            example,
        )
        return np.square(np.diff(risk["defect"][edges], axis=1)).mean()

    baseline = compute_roughness()
    assert compute_roughness(smoothness=10) < baseline / 10
    assert compute_roughness(output_weights={"defect": 0}) < baseline / 10


def test_diverging_loss_raises_fit_error():
    example = build_path_example()
    with expect_error("training.loss_diverged", FitError):
        fit_model(
            SMALL_MLP,
            [example],
            [build_defect_labels(example)],
            Training(steps=30, learning_rate=1e30),
            LOSSES,
            0,
        )


def test_rejects_fold_without_positive_labels():
    defect_free_labels = {"defect": build_label("binary", np.zeros(19))}
    with expect_error("training.no_positives", Unusable, output="defect"):
        fit_model(Constant(), [build_path_example()], [defect_free_labels], Training(), (), 0)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (np.nan, "training.non_finite_prediction"),
        (1.5, "training.prediction_not_probability"),
        ([0.5, 0.5], "training.invalid_prediction_shape"),
    ],
)
def test_rejects_invalid_predictions(values, code):
    example = build_path_example()
    fitted = fit_model(Constant(), [example], [build_defect_labels(example)], Training(), (), 0)
    with expect_error(code, FitError, output="defect"):
        predict_outputs(Constant(), replace(fitted, state={"defect": np.array(values)}), example)
