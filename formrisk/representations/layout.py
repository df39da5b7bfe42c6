"""The `layout` parameter that the built-in representations share."""

from typing import ClassVar, Literal

from pydantic import Field

from formrisk.core.plugin_contracts import Representation
from formrisk.core.samples import TensorLayout

POSITION_AND_NORMAL = ("x", "y", "z", "normal_x", "normal_y", "normal_z")


class WithReferenceLayout(Representation):
    """A representation that also offers a fixed list of channels, for controlled comparisons."""

    reference_layout: ClassVar[TensorLayout]

    layout: Literal["full", "reference"] = Field(
        "full", description="full is every channel of the manifest; reference is a fixed, shorter list."
    )

    def tensor_layout(self) -> TensorLayout:
        return self.reference_layout if self.layout == "reference" else TensorLayout()
