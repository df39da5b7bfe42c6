"""Implementations of `ToolEdit` that workers can import."""

from dataclasses import replace

import numpy as np

from formrisk.core.errors import FormriskError
from formrisk.core.records import record


@record
class UnreachableHalfEdit:
    def apply(self, design, tooling):
        return replace(tooling, is_reachable=tooling.is_reachable & (np.arange(len(design.grid)) % 2 == 1))


@record
class RejectedEdit:
    def apply(self, design, tooling):
        raise FormriskError("rejected edit")
