"""U-Nets on images and on surface voxels."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveInt

from formrisk.core.arrays import Arrays
from formrisk.core.examples import Tensors
from formrisk.core.samples import SampleKind, Samples
from formrisk.models.layers.basic_layers import dense, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner
from formrisk.models.layers.convolution import Convolution, neighbour_table
from formrisk.models.layers.indexing import group_max, index_table, take


class UNet(ConditionedNetwork):
    """The base class of the two- and three-dimensional U-Nets."""

    example: ClassVar[Mapping[str, Any]] = {"width": 8, "levels": 2}

    width: PositiveInt = Field(16, description="Features at the finest level. Each level doubles them.")
    levels: int = Field(3, ge=1, le=8, description="Resolutions. Each has cells twice as wide as the last.")
    convolutions: PositiveInt = Field(1, description="Convolutions for each level, in encoder and decoder.")

    def prepare(self, samples: Samples) -> Arrays:
        assert samples.raster is not None
        cells = samples.raster.cells
        block = np.array([1] + [2] * (cells.shape[1] - 1))
        operators = {"neighbours0": neighbour_table(cells)}
        for level in range(1, self.levels):
            corner = np.ravel_multi_index(tuple((cells % block).T), tuple(block))
            cells, parent = np.unique(cells // block, axis=0, return_inverse=True)
            operators[f"parent{level}"] = index_table(parent)
            operators[f"corner{level}"] = index_table(parent * block.prod() + corner)
            operators[f"neighbours{level}"] = neighbour_table(cells)
        return operators

    def module(self) -> nn.Module:
        return UNetModule(self)


class UNet2D(UNet):
    """A U-Net on each view of the part, with the same weights for all views."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("raster2d",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 64, "levels": 5, "convolutions": 2}
    }


class UNet3D(UNet):
    """A U-Net on the voxels that the surface passes through."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("raster3d",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 64, "levels": 4, "convolutions": 2}
    }


class UNetModule(nn.Module):
    settings: UNet

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        settings, operators = self.settings, case.operators
        conditioner = Conditioner(settings, case.process)
        corner_count = 2 ** (case.cells.shape[1] - 1)

        def apply_stage(x: Array, level: int) -> Array:
            for _ in range(settings.convolutions):
                x = Convolution(settings.width << level)(x, operators[f"neighbours{level}"])
                x = nn.relu(conditioner.film(norm(x)))
            return x

        lifted = conditioner.lift(case.features, settings.width)
        x, skips = apply_stage(lifted, 0), []
        for level in range(1, settings.levels):
            skips.append(x)
            x = apply_stage(
                group_max(x, operators[f"parent{level}"], len(operators[f"neighbours{level}"])), level
            )
        for level in reversed(range(1, settings.levels)):
            # A transposed convolution of stride two is one linear map for each corner of a coarse cell.
            width = settings.width << (level - 1)
            upsampled = take(dense(x, corner_count * width).reshape(-1, width), operators[f"corner{level}"])
            x = apply_stage(jnp.concatenate([skips.pop(), upsampled], axis=1), level - 1)
        return x
