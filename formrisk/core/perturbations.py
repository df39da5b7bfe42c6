"""Robustness tests: perturbations of held-out inputs, which are evaluated with a fold's trained weights."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Literal, TypeVar

from pydantic import Field, ValidationError, field_validator

from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Representation
from formrisk.core.records import value_record
from formrisk.core.settings import Settings
from formrisk.core.validation_errors import get_validation_reason

MAX_REMESH_FACTOR = 8

R = TypeVar("R", bound=Representation)


@value_record
class Perturbation:
    kind: Literal["relabel", "remesh", "rotate"]
    amount: float | None = None  # a multiple of the trained size, or degrees

    @property
    def name(self) -> str:
        """An identifier that is valid in a file name, such as `remesh_0.5`."""
        return self.kind if self.amount is None else f"{self.kind}_{self.amount!r}".removesuffix(".0")


class Robustness(Settings):
    """Evaluates trained models on perturbed inputs of their held-out cases, without retraining."""

    relabel: bool = Field(False, description="Permute the order of the samples and links.")
    remesh: tuple[float, ...] = Field(
        (),
        max_length=8,
        description="Resample the same CAD at these multiples of the trained size, such as 0.5.",
    )
    rotate: tuple[float, ...] = Field(
        (), max_length=16, description="Rotate the part and machine about the draw axis by these degrees."
    )

    @field_validator("remesh")
    @classmethod
    def _check_remesh_factors(cls, factors: tuple[float, ...]) -> tuple[float, ...]:
        if not all(0 < factor <= MAX_REMESH_FACTOR for factor in factors):
            raise ValueError(Message("settings.invalid_remesh_factor", limit=MAX_REMESH_FACTOR))
        return factors

    def get_perturbations(self) -> list[Perturbation]:
        return [
            *([Perturbation("relabel")] if self.relabel else []),
            *(Perturbation("remesh", float(factor)) for factor in dict.fromkeys(self.remesh)),
            *(Perturbation("rotate", float(degrees)) for degrees in dict.fromkeys(self.rotate)),
        ]

    def find_invalid_sizes(self, representations: Mapping[str, Representation]) -> Iterator[Message]:
        for (name, representation), factor in product(representations.items(), self.remesh):
            try:
                resize_representation(representation, factor)
            except ValidationError as error:
                yield Message(
                    "settings.invalid_remesh_size",
                    factor=factor,
                    sampling=name,
                    size=round(representation.size * factor),
                    reason=get_validation_reason(error.errors()[0]),
                )


def resize_representation(representation: R, factor: float) -> R:
    """Return a copy with `size` multiplied by `factor`. Raises `ValidationError` if that size is invalid."""
    parameters = representation.model_dump(by_alias=True, exclude_unset=True)
    return type(representation).model_validate(parameters | {"size": round(representation.size * factor)})
