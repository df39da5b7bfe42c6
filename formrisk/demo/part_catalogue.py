"""The simulated plant's designs: a flat flange at z = 0, with pockets and bosses. Lengths are in mm."""

from dataclasses import dataclass, replace

import numpy as np

from formrisk.core.records import seed_from

Outline = tuple[tuple[float, float], ...]  # the corners of a convex polygon, anticlockwise from above


@dataclass(frozen=True)
class MouldFeature:
    """A pocket if `to_z_mm` is below `from_z_mm`, otherwise a boss. Its walls taper by `draft_deg`."""

    outline: Outline  # at from_z_mm
    from_z_mm: float
    to_z_mm: float
    corner_mm: float  # the radius between two walls
    fillet_mm: float  # the radius at the top and the bottom of a wall
    draft_deg: float = 12


@dataclass(frozen=True)
class DemoPart:
    family: str
    revision: str
    flange: Outline
    features: tuple[MouldFeature, ...]

    @property
    def name(self) -> str:
        return f"{self.family}_{self.revision}"


def _build_rectangle(x_min: float, x_max: float, y_min: float, y_max: float) -> Outline:
    return ((x_min, y_min), (x_max, y_min), (x_max, y_max), (x_min, y_max))


def _build_tray(
    revision: str, divider_x: float, deep_z: float, shallow_z: float, fillet_mm: float
) -> DemoPart:
    """Return a tray with two compartments of different depth."""
    deep_outline = ((-200, -125), (divider_x - 20, -125), (divider_x - 20, 125), (-130, 125), (-200, 50))
    shallow_outline = _build_rectangle(divider_x + 20, 200, -125, 30)
    flange = ((-235, -160), (235, -160), (235, 70), (110, 160), (-235, 160))
    features = (
        MouldFeature(deep_outline, 0, deep_z, 36, fillet_mm),
        MouldFeature(shallow_outline, 0, shallow_z, 30, fillet_mm),
    )
    return DemoPart("tray", revision, flange, features)


def _build_basin(revision: str, floor_z: float, sump_x: float, sump_mm: float, fillet_mm: float) -> DemoPart:
    """Return a basin: one wide pocket with an off-centre sump."""
    pocket_outline = ((-195, -70), (195, -135), (195, 130), (-110, 130), (-195, 60))
    sump_outline = _build_rectangle(sump_x - 65, sump_x + 65, -50, 75)
    flange = ((-230, -100), (230, -175), (230, 165), (-125, 165), (-230, 80))
    features = (
        MouldFeature(pocket_outline, 0, floor_z, 40, fillet_mm),
        MouldFeature(sump_outline, floor_z, floor_z - sump_mm, 30, 9),
    )
    return DemoPart("basin", revision, flange, features)


def _build_housing(
    revision: str, floor_z: float, boss_x: float, boss_mm: float, fillet_mm: float
) -> DemoPart:
    """Return a housing: a pocket that contains a boss, with a narrow channel on two sides."""
    pocket_outline = ((-200, -130), (120, -130), (200, -40), (200, 130), (-200, 130))
    boss_outline = _build_rectangle(boss_x - 60, boss_x + 60, -25, 75)
    flange = ((-235, -165), (140, -165), (235, -55), (235, 165), (-235, 165))
    features = (
        MouldFeature(pocket_outline, 0, floor_z, 38, fillet_mm),
        MouldFeature(boss_outline, floor_z, floor_z + boss_mm, 26, 9),
    )
    return DemoPart("housing", revision, flange, features)


PARTS = (
    _build_tray("a", divider_x=10, deep_z=-75, shallow_z=-40, fillet_mm=10),
    _build_tray("b", divider_x=40, deep_z=-85, shallow_z=-45, fillet_mm=12),
    _build_tray("c", divider_x=-15, deep_z=-70, shallow_z=-55, fillet_mm=9),
    _build_basin("a", floor_z=-45, sump_x=85, sump_mm=35, fillet_mm=10),
    _build_basin("b", floor_z=-55, sump_x=60, sump_mm=42, fillet_mm=12),
    _build_basin("c", floor_z=-40, sump_x=20, sump_mm=48, fillet_mm=9),
    _build_housing("a", floor_z=-70, boss_x=-75, boss_mm=45, fillet_mm=10),
    _build_housing("b", floor_z=-80, boss_x=-50, boss_mm=40, fillet_mm=12),
)


def build_parts(seed: int) -> tuple[DemoPart, ...]:
    """Return `PARTS` for seed 0. Any other seed scales each part's depth by a factor from 0.92 to 1.08."""
    if not seed:
        return PARTS
    factors = np.random.default_rng(seed_from("depths", seed)).uniform(0.92, 1.08, len(PARTS))
    return tuple(scale_depth(part, float(factor)) for part, factor in zip(PARTS, factors, strict=True))


def scale_depth(part: DemoPart, factor: float) -> DemoPart:
    features = (
        replace(feature, from_z_mm=feature.from_z_mm * factor, to_z_mm=feature.to_z_mm * factor)
        for feature in part.features
    )
    return replace(part, features=tuple(features))
