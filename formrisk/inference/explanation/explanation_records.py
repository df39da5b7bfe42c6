"""The records that explain a prediction. They hold codes and numbers; `explanation_text` renders them."""

from dataclasses import dataclass
from typing import Literal

from formrisk.core.messages import Text
from formrisk.core.records import value_record
from formrisk.inference.diagnostics.local_shape import LocalShape

LEARNED_CAUSE = "learned"  # no simulated mechanism accounts for the risk
LIMIT_INTERVAL = 0.9  # the posterior probability between `limit_low` and `limit_high`
MIN_HOTSPOT_GAIN = 0.05  # of a hotspot's expected defect area; a smaller one is no reduction
# The unit of each mechanism's quantity: wall thickness, gap, sheet temperature and excess width.
MECHANISM_UNITS = {"thinning": "mm", "bridging": "mm", "overheating": "°C", "webbing": ""}

RemedyKind = Literal[
    "zone",
    "zone_group",
    "zone_contrast",
    "usual_zones",
    "heating_time",
    "sheet_temperature",
    "pressure",
    "sheet_thickness",
    "radius",
    "combination",
]


@value_record
class MechanismState:
    """One simulated mechanism at a hotspot. Thinning is defective below its limit, and the others above."""

    name: str  # a key of `MECHANISM_UNITS`
    value: float  # the posterior mean of its quantity
    limit: float  # the posterior median; a gap limit of 0 means that late contact with the mould is a defect
    limit_low: float
    limit_high: float
    probability: float  # of a defect of the hotspot's type from this mechanism, by the simulation alone

    @property
    def unit(self) -> str:
        return MECHANISM_UNITS[self.name]

    def exceeds(self, limit: float) -> bool:
        """Return whether `value` is on the defective side of `limit`."""
        return self.value < limit if self.name == "thinning" else self.value > limit

    @property
    def is_near_limit(self) -> bool:
        """Whether `value` is inside or past the interval of the limit."""
        return self.exceeds(self.limit_low) or self.exceeds(self.limit_high)


@dataclass(frozen=True)
class ZoneShare:
    """A heater zone over the material that ends at a hotspot."""

    layer: str
    channel: str
    setting: float  # as simulated, so an estimate if the reading is blank
    unit: str
    view_fraction: float  # of the material's view of this layer's zones


@dataclass(frozen=True)
class HotspotExplanation:
    """Without a calibrated simulation, only `rank`, `node` and `shape` are set."""

    rank: int  # of the `Hotspot`
    node: int  # the grid node of `mechanisms` and `zones`: the peak, or one of its neighbours
    shape: LocalShape  # at the peak
    cause: str = ""  # a mechanism's name, or `LEARNED_CAUSE`
    mechanisms: tuple[MechanismState, ...] = ()  # most probable first; none where the sheet does not reach
    zones: tuple[ZoneShare, ...] = ()  # by layer, then by descending `view_fraction`

    @property
    def mechanism(self) -> MechanismState | None:
        """The state of the mechanism that is the `cause`."""
        return next((state for state in self.mechanisms if state.name == self.cause), None)


@value_record
class SettingChange:
    """A change to one setting, in the unit of the user's process sheet."""

    channel: str  # a process channel, or the manifest key of a constant condition
    before: float
    after: float
    unit: str
    tested_range: tuple[float, float] | None  # over the training runs; None if no run has a value

    @property
    def is_tested(self) -> bool:
        return self.tested_range is not None and self.tested_range[0] <= self.after <= self.tested_range[1]


@dataclass(frozen=True)
class RadiusChange:
    """A larger concave radius on the tool, at one hotspot."""

    hotspot: int  # its rank
    before_mm: float
    after_mm: float


@dataclass(frozen=True)
class HotspotEffect:
    """The effect of a remedy on one hotspot. The values are None if it has no mechanism."""

    hotspot: int  # its rank
    area_before_mm2: float  # the expected defect area on the hotspot and its adjacent nodes
    area_after_mm2: float
    mechanism: str = ""
    value_before: float | None = None  # of the mechanism's quantity
    value_after: float | None = None

    @property
    def is_reduced(self) -> bool:
        return self.area_after_mm2 < (1 - MIN_HOTSPOT_GAIN) * self.area_before_mm2


@dataclass(frozen=True)
class Remedy:
    """A change that was simulated again. "Before" is a simulation of the unchanged recipe."""

    rank: int
    kind: RemedyKind
    changes: tuple[SettingChange, ...]
    radius: RadiusChange | None
    part_area_before_mm2: float  # the expected defect area of the whole part
    part_area_after_mm2: float
    effects: tuple[HotspotEffect, ...]  # on each searched hotspot, whether or not it improves

    @property
    def is_tested(self) -> bool:
        """Whether every new setting is inside the range of the training runs. A changed tool never is."""
        return self.radius is None and all(change.is_tested for change in self.changes)


@dataclass(frozen=True)
class RemedySearch:
    remedies: tuple[Remedy, ...] = ()  # by ascending `part_area_after_mm2`
    hotspots: tuple[int, ...] = ()  # the ranks of the searched hotspots
    trial_count: int = 0  # of the changes that were simulated
    failure_count: int = 0  # of the changes that could not be simulated
    # The part's expected defect area in the simulation of the unchanged recipe, over that of the prediction.
    baseline_ratio: float = 1.0
    skip_reason: Text = ""  # why there was no search

    def find_best_remedy(self, hotspot: int) -> Remedy | None:
        """Return the first remedy that reduces the hotspot with the rank `hotspot`."""
        remedies = (
            remedy
            for remedy in self.remedies
            if any(effect.hotspot == hotspot and effect.is_reduced for effect in remedy.effects)
        )
        return next(remedies, None)


@dataclass(frozen=True)
class Explanation:
    hotspots: tuple[HotspotExplanation, ...]  # one for each hotspot of the prediction, in the same order
    search: RemedySearch
