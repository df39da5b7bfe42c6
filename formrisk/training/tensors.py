"""Pads examples into a few shape buckets, so that one compilation serves many designs and folds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from formrisk.core.arrays import Array
from formrisk.core.examples import Example, Tensors
from formrisk.core.lazy import LazySequence


def compute_bucket_size(count: int) -> int:
    """Round `count` up to four significant bits: exact up to 16, then at most 12.5% larger."""
    step = 1 << max(count.bit_length() - 4, 0)
    return -(-count // step) * step


def build_unpadded_tensors(example: Example) -> Tensors:
    """Convert `example` to NumPy tensors with no padding."""
    samples, sample_count = example.samples, len(example.samples)
    edges = samples.links.edges if samples.links else np.zeros((0, 2), int)
    receiver_order = np.argsort(edges[:, 1], kind="stable")
    occupied, cells = np.zeros(0, bool), np.zeros((sample_count, 0), int)
    if samples.raster:
        occupied, cells = np.zeros(samples.raster.shape, bool), samples.raster.cells
        occupied[tuple(cells.T)] = True
    return Tensors(
        features=np.asarray(example.features, np.float32),
        mask=np.ones(sample_count, bool),
        area=(samples.area / samples.area.sum()).astype(np.float32),
        process=np.asarray(example.process, np.float32),
        edges=edges[receiver_order].astype(np.int32),
        edge_features=example.edge_features[receiver_order].astype(np.float32),
        edge_mask=np.ones(len(edges), bool),
        occupied=occupied,
        cells=cells.astype(np.int32),
        operators=dict(example.operators),
    )


def pad_rows(array: Array, rows: int) -> Array:
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def pad_to_buckets(trees: Sequence[Any], sizes: Sequence[int]) -> Sequence[Any]:
    """Pad the first axis of every array, to common lengths among pytrees of a similar size.

    Pytrees share a bucket if their other axes match and `max(sizes) // size` has the same bit length. Each
    pytree is padded lazily, on access.
    """
    shapes = [
        jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), tree) for tree in trees
    ]
    buckets = defaultdict(list)
    max_size = max(sizes)
    for index, (tree, size) in enumerate(zip(shapes, sizes, strict=True)):
        other_axes = tuple(leaf.shape[1:] for leaf in jax.tree.leaves(tree))
        buckets[(max_size // size).bit_length(), other_axes].append(index)
    row_counts: dict[int, Any] = {}
    for member_indices in buckets.values():
        row_counts |= dict.fromkeys(
            member_indices,
            jax.tree.map(_compute_common_row_count, *(shapes[index] for index in member_indices)),
        )
    return LazySequence(
        lambda index: jax.tree.map(_pad_leaf, trees[index], row_counts[index]), range(len(trees))
    )


def _compute_common_row_count(*arrays: Array) -> int:
    return compute_bucket_size(max(len(array) for array in arrays)) if arrays[0].ndim else 0


def _pad_leaf(array: Array, row_count: int) -> Array:
    return pad_rows(array, row_count) if array.ndim else array


def build_bucketed_tensors(examples: Sequence[Example]) -> Sequence[Tensors]:
    unpadded = LazySequence(build_unpadded_tensors, examples)
    padded = pad_to_buckets(unpadded, [len(example.samples) for example in examples])
    return LazySequence(
        lambda index: padded[index]._replace(process=unpadded[index].process), range(len(examples))
    )
