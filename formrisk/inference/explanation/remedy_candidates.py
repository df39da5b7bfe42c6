"""Proposes the changes to simulate for some hotspots, the most promising first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from formrisk.inference.explanation.explanation_records import (
    HotspotExplanation,
    RadiusChange,
    RemedyKind,
    SettingChange,
    ZoneShare,
)
from formrisk.inference.explanation.recipe_settings import RecipeSettings

# The sign of the change in heat, pressure and gauge that usually relieves each mechanism.
_DIRECTIONS = {
    "thinning": (-1, -1, 1),
    "bridging": (1, 1, -1),
    "overheating": (-1, 0, 0),
    "webbing": (-1, -1, 1),
}
_UNUSUAL_STEP_FRACTION = 0.5  # a zone that is farther from its training median is unusual
_RADIUS_FACTOR = 1.5
_MIN_RADIUS_GAIN_GAUGES = 2
_STEPPED_KINDS = ("zone", "zone_group", "zone_contrast", "heating_time", "sheet_temperature", "pressure")


@dataclass(frozen=True)
class Candidate:
    """Two candidates are equal if they make the same changes."""

    kind: RemedyKind = field(compare=False)
    changes: tuple[SettingChange, ...] = ()
    radius: RadiusChange | None = None


def list_candidates(settings: RecipeSettings, hotspots: Sequence[HotspotExplanation]) -> list[Candidate]:
    """Return distinct candidates. The hotspots take turns, so a shortened list still covers each of them."""
    by_hotspot = [list(_iter_hotspot_candidates(settings, hotspot)) for hotspot in hotspots]
    candidates = chain([_reset_zones(settings, settings.zones)], *zip_longest(*by_hotspot))
    return list(dict.fromkeys(filter(_has_change, candidates)))


def list_refinements(settings: RecipeSettings, ranked: Sequence[Candidate]) -> list[Candidate]:
    """Return pairs of the `ranked` candidates that change different channels, and a doubled best step."""
    if not (ranked := [candidate for candidate in ranked if not candidate.radius]):
        return []
    best, *others = ranked
    channels = {change.channel for change in best.changes}
    combinations = [
        _build_candidate("combination", (*best.changes, *other.changes))
        for other in others
        if channels.isdisjoint(change.channel for change in other.changes)
    ]
    doubled = [
        _build_candidate(
            candidate.kind,
            (
                settings.by_channel[change.channel].change_to(2 * change.after - change.before)
                for change in candidate.changes
            ),
        )
        for candidate in ranked
        if candidate.kind in _STEPPED_KINDS
    ]
    return list(dict.fromkeys([*combinations[:1], *doubled[:1], *combinations[1:], *doubled[1:]]))


def _has_change(candidate: Candidate | None) -> bool:
    return candidate is not None and bool(candidate.changes or candidate.radius)


def _iter_hotspot_candidates(settings: RecipeSettings, hotspot: HotspotExplanation) -> Iterator[Candidate]:
    mechanism = hotspot.mechanism or next(iter(hotspot.mechanisms), None)
    heat, pressure, gauge = _DIRECTIONS[mechanism.name if mechanism else "thinning"]
    main_zones, neighbours = _split_zones(hotspot.zones)
    # Without a layout, the simulation heats uniformly, so the zones can only change together.
    group = [*main_zones, *neighbours] or list(settings.zones)

    def step_zones(channels: Sequence[str], direction: int) -> list[SettingChange | None]:
        return [settings.zones[name].apply_step(direction) for name in channels if name in settings.zones]

    def step_condition(name: RemedyKind, direction: int) -> Candidate:
        setting = settings.conditions.get(name)
        return _build_candidate(name, [setting.apply_step(direction)] if setting and direction else [])

    heating: RemedyKind = (
        "sheet_temperature" if "sheet_temperature" in settings.conditions else "heating_time"
    )
    yield _build_candidate("zone_group", step_zones(group, heat))
    yield step_condition(heating, heat)
    yield step_condition("pressure", pressure)
    yield _change_gauge(settings, gauge)
    if hotspot.mechanism:
        yield _enlarge_radius(settings, hotspot)
    else:
        # The cause is unknown, so the direction is too. The learned part cannot see a changed radius.
        yield _build_candidate("zone_group", step_zones(group, -heat))
    yield _build_candidate("zone", step_zones(main_zones, heat))
    yield _reset_zones(settings, group)
    if neighbours:
        yield _build_candidate("zone_contrast", step_zones(main_zones, heat) + step_zones(neighbours, -heat))
    yield step_condition(heating, -heat)
    yield step_condition("pressure", -pressure)


def _build_candidate(kind: RemedyKind, changes: Iterable[SettingChange | None]) -> Candidate:
    return Candidate(kind, tuple(sorted(filter(None, changes), key=lambda change: change.channel)))


def _split_zones(zones: Sequence[ZoneShare]) -> tuple[list[str], list[str]]:
    """Return the channel with the largest share in each layer, and the other channels."""
    main_by_layer = {zone.layer: zone.channel for zone in reversed(zones)}
    main_zones = list(main_by_layer.values())
    return main_zones, [zone.channel for zone in zones if zone.channel not in main_zones]


def _reset_zones(settings: RecipeSettings, channels: Iterable[str]) -> Candidate:
    """Return the unusual zones among `channels` to their training medians."""
    zones = [settings.zones[name] for name in channels if name in settings.zones]
    return _build_candidate(
        "usual_zones",
        (
            zone.change_to(zone.usual_value)
            for zone in zones
            if zone.usual_value is not None
            if abs(zone.value - zone.usual_value) > _UNUSUAL_STEP_FRACTION * zone.step
        ),
    )


def _change_gauge(settings: RecipeSettings, direction: int) -> Candidate:
    """Change the gauge, and the heating time in proportion, which keeps the sheet's temperature."""
    gauge, time = settings.conditions.get("sheet_thickness"), settings.conditions.get("heating_time")
    if not gauge or not direction or not (change := gauge.apply_step(direction)):
        return Candidate("sheet_thickness")
    time_change = time.change_to(time.value * change.after / change.before) if time else None
    return _build_candidate("sheet_thickness", [change, time_change])


def _enlarge_radius(settings: RecipeSettings, hotspot: HotspotExplanation) -> Candidate:
    if (radius_mm := hotspot.shape.concave_radius_mm) is None or hotspot.cause == "overheating":
        return Candidate("radius")
    after_mm = max(
        _RADIUS_FACTOR * radius_mm, radius_mm + _MIN_RADIUS_GAIN_GAUGES * settings.sheet_thickness_mm
    )
    return Candidate("radius", radius=RadiusChange(hotspot.rank, radius_mm, float(f"{after_mm:.2g}")))
