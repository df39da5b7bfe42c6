from itertools import count
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from pydantic import PrivateAttr

from formrisk.api import Estimator, Network
from formrisk.core.messages import Message, add_prefix
from formrisk.core.samples import SAMPLE_KINDS
from tests.conformance.faulty import expect_check_failure

CALL_COUNTER = count(1)


class ValidPlugin(Network):
    kinds: ClassVar = ("points",)

    def module(self):
        return Body(self)

    def transform_features(self, x, case, module):
        return x


class Body(nn.Module):
    settings: Any

    @nn.compact
    def __call__(self, case):
        x = case.features @ self.param("kernel", nn.initializers.ones, (case.features.shape[1], 3))
        return self.settings.transform_features(x, case, self)


@expect_check_failure("output", "conformance.invalid_array", shape=(150, Message("conformance.any_length")))
class PoolsSamples(ValidPlugin):
    def transform_features(self, x, case, module):
        return x.sum(axis=0)


@expect_check_failure("output", "conformance_models.features_ignored")
class IgnoresFeatures(ValidPlugin):
    def transform_features(self, x, case, module):
        return 0 * x + case.area[:, None]


@expect_check_failure(
    "output", "conformance_models.unsupported_variables", collections=["batch_stats", "params"]
)
class UsesBatchNorm(ValidPlugin):
    def transform_features(self, x, case, module):
        return nn.BatchNorm(use_running_average=True)(x)


@expect_check_failure("parameters", "plugins.invalid_kinds", choices=SAMPLE_KINDS)
class UnknownKind(ValidPlugin):
    kinds: ClassVar = ("mesh",)


@expect_check_failure("node permutation", "conformance_models.output_depends_on_order")
class CumulativeSum(ValidPlugin):
    def transform_features(self, x, case, module):
        return jnp.cumsum(x, axis=0)


@expect_check_failure("padding", "conformance_models.output_depends_on_padding")
class AveragesAllRows(ValidPlugin):
    def transform_features(self, x, case, module):
        return x + jnp.abs(x).mean(axis=0, keepdims=True)


@expect_check_failure("masked values", "conformance_models.output_depends_on_masked_rows")
class SumsAllRows(ValidPlugin):
    def transform_features(self, x, case, module):
        return x + jnp.abs(x).sum(axis=0, keepdims=True) / case.mask.sum()


@expect_check_failure("finite gradients", "conformance_models.non_finite_gradient", weights=["kernel"])
class NormAtZero(ValidPlugin):
    def transform_features(self, x, case, module):
        return x + jnp.linalg.norm(x, axis=1, keepdims=True)


@expect_check_failure("any size", "conformance_models.weights_depend_on_size")
class WeightForEachSample(ValidPlugin):
    def transform_features(self, x, case, module):
        return x * module.param("gain", nn.initializers.ones, x.shape)


@expect_check_failure("any size", "conformance_models.fails_without_channels")
class RequiresChannel(ValidPlugin):
    def transform_features(self, x, case, module):
        return x + case.features[:, 0, None]


@expect_check_failure("determinism", "conformance.not_deterministic")
class RandomFeatures(ValidPlugin):
    def transform_features(self, x, case, module):
        return x * np.random.default_rng().normal(size=(1, 3))


@expect_check_failure("save and load", "conformance_models.network_changes_on_reload")
class DependsOnInstanceId(ValidPlugin):
    def transform_features(self, x, case, module):
        return x * GAIN_BY_INSTANCE_ID.setdefault(id(self), 1.0 + next(CALL_COUNTER))


GAIN_BY_INSTANCE_ID = {}


@expect_check_failure("prepare", "conformance.not_deterministic", calls=["prepare()"])
class RandomOperators(ValidPlugin):
    def prepare(self, samples):
        return {"order": np.random.default_rng().permutation(len(samples))}


@expect_check_failure(
    "presets",
    "conformance_models.invalid_preset",
    preset="large",
    reason=add_prefix("widht", "Extra inputs are not permitted"),
)
class MisspeltPreset(ValidPlugin):
    presets: ClassVar = {"large": {"widht": 64}}


class ValidEstimator(Estimator):
    kinds: ClassVar = ("points",)

    def fit(self, examples, labels, seed):
        return {
            "level": np.mean(np.concatenate([self.select_label_values(case["defect"]) for case in labels]))
        }

    def select_label_values(self, label):
        return label.values[label.mask]

    def predict_risk(self, state, example):
        return np.full(len(example.samples.readout.index), state["level"])

    def predict(self, state, example, outputs):
        risk = self.predict_risk(state, example)
        return dict.fromkeys(outputs, risk) | {"class": np.column_stack([risk, 1 - risk, 0 * risk])}


@expect_check_failure("output", "training.invalid_prediction_shape", output="class")
class PredictsPerSample(ValidEstimator):
    def predict_risk(self, state, example):
        return np.full(len(example.samples), state["level"])


@expect_check_failure("output", "conformance_models.unnormalized_probabilities")
class UnnormalisedProbabilities(ValidEstimator):
    def predict(self, state, example, outputs):
        predictions = super().predict(state, example, outputs)
        return predictions | {"class": predictions["class"] / 2}


@expect_check_failure("node permutation", "conformance_models.prediction_depends_on_order")
class IgnoresReadout(ValidEstimator):
    def predict_risk(self, state, example):
        return np.resize(example.samples.xyz[:, 2] < -30, len(example.samples.readout.index)).astype(float)


@expect_check_failure("masked values", "conformance_models.fit_uses_masked_labels")
class FitsMaskedLabels(ValidEstimator):
    def select_label_values(self, label):
        return label.values


@expect_check_failure("any size", "conformance.exception_at", error_type="IndexError")
class RequiresProcessValue(ValidEstimator):
    def predict_risk(self, state, example):
        return super().predict_risk(state, example) * (example.process[0] < 9)


@expect_check_failure("determinism", "conformance.not_deterministic", calls=["fit()", "predict()"])
class UnseededFit(ValidEstimator):
    def select_label_values(self, label):
        return super().select_label_values(label) * np.random.default_rng().random()


@expect_check_failure("save and load", "conformance_models.estimator_changes_on_reload")
class StoresStateOnInstance(ValidEstimator):
    _fitted_state: dict = PrivateAttr(default_factory=lambda: {"level": 0.5})

    def fit(self, examples, labels, seed):
        self._fitted_state.update(super().fit(examples, labels, seed))
        return {}

    def predict_risk(self, state, example):
        return super().predict_risk(self._fitted_state, example)


@expect_check_failure("arguments untouched", "conformance.arguments_modified", method="fit")
class ScalesInPlace(ValidEstimator):
    def fit(self, examples, labels, seed):
        examples[0].features[:] *= 2
        return super().fit(examples, labels, seed)
