"""The default model: a calibrated simulation combined with a learned model, or else that model alone."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveInt

from formrisk.core.arrays import Arrays, section
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.plugin_contracts import Bagged
from formrisk.core.samples import SAMPLE_KINDS, SampleKind
from formrisk.models.estimators.hybrid_model import HYBRID_PREFIX, HybridModel
from formrisk.models.estimators.learned_model import LearnedModel
from formrisk.models.estimators.sample_table import clip_magnitudes


class Default(Bagged):
    """The forming simulation, calibrated on the training runs and combined with small networks.

    A case without a simulation is predicted by the networks alone.
    """

    kinds: ClassVar[tuple[SampleKind, ...]] = SAMPLE_KINDS
    example: ClassVar[Mapping[str, Any]] = {"members": 2, "steps": 5}
    training_parameters: ClassVar[tuple[str, ...]] = ("steps",)
    takes_forming_response: ClassVar[bool] = True

    members: int = Field(6, ge=1, le=64, description="Number of networks. Each holds out some designs.")
    steps: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Optimiser steps. By default training.steps if set, else derived from the run count.",
    )
    width: PositiveInt | None = Field(
        None, description="Units per layer. By default, derived from the design count."
    )
    channel_noise: NonNegativeFloat | None = Field(
        None, description="Std of training noise on channels. By default, derived from the design count."
    )
    process_noise: NonNegativeFloat | None = Field(
        None, description="Std of training noise on process values. By default, from their count per run."
    )

    def fit(self, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], seed: int) -> Arrays:
        learned = self._build_learned_model()
        state = learned.fit(examples, labels, seed)
        hybrid_state = HybridModel(learned).fit(examples, labels, state, seed)
        return state | {HYBRID_PREFIX + name: array for name, array in hybrid_state.items()}

    def predict(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> Arrays:
        values = self._build_learned_model().predict(state, example, outputs)
        return clip_magnitudes(self._add_simulation(state, example, outputs, values), outputs)

    def out_of_bag(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> Arrays:
        """Only the networks are out of bag. The simulation's few parameters are fitted on all designs."""
        values = self._build_learned_model().predict_out_of_bag(state, example, outputs)
        return self._add_simulation(state, example, outputs, values)

    def _add_simulation(
        self, state: Arrays, example: Example, outputs: Mapping[str, Output], learned_values: Arrays
    ) -> Arrays:
        hybrid = HybridModel(self._build_learned_model())
        return hybrid.combine_predictions(section(state, HYBRID_PREFIX), example, outputs, learned_values)

    def _build_learned_model(self) -> LearnedModel:
        return LearnedModel(self.members, self.model_dump(exclude={"members"}, exclude_none=True))
