"""The old_targets target."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from formrisk.api import Design, Evidence, Label, Labels, Output, OutputKind, Registration, Target, Unusable


class OldTargetsTarget(Target):
    """Where the scanned part is out of tolerance."""

    kind: ClassVar[OutputKind] = "binary"
    uses_scan: ClassVar[bool] = True
    example: ClassVar[Mapping[str, Any]] = {"tolerance_mm": 0.1}  # for `formrisk plugins check`

    tolerance_mm: float = Field(0.5, gt=0, description="The largest deviation that is accepted.")

    def build(self, design: Design, evidence: Evidence, registration: Registration | None) -> Labels:
        if registration is None:
            raise Unusable("it has no scan.")
        outside = registration.seen & (np.abs(registration.deviation_mm) > self.tolerance_mm)
        label = Label(Output("binary"), outside.astype(np.float32), mask=registration.seen)
        return Labels({"": label}, f"deviation beyond {self.tolerance_mm:g} mm", evidence.grade)
