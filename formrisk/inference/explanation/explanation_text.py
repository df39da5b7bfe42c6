"""Renders the records of an explanation as messages."""

from formrisk.core.messages import Message, Text, join_sentences
from formrisk.inference.explanation.explanation_records import (
    LIMIT_INTERVAL,
    Explanation,
    HotspotExplanation,
    MechanismState,
    Remedy,
    RemedySearch,
    SettingChange,
    ZoneShare,
)
from formrisk.report.sections.section import format_number

_MAX_BASELINE_RATIO = 2.0
_MAX_SUMMARY_CHANGES = 3


def describe_cause(hotspot: HotspotExplanation) -> Text:
    """Return the cause of `hotspot` with its numbers. It is empty without a calibrated simulation."""
    if state := hotspot.mechanism:
        if state.name == "bridging" and state.limit == 0:
            return Message("explain.late_contact", quantity=_describe_quantity(state))
        comparison = Message(
            "explain.against_limit",
            quantity=_describe_quantity(state),
            limit=_format_quantity(state.limit, state.unit),
            interval=LIMIT_INTERVAL,
            low=format_number(state.limit_low),
            high=format_number(state.limit_high),
        )
        qualifier = "" if state.is_near_limit else Message("explain.within_limit")
        return join_sentences([comparison, qualifier])
    if not hotspot.cause:
        return ""
    if not hotspot.mechanisms:
        return Message("explain.unreached")
    is_near_limit = any(state.is_near_limit for state in hotspot.mechanisms)
    return Message("explain.learned_despite_limit") if is_near_limit else Message("explain.learned")


def _describe_quantity(state: MechanismState) -> Message:
    value = _format_quantity(state.value, state.unit)
    return {
        "thinning": Message("explain.thinning", value=value),
        "bridging": Message("explain.bridging", value=value),
        "overheating": Message("explain.overheating", value=value),
        "webbing": Message("explain.webbing", value=value),
    }[state.name]


def _format_quantity(value: float, unit: str) -> str:
    return f"{format_number(value)} {unit}".rstrip()


def describe_zone(zone: ZoneShare) -> Message:
    setting = f"{zone.setting:.4g} {zone.unit}"
    return Message("explain.zone", channel=zone.channel, setting=setting, fraction=zone.view_fraction)


def describe_hotspot(hotspot: HotspotExplanation) -> Message:
    zones = Message("explain.zones", zones=map(describe_zone, hotspot.zones)) if hotspot.zones else ""
    return Message(
        "explain.hotspot", rank=hotspot.rank, text=join_sentences([describe_cause(hotspot), zones])
    )


def _describe_change(change: SettingChange) -> Message:
    after = f"{change.after:.6g} {change.unit}".rstrip()
    text = Message("explain.change", channel=change.channel, before=f"{change.before:.6g}", after=after)
    if change.is_tested:
        return text
    if change.tested_range is None:
        return Message("explain.never_varied", change=text)
    low, high = (f"{value:.6g}" for value in change.tested_range)
    return Message("explain.outside_range", change=text, low=low, high=high)


def describe_action(remedy: Remedy) -> Message:
    """Return the changes of `remedy` as an instruction."""
    if radius := remedy.radius:
        return Message(
            "explain.enlarge_radius",
            rank=radius.hotspot,
            before_mm=format_number(round(radius.before_mm, 1)),
            after_mm=radius.after_mm,
        )
    changes = list(map(_describe_change, remedy.changes))
    if remedy.kind == "usual_zones":
        return Message("explain.reset_zones", changes=changes)
    return Message("explain.set_channels", changes=changes)


def _summarize_action(remedy: Remedy) -> Text:
    if len(remedy.changes) <= _MAX_SUMMARY_CHANGES:
        return describe_action(remedy)
    channels = [change.channel for change in remedy.changes]
    summary = Message("explain.changed_channels", channels=channels)
    return join_sentences([summary, "" if remedy.is_tested else Message("explain.some_untested")])


def describe_first_remedy(explanation: Explanation | None) -> Text:
    """Return the remedy that helps the whole part most. It is empty if there was no search."""
    if explanation is None or not explanation.search.hotspots:
        return ""
    if not explanation.search.remedies:
        return Message("explain.no_remedy")
    remedy = explanation.search.remedies[0]
    return Message(
        "explain.first_remedy",
        action=_summarize_action(remedy),
        before_mm2=format_number(remedy.part_area_before_mm2),
        after_mm2=format_number(remedy.part_area_after_mm2),
    )


def describe_search(search: RemedySearch) -> Text:
    summary = Message(
        "explain.search",
        trial_count=search.trial_count,
        ranks=search.hotspots,
        remedy_count=len(search.remedies),
    )
    failures = Message("explain.failures", count=search.failure_count) if search.failure_count else ""
    return join_sentences([summary, failures, Message("explain.advisory") if search.remedies else ""])


def describe_baseline_mismatch(explanation: Explanation | None) -> Message | None:
    """Return a warning if the single simulation, by which remedies are judged, contradicts the prediction."""
    if explanation is None or not explanation.search.remedies:
        return None
    ratio = explanation.search.baseline_ratio
    is_consistent = 1 / _MAX_BASELINE_RATIO <= ratio <= _MAX_BASELINE_RATIO
    return None if is_consistent else Message("explain.baseline_mismatch", ratio=ratio)
