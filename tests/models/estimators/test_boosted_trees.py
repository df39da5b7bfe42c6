import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from formrisk.core.samples import Samples
from formrisk.models.estimators import trees
from formrisk.models.estimators.boosted_trees import BoostedTrees
from formrisk.models.estimators.sample_table import transfer_label_to_samples
from tests.training.synthetic_examples import build_label, build_path_example

SETTINGS = {"max_iter": 8, "l2_regularization": 1.0, "early_stopping": False}


def fit_predictor(examples, labels):
    model = BoostedTrees(rounds=8)
    state = model.fit(examples, [{"y": label} for label in labels], 0)
    return lambda example: model.predict(state, example, {"y": labels[0].output})["y"]


def build_feature_matrix(example):
    return np.hstack([example.features, np.tile(example.process, (len(example.features), 1))]).astype(float)


@pytest.mark.parametrize(
    ("kind", "rule", "output"),
    [
        ("binary", lambda x: x[:, 0] * x[:, 1] > 0.3, {}),
        ("continuous", lambda x: np.sin(x[:, 0]) + x[:, 3], {}),
        ("categorical", lambda x: np.digitize(x[:, 2], [-0.5, 0.5]), {"classes": ("a", "b", "c")}),
    ],
)
def test_predictions_match_scikit_learn(kind, rule, output, monkeypatch):
    monkeypatch.setattr(trees, "_MAX_BLOCK_TRAVERSALS", 500)
    *examples, held_out = (build_path_example(64, seed) for seed in range(4))
    labels = [build_label(kind, rule(build_feature_matrix(example)), **output) for example in examples]
    rows, truth = (
        np.vstack([build_feature_matrix(example) for example in examples]),
        np.concatenate([label.values for label in labels]),
    )
    if kind == "continuous":
        expected = (
            HistGradientBoostingRegressor(**SETTINGS).fit(rows, truth).predict(build_feature_matrix(held_out))
        )
    else:
        expected = (
            HistGradientBoostingClassifier(**SETTINGS)
            .fit(rows, truth)
            .predict_proba(build_feature_matrix(held_out))
        )
    actual = fit_predictor(examples, labels)(held_out)
    assert np.ptp(actual, axis=0).min() > 0.05
    np.testing.assert_allclose(actual, expected[:, 1] if kind == "binary" else expected, atol=1e-6)


@pytest.mark.parametrize("present_classes", [[2], [0, 2]])
def test_class_absent_from_training_has_zero_probability(present_classes):
    example = build_path_example(64)
    values = np.array(present_classes)[(example.features[:, 0] > 0) * (len(present_classes) - 1)]
    actual = fit_predictor([example], [build_label("categorical", values, classes=("a", "b", "c"))])(example)
    assert not actual[:, 1].any()
    assert (actual.argmax(axis=1) == values).mean() > 0.9


def test_sample_target_is_the_mean_of_labelled_nodes_only():
    mask = [True, True, True, False]
    mean, weight = transfer_label_to_samples(
        Samples.build_featureless(4), build_label("binary", [1, 0, 0, 1], mask)
    )
    np.testing.assert_allclose([mean[0, 0], weight[0]], [1 / 3, 1], rtol=1e-6)
    mean, weight = transfer_label_to_samples(
        Samples.build_featureless(4), build_label("binary", [1, 0, 0, 1], False)
    )
    assert not mean.any() and not weight.any()
