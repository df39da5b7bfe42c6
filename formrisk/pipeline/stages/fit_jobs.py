"""The jobs that fit a model and apply stored weights. They receive no label of a held-out case."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from formrisk.core.arrays import Arrays
from formrisk.core.channel_values import ChannelMask
from formrisk.core.errors import Unusable
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.lazy import LazySequence
from formrisk.core.messages import Text
from formrisk.core.plugin_contracts import Loss, Model, Target
from formrisk.core.records import record
from formrisk.core.samples import Samples, TensorLayout
from formrisk.core.settings import Training
from formrisk.core.weights import Weights
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.jobs import Exclusion
from formrisk.pipeline.stages.design_loading import load_cached_design
from formrisk.pipeline.stages.sampling import InputKeys
from formrisk.pipeline.stages.target_building import index_labels_by_output
from formrisk.training.encoding import InputEncoder, MaskedView, build_masked_view
from formrisk.training.fitting import FittedState, fit_model, predict_outputs
from formrisk.training.trained_model import TrainedModel

_MEMORY_LIMIT_MB = 64  # separately for cache entries and for examples; the excess is reloaded on access


@record
class TrainingCase:
    input_keys: InputKeys
    design: CacheKey
    labels: Mapping[str, CacheKey]  # by target variant
    case_index: int  # within the fold; augmented copies of a case have the same index
    physics: tuple[CacheKey, ...] = ()  # for each residual


@record
class FitResult:
    weights: Weights
    outputs: Mapping[str, Output]
    untrained_reasons: Mapping[str, Text]
    parameter_count: int
    predictions: Sequence[Arrays]  # for each test case
    forward_ms: Sequence[float]  # for each test case, after compilation
    train_seconds: float
    curve: Sequence[tuple[int, float]]


@record
class FitJob:
    """Trains one experiment on one fold with one seed, and predicts the fold's test cases."""

    model: Model
    mask: ChannelMask
    layout: TensorLayout
    targets: Mapping[str, Target]
    training: Training
    losses: tuple[Loss, ...]
    seed: int
    train: tuple[TrainingCase, ...]
    test: tuple[InputKeys, ...]
    affinity: str
    has_mixed_footprints: bool = False  # in the study: `predict` can apply the fit to any of its datasets

    def run(self, cache: Cache) -> FitResult | Exclusion:
        start_time = time.perf_counter()
        views = load_views(cache, [case.input_keys for case in self.train], self.mask, self.layout)
        encoder = InputEncoder.fit(views, self.layout)
        test_views = load_views(cache, self.test, self.mask, self.layout)
        expects_unprojected_cases = self.has_mixed_footprints or not all(
            encoder(view).is_heat_projected for view in test_views
        )
        design_keys = dict.fromkeys(case.design for case in self.train)
        design_indices = {key: index for index, key in enumerate(design_keys)}

        def load_example(index: int) -> Example:
            case = self.train[index]
            physics = tuple(cache[key] for key in case.physics)
            return replace(
                encoder(views[index]),
                design=design_indices[case.design],
                case=case.case_index,
                physics=physics,
                expects_unprojected_cases=expects_unprojected_cases,
            )

        examples = LazySequence(load_example, range(len(views)), _MEMORY_LIMIT_MB)
        edges = None
        if self.training.smoothness:
            edges = LazySequence(
                lambda case: load_cached_design(cache.directory, case.design).grid.edges, self.train
            )
        try:
            fitted = fit_model(
                self.model,
                examples,
                self._load_labels(cache),
                self.training,
                self.losses,
                self.seed,
                edges,
                cache.open_checkpoint(),
            )
        except Unusable as error:
            return Exclusion(error.message)
        train_seconds = time.perf_counter() - start_time

        trained = TrainedModel(self.model, fitted, encoder)
        return FitResult(
            weights=trained.to_weights(),
            outputs=fitted.outputs,
            untrained_reasons=fitted.untrained_reasons,
            parameter_count=fitted.parameter_count,
            predictions=[trained.predict(view) for view in test_views],
            forward_ms=[measure_forward_ms(self.model, fitted, encoder(view)) for view in test_views],
            train_seconds=train_seconds,
            curve=fitted.curve,
        )

    def _load_labels(self, cache: Cache) -> list[dict[str, Label]]:
        """Align the labels over the training cases only, so a held-out class cannot change output shapes."""
        labels: list[dict[str, Label]] = [{} for _ in self.train]
        for name, target in self.targets.items():
            if labelled_indices := [index for index, case in enumerate(self.train) if name in case.labels]:
                aligned = target.align([cache[self.train[index].labels[name]] for index in labelled_indices])
                for index, case_labels in zip(labelled_indices, aligned, strict=True):
                    labels[index] |= index_labels_by_output(name, case_labels)
        return labels


@record
class ApplyWeightsJob:
    """Predicts `cases` with stored weights."""

    model: Model
    mask: ChannelMask
    layout: TensorLayout
    weights: CacheKey  # of `Weights`, or of the `FitResult` that holds them
    cases: tuple[InputKeys, ...]
    affinity: str = ""

    def run(self, cache: Cache) -> Sequence[Arrays]:
        stored = cache[self.weights]
        trained = TrainedModel.restore(
            self.model, stored.weights if isinstance(stored, FitResult) else stored
        )
        return [trained.predict(view) for view in load_views(cache, self.cases, self.mask, self.layout)]


def measure_forward_ms(model: Model, fitted: FittedState, example: Example) -> float:
    """Return the duration of one prediction. Predict once beforehand, to exclude the compilation time."""
    start_time = time.perf_counter()
    predict_outputs(model, fitted, example)
    return (time.perf_counter() - start_time) * 1000


def load_views(
    cache: Cache, cases: Sequence[InputKeys], mask: ChannelMask, layout: TensorLayout
) -> Sequence[MaskedView]:
    """Return a lazy sequence with a view of each case, so memory use does not grow with the case count."""
    keys = [
        key
        for case in cases
        for key in (case.samples, case.operators, *case.channels, case.process, case.forming)
        if key
    ]
    key_indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    entries = LazySequence(cache.__getitem__, list(key_indices), _MEMORY_LIMIT_MB)

    def load_entry(key: CacheKey) -> Any:
        return entries[key_indices[key]]

    def build_view(case: InputKeys) -> MaskedView:
        return build_masked_view(
            load_entry(case.samples).samples if case.samples else Samples.build_featureless(case.node_count),
            load_entry(case.operators) if case.operators else {},
            [load_entry(key) for key in case.channels],
            load_entry(case.process),
            mask,
            layout,
            load_entry(case.forming) if case.forming else None,
        )

    return LazySequence(build_view, cases)
