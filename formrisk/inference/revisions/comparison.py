"""The result of comparing two predictions. `before` is the reference, and `after` is the alternative."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, get_args

from formrisk.core.inputs import Reading
from formrisk.inference.diagnostics.local_shape import LocalShape

Status = Literal["new", "worse", "better", "gone", "unchanged"]
STATUSES: tuple[Status, ...] = get_args(Status)
Point = tuple[float, float, float]


@dataclass(frozen=True)
class HotspotState:
    """One prediction's values in the region of a hotspot, whether or not it lists a hotspot there."""

    ranks: tuple[int, ...]  # of its hotspots in the region; several if they split or merge
    xyz_mm: Point  # of the peak, in its CAD frame
    peak: float
    kind: str  # the most probable defect type or class, at the peak
    area_mm2: float  # where the severity is at least `HotspotChange.threshold`
    integral: float  # of the severity above the background, over the region; for a risk, an area in mm2
    shape: LocalShape  # both states are measured at corresponding points


@dataclass(frozen=True)
class NearestChange:
    """The changed area of the surface that is nearest to a hotspot."""

    distance_mm: float
    xyz_mm: Point  # of its point that is nearest to the hotspot, in the CAD frame of `after`
    displacement_mm: float  # the largest in the area


@dataclass(frozen=True)
class HotspotChange:
    status: Status
    before: HotspotState | None  # None if that design has no corresponding surface
    after: HotspotState | None
    threshold: float  # the severity at which both areas are measured
    displacement_mm: float  # the largest distance between the two surfaces at the hotspot; 0 if they coincide
    nearest_change: NearestChange | None  # None if the surface changed at the hotspot, or nowhere


@dataclass(frozen=True)
class RecipeChange:
    channel: str
    before: Reading
    after: Reading


@dataclass(frozen=True)
class Comparison:
    before: str  # the names of the scenarios
    after: str
    hotspots: tuple[HotspotChange, ...]  # in the order of `STATUSES`, then by descending severity
    recipe_changes: tuple[RecipeChange, ...]  # of the channels in use; the largest relative change first
    changed_fraction: float  # of the surface of both designs, that is not on the other design
    max_displacement_mm: float  # 0 if the surfaces coincide
    matched_fraction: float  # of the surface of both designs, that has a counterpart on the other design
    skin_offset_mm: float  # from the front skin of `before` to that of `after`, if they model other skins

    @property
    def status_counts(self) -> dict[Status, int]:
        counts = Counter(change.status for change in self.hotspots)
        return {status: counts[status] for status in STATUSES}
