"""Small examples of each sample kind for the model checks, encoded by the same code as in a run."""

from dataclasses import replace
from functools import cache

from formrisk.channels.normal import Normal
from formrisk.channels.position import Position
from formrisk.conformance.assertions import copy_by_serialization
from formrisk.conformance.reference_parts import TRAY, build_permutation, load_test_part
from formrisk.core.channel_values import ChannelMask
from formrisk.core.examples import Example
from formrisk.core.inputs import Inputs, Reading
from formrisk.core.plugin_contracts import Model, Representation
from formrisk.core.samples import SampleKind, TensorLayout
from formrisk.representations.graph import Graph
from formrisk.representations.image import Image
from formrisk.representations.points import Points
from formrisk.representations.uv import UV
from formrisk.representations.voxel import Voxel
from formrisk.training.encoding import InputEncoder, build_masked_view

EXAMPLE_RUN_COUNT = 4
_REPRESENTATIONS: dict[SampleKind, Representation] = {
    "graph": Graph(size=150),
    "points": Points(size=150),
    "raster2d": Image(size=12),
    "raster3d": Voxel(size=12),
    "patches": UV(size=4),
}


@cache
def _build_unprepared_examples(kind: SampleKind) -> tuple[Example, ...]:
    design = load_test_part(TRAY)
    samples = _REPRESENTATIONS[kind].sample(design)
    channels = [
        channel_set.evaluate(design, Inputs(), samples.locations) for channel_set in (Position(), Normal())
    ]
    views = [
        build_masked_view(samples, {}, channels, process, ChannelMask(), TensorLayout())
        for process in (
            {"heat": Reading(300.0 + run_index), "vacuum": Reading(70.0 - run_index % 2)}
            for run_index in range(EXAMPLE_RUN_COUNT)
        )
    ]
    return tuple(map(InputEncoder.fit(views, TensorLayout()), views))


def prepare_example(model: Model, example: Example) -> Example:
    return replace(example, operators=model.prepare(example.samples))


def build_example(kind: SampleKind, run_index: int = 0) -> Example:
    """Return the example for one run of the tray, without the operators from `Model.prepare`."""
    return copy_by_serialization(_build_unprepared_examples(kind)[run_index])


def permute_example(example: Example, kind: SampleKind) -> Example:
    """Return `example` with its samples and links permuted.

    New sample i is old sample `build_permutation(len(samples))[i]`.
    """
    samples = example.samples
    order, edge_order = build_permutation(len(samples)), build_permutation(len(example.edge_features))
    samples = samples.permute_samples(kind, order, edge_order)
    return Example(samples, {}, example.features[order], example.edge_features[edge_order], example.process)


def drop_all_channels(example: Example) -> Example:
    """Return `example` as it would be under a mask that drops every channel."""
    return replace(
        example,
        features=example.features[:, :0],
        edge_features=example.edge_features[:, :0],
        process=example.process[:0],
    )
