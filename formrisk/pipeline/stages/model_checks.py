"""Smoke-tests the forward and backward pass of each model that no fit ran. It does not measure accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from formrisk.core import registry
from formrisk.core.arrays import section
from formrisk.core.channel_values import ChannelMask
from formrisk.core.errors import FitError
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.lazy import LazySequence
from formrisk.core.messages import Message, Text
from formrisk.core.plan import Experiment, Sampling
from formrisk.core.plugin_contracts import Model, Network
from formrisk.core.records import digest, record
from formrisk.core.samples import TensorLayout
from formrisk.core.settings import Training
from formrisk.execution.cache.store import Cache
from formrisk.execution.runner import JobRunner
from formrisk.execution.workers.worker_process import JobOutcome
from formrisk.pipeline.stages.fit_jobs import load_views, measure_forward_ms
from formrisk.pipeline.stages.fit_scheduling import PlannedFit, get_tensor_layout
from formrisk.pipeline.stages.sampling import InputKeys, build_inputs
from formrisk.pipeline.stages.study import Study
from formrisk.training.encoding import InputEncoder
from formrisk.training.fitting import FittedState, fit_model, predict_outputs

# By representation kind: the network that measures latency if no model of the manifest uses the input.
LATENCY_MODELS = {
    "graph": "meshgraphnet",
    "points": "pointnet",
    "raster2d": "unet2d",
    "raster3d": "unet3d",
    "patches": "uvnet",
}


@record
class ModelCheckResult:
    parameter_count: int
    forward_ms: tuple[float, ...]  # for each case


@record
class ModelCheckJob:
    """Trains a model for two steps on synthetic labels, then times a prediction for each case."""

    model: Model
    mask: ChannelMask
    layout: TensorLayout
    cases: tuple[InputKeys, ...]
    affinity: str

    def run(self, cache: Cache) -> ModelCheckResult:
        views = load_views(cache, self.cases, self.mask, self.layout)
        encoder = InputEncoder.fit(views, self.layout)
        examples = LazySequence(encoder, views)
        fitted = self._fit_synthetic_labels(examples[0], invert_labels=False)
        if isinstance(self.model, Network):
            _check_gradient_flow(fitted, self._fit_synthetic_labels(examples[0], invert_labels=True))
        for example in examples:
            predict_outputs(self.model, fitted, example)
        forward_ms = tuple(measure_forward_ms(self.model, fitted, example) for example in examples)
        return ModelCheckResult(fitted.parameter_count, forward_ms)

    def _fit_synthetic_labels(self, example: Example, invert_labels: bool) -> FittedState:
        node_count = self.cases[0].node_count
        values = ((np.arange(node_count) % 3 == 0) != invert_labels).astype(np.float32)
        labels = {"check": Label(Output("binary"), values, np.ones(node_count, bool))}
        losses = []
        if isinstance(self.model, Network):
            from formrisk.training.losses import BinaryCrossEntropyLoss  # imports JAX

            losses.append(BinaryCrossEntropyLoss())
        return fit_model(self.model, [example], [labels], Training(steps=2, batch=1), losses, 0)


def _check_gradient_flow(fitted: FittedState, inverted_fit: FittedState) -> None:
    """Raise if training on inverted labels gave the same body weights.

    Both fits have the same initial weights, so weight decay alone cannot make them differ.
    """
    body_weights = section(fitted.state, "params/body/")
    if body_weights and digest(body_weights) == digest(section(inverted_fit.state, "params/body/")):
        raise FitError(Message("pipeline.no_gradient"))


@record
class ModelCheck:
    experiment: Experiment
    error: Text
    parameter_count: int | None
    forward_ms: Mapping[str, float]  # by design


def check_models(
    study: Study,
    fits: Sequence[PlannedFit],
    sample_outcomes: Mapping[tuple[str, str], JobOutcome],
    runner: JobRunner,
) -> list[ModelCheck]:
    """Check each pair of model and sampling that no fit ran, on one case of each design."""
    fitted_experiments = [fit.experiment for fit in fits if fit.state != "skipped"]
    fitted_pairs = {(digest(experiment.model), experiment.sampling) for experiment in fitted_experiments}
    experiments_by_pair = {
        (digest(experiment.model), experiment.sampling): experiment
        for experiment in reversed(study.plan.experiments)
    }
    experiments = [
        experiment for pair, experiment in reversed(experiments_by_pair.items()) if pair not in fitted_pairs
    ]
    used_samplings = {experiment.sampling for experiment in study.plan.experiments}
    experiments += [
        _build_latency_experiment(sampling)
        for sampling in study.plan.samplings
        if sampling not in used_samplings
    ]

    cases = {design: members[0] for design, members in study.cases_by_design.items()}
    inputs = build_inputs(
        study,
        [(experiment, case) for experiment in experiments for case in cases.values()],
        sample_outcomes,
        runner,
    )
    checks = {}
    jobs = {}
    designs = {}
    for experiment in experiments:
        design_inputs = {design: inputs[experiment.name, case] for design, case in cases.items()}
        failure = next((reason for reason in design_inputs.values() if isinstance(reason, Text)), "")
        checks[experiment] = ModelCheck(experiment, failure, None, {})
        if input_keys := {
            design: keys for design, keys in design_inputs.items() if isinstance(keys, InputKeys)
        }:
            designs[experiment] = list(input_keys)
            jobs[experiment] = ModelCheckJob(
                experiment.model,
                experiment.mask,
                get_tensor_layout(experiment),
                tuple(input_keys.values()),
                experiment.name,
            )
    for experiment, outcome in runner.run_jobs("Checking models", jobs).items():
        if outcome.error:
            checks[experiment] = replace(checks[experiment], error=outcome.error)
        else:
            result = runner.cache[outcome.key]
            forward_ms = dict(zip(designs[experiment], result.forward_ms, strict=True))
            checks[experiment] = replace(
                checks[experiment], parameter_count=result.parameter_count, forward_ms=forward_ms
            )
    return list(checks.values())


def _build_latency_experiment(sampling: Sampling) -> Experiment:
    name = LATENCY_MODELS[sampling.representation.kind]
    model = registry.load_plugin("models", name)()
    assert isinstance(model, Model)
    return Experiment(
        f"{name} on {sampling.name}", name, model, sampling, "all", ChannelMask(), (), Training(), ()
    )
