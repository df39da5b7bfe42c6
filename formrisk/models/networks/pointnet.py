"""PointNet++ for segmentation (Qi et al. 2017)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.spatial import KDTree

from formrisk.core.arrays import Arrays, Floats, Ints
from formrisk.core.examples import Tensors
from formrisk.core.samples import SampleKind, Samples
from formrisk.models.layers.basic_layers import dense, finish_mlp, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner
from formrisk.models.layers.indexing import geometric_order, group_max, index_table, take

_LEVEL_COUNT = 2  # ball query levels; a global pooling level follows them


class PointNet(ConditionedNetwork):
    """Pools points in balls of two sizes and over the whole part, then interpolates back to every point."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("points", "graph")
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 64, "centres": 512, "neighbours": 64, "radius": 0.2}
    }
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "centres": 18, "neighbours": 4, "radius": 0.2}

    width: PositiveInt = Field(16, description="Features in the first layer. The others are multiples of it.")
    centres: PositiveInt = Field(256, description="Balls in the first level. The second has a quarter.")
    neighbours: PositiveInt = Field(16, description="Maximum number of points in a ball.")
    radius: PositiveFloat = Field(
        0.15, description="First-level ball radius, as a fraction of the part's radius. Doubles per level."
    )

    def prepare(self, samples: Samples) -> Arrays:
        order = geometric_order(samples.xyz)
        centred = samples.xyz - (samples.xyz.min(axis=0) + samples.xyz.max(axis=0)) / 2
        xyz = centred / (np.linalg.norm(centred, axis=1).max() or 1)
        # A ball query keeps only its first points. A fixed shuffle distributes them over the whole ball.
        order = order[np.random.default_rng(0).permutation(len(order))]
        operators: dict[str, Floats | Ints] = {}
        for level in range(_LEVEL_COUNT):
            radius, count = self.radius * 2**level, max(self.centres // 4**level, 1)
            centres = xyz[order[sample_farthest_points(xyz[order], count)]]
            members = _query_balls(xyz[order], centres, radius, self.neighbours)
            members = np.where(members < 0, -1, order[members])
            distances, nearest = KDTree(centres).query(xyz, k=[1, 2, 3])
            inverse_distances = 1 / (distances + 1e-8)  # A missing neighbour has infinite distance.
            operators |= {
                f"members{level}": index_table(members),
                f"offsets{level}": ((xyz[members] - centres[:, None]) / radius).astype(np.float32),
                f"nearest{level}": index_table(np.where(inverse_distances > 0, nearest, -1)),
                f"blend{level}": (inverse_distances / inverse_distances.sum(axis=1, keepdims=True)).astype(
                    np.float32
                ),
            }
            xyz, order = centres, np.arange(len(centres))
        return operators

    def module(self) -> nn.Module:
        return PointNetModule(self)


def sample_farthest_points(xyz: Floats, count: int) -> Ints:
    """Return up to `count` distinct point indices by farthest point sampling, from the outermost point."""
    selected = [int(np.argmax((xyz**2).sum(axis=1)))]
    squared_distances = np.full(len(xyz), np.inf)
    while len(selected) < count:
        squared_distances = np.minimum(squared_distances, ((xyz - xyz[selected[-1]]) ** 2).sum(axis=1))
        if not squared_distances.any():
            break
        selected.append(int(np.argmax(squared_distances)))
    return np.array(selected)


def _query_balls(xyz: Floats, centres: Floats, radius: float, max_count: int) -> Ints:
    """Return the first `max_count` point indices within `radius` of each centre, padded with -1."""
    members = np.full((len(centres), max_count), -1)
    tree = KDTree(xyz)
    for row, centre in zip(members, centres, strict=True):
        inside = tree.query_ball_point(centre, radius, return_sorted=True)[:max_count]
        row[: len(inside)] = inside
    return members


class PointNetModule(nn.Module):
    settings: PointNet

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        width, operators = self.settings.width, case.operators
        conditioner = Conditioner(self.settings, case.process)

        def normalize_and_activate(x: Array) -> Array:
            return nn.relu(conditioner.film(norm(x)))

        def interpolate_features(coarse: Array, level: int, skip: Array, widths: Sequence[int]) -> Array:
            # The first layer is linear, so it can run before the interpolation, on fewer rows.
            neighbour_features = take(dense(coarse, widths[0], bias=False), operators[f"nearest{level}"])
            blended = (neighbour_features * operators[f"blend{level}"][..., None]).sum(axis=1)
            return normalize_and_activate(finish_mlp(blended + dense(skip, widths[0]), widths[1:]))

        levels = [conditioner.lift(case.features, 2 * width)]
        for level in range(_LEVEL_COUNT):
            members, level_width = operators[f"members{level}"], width << level
            x = take(dense(levels[-1], level_width), members.ravel())
            x = x + dense(operators[f"offsets{level}"].reshape(-1, 3), level_width, bias=False)
            ball_index = jnp.where(members > 0, jnp.arange(1, len(members) + 1)[:, None], 0)
            levels.append(
                normalize_and_activate(
                    group_max(finish_mlp(x, [level_width, 2 * level_width]), ball_index.ravel(), len(members))
                )
            )

        points, fine, coarse = levels
        centre_mask = jnp.sign(operators[f"members{_LEVEL_COUNT - 1}"][:, 0])
        global_features = normalize_and_activate(
            group_max(finish_mlp(dense(coarse, 4 * width), [8 * width, 16 * width]), centre_mask, 1)
        )
        x = normalize_and_activate(
            finish_mlp(dense(global_features, 4 * width, bias=False) + dense(coarse, 4 * width), [4 * width])
        )
        x = interpolate_features(x, 1, fine, [4 * width, 2 * width])
        return interpolate_features(x, 0, points, [2 * width] * 3)
