"""The `scan_deviation` target: the distance of the formed part from its CAD."""

from typing import ClassVar

import numpy as np

from formrisk.core.errors import Unusable
from formrisk.core.evidence import Evidence, Registration
from formrisk.core.labels import Label, Labels, Output, OutputKind
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Target
from formrisk.core.surface import Design


class ScanDeviation(Target):
    """The scan's distance from the CAD along the normal, signed and as a magnitude, at scanned nodes."""

    kind: ClassVar[OutputKind] = "continuous"
    uses_scan: ClassVar[bool] = True

    def build(self, design: Design, evidence: Evidence, registration: Registration | None) -> Labels:
        if registration is None:
            raise Unusable(Message("targets.missing_scan"))
        deviation_mm, mask = registration.deviation_mm.astype(np.float32), registration.seen
        observed_mm = registration.get_observed_deviation_mm()
        return Labels(
            {
                "": Label(Output("continuous", "mm"), deviation_mm, mask, None, observed_mm),
                "magnitude": Label(Output("continuous", "mm", magnitude=True), np.abs(deviation_mm), mask),
            },
            source=Message("targets.source_scan_deviation"),
            grade=evidence.grade,
        )
