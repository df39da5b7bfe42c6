from typing import ClassVar

import numpy as np

from formrisk.api import Channel, ChannelSet, ChannelValues, Reading
from tests.conformance.faulty import expect_check_failure


class ValidPlugin(ChannelSet):
    def channels(self):
        return (Channel("height", "mm", "depth"),)

    def evaluate(self, design, inputs, at):
        return ChannelValues.of(
            self.channels(), self.transform_values(design.surface.positions(at)[:, 2:], design, inputs)
        )

    def transform_values(self, z, design, inputs):
        return z


@expect_check_failure("values", "conformance.invalid_array", name="ChannelValues.values", shape=(200, 1))
class WrongShape(ValidPlugin):
    def transform_values(self, z, design, inputs):
        return z.ravel()


@expect_check_failure("values", "conformance_data.no_valid_values")
class NeverValid(ValidPlugin):
    def transform_values(self, z, design, inputs):
        return z * np.nan


@expect_check_failure("node permutation", "conformance_data.channels_depend_on_query", channels=["height"])
class SubtractsQueryMean(ValidPlugin):
    def transform_values(self, z, design, inputs):
        return z - z.mean()


@expect_check_failure("masked values", "conformance_data.channels_depend_on_case", channels=["height"])
class ReadsInputs(ValidPlugin):
    def transform_values(self, z, design, inputs):
        return z * (inputs.process.get("vacuum", Reading(None)).value or 0)


@expect_check_failure("masked values", "conformance_data.missing_inputs_marked_valid", channels=["height"])
class ZeroForMissingInput(ReadsInputs):
    per_case: ClassVar = True


@expect_check_failure("determinism", "conformance.not_deterministic", calls=["evaluate()"])
class UnseededNoise(ValidPlugin):
    def transform_values(self, z, design, inputs):
        return z + np.random.default_rng().random(z.shape)


@expect_check_failure("save and load", "conformance.not_serializable", method="evaluate")
class BytesUnit(ValidPlugin):
    def channels(self):
        return (Channel("height", b"mm", "depth"),)


@expect_check_failure("arguments untouched", "conformance.arguments_modified", method="evaluate")
class ModifiesVertices(ValidPlugin):
    def transform_values(self, z, design, inputs):
        design.surface.vertices[:] -= 1
        return z
