"""UV-Net (arXiv 2006.10211), with a decoder for each sample."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from pydantic import Field, NonNegativeInt, PositiveInt

from formrisk.core.arrays import Arrays
from formrisk.core.examples import Tensors
from formrisk.core.samples import SampleKind, Samples
from formrisk.models.layers.basic_layers import dense, finish_mlp, lift, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner
from formrisk.models.layers.convolution import Convolution, neighbour_table
from formrisk.models.layers.indexing import group_max, group_mean, take
from formrisk.models.layers.message_passing import pass_messages


class UVNet(ConditionedNetwork):
    """Convolves each CAD face's grid, passes messages between faces, and decodes every sample."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("patches",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 64, "layers": 2, "convolutions": (64, 128, 256), "head": (512, 256)}
    }
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 1, "convolutions": (8,), "head": (8,)}

    width: PositiveInt = Field(48, description="Features for each face and for each link between faces.")
    layers: NonNegativeInt = Field(2, description="Rounds of message passing between faces.")
    convolutions: tuple[PositiveInt, ...] = Field(
        (16, 32), min_length=1, description="The width of each convolution on a face's grid."
    )
    head: tuple[PositiveInt, ...] = Field(
        (48, 48), min_length=1, description="The width of each layer of the decoder."
    )

    def prepare(self, samples: Samples) -> Arrays:
        assert samples.raster is not None
        return {"neighbours": neighbour_table(samples.raster.cells)}

    def module(self) -> nn.Module:
        return UVNetModule(self)


class UVNetModule(nn.Module):
    settings: UVNet

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        settings, width = self.settings, self.settings.width
        conditioner = Conditioner(settings, case.process)
        face_index, face_count = (case.cells[:, 0] + 1) * case.mask, len(case.occupied)

        x = conditioner.lift(case.features, settings.convolutions[0])
        for convolution_width in settings.convolutions:
            x = nn.leaky_relu(
                conditioner.film(norm(Convolution(convolution_width)(x, case.operators["neighbours"])))
            )

        faces = norm(lift(group_mean(x, face_index, face_count), width))
        faces = norm(
            pass_messages(faces, case, rounds=settings.layers, hidden_layers=1, film=conditioner.film)
        )
        face_mask = case.occupied.any(axis=(1, 2)).astype(jnp.int32)
        global_features = group_max(dense(faces, 2 * width), face_mask, 1)

        # The decoder's first layer is linear, so its face and global terms are computed once per face.
        decoder_width = settings.head[0]
        context = dense(faces, decoder_width, bias=False) + dense(global_features, decoder_width, bias=False)
        decoded = norm(
            take(context, face_index)
            + dense(x, decoder_width)
            + conditioner.lift(case.features, decoder_width)
        )
        return nn.relu(finish_mlp(conditioner.film(decoded), settings.head[1:]))
