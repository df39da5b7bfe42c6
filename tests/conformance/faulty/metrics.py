from typing import ClassVar

import numpy as np

from formrisk.api import Metric
from tests.conformance.faulty import expect_check_failure


class ValidPlugin(Metric):
    kinds: ClassVar = ("binary",)
    higher_is_better: ClassVar = False

    def score(self, nodes):
        return float(np.square(nodes.prediction - nodes.truth).mean())


@expect_check_failure("parameters", "plugins.invalid_kinds", choices=["binary", "continuous", "categorical"])
class KindsNotATuple(ValidPlugin):
    kinds: ClassVar = "binary"


@expect_check_failure("score", "conformance_evaluation.invalid_score", kind="binary")
class ReturnsArray(ValidPlugin):
    def score(self, nodes):
        return nodes.prediction - nodes.truth


@expect_check_failure("score", "conformance_evaluation.score_out_of_bounds", bounds=(0, 0.01))
class NarrowBounds(ValidPlugin):
    bounds: ClassVar = (0, 0.01)


@expect_check_failure("score", "conformance_evaluation.invalid_time_score")
class DoesNotReduceTimeAxis(ValidPlugin):
    kinds: ClassVar = ("continuous",)
    takes_times: ClassVar = True

    def score(self, nodes):
        return np.square(nodes.prediction - nodes.truth).mean(axis=0)


@expect_check_failure("order invariance", "conformance_evaluation.score_depends_on_order")
class BreaksTiesByIndex(ValidPlugin):
    def score(self, nodes):
        return -float(nodes.truth[np.argsort(-nodes.prediction, kind="stable")[:20]].mean())


@expect_check_failure("direction", "conformance_evaluation.wrong_direction", higher_is_better=True)
class WrongDirection(ValidPlugin):
    higher_is_better: ClassVar = True


@expect_check_failure("edge cases", "conformance_evaluation.non_finite_score")
class DividesByPositives(ValidPlugin):
    def score(self, nodes):
        return float(np.abs(nodes.prediction - nodes.truth).sum() / nodes.truth.sum())


@expect_check_failure("determinism", "conformance.not_deterministic", calls=["score()"])
class UnseededNoise(ValidPlugin):
    def score(self, nodes):
        return super().score(nodes) + 1e-6 * np.random.default_rng().random()


@expect_check_failure("arguments untouched", "conformance.arguments_modified", method="score")
class ClipsInPlace(ValidPlugin):
    def score(self, nodes):
        nodes.prediction.clip(0.2, 0.8, out=nodes.prediction)
        return super().score(nodes)
