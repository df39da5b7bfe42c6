import pytest

from formrisk.core.inputs import Reading
from formrisk.evaluation.statistics.separation import find_separating_channels


def build_runs(**channels):
    return [
        dict(zip(channels, map(Reading, values), strict=True))
        for values in zip(*channels.values(), strict=True)
    ]


def test_detects_separation_by_value_missingness_and_category():
    ok = build_runs(
        rework=[0, 1, 0, 2], gap=[1, 2, 3, 4], bin=["a"] * 4, noise=[1, 5, 3, 7], lot=list("abcd")
    )
    ng = build_runs(rework=[9, 8, 7, 9], gap=[None] * 4, bin=["b"] * 4, noise=[2, 6, 4, 0], lot=list("efgh"))
    channels = find_separating_channels(ok, ng)
    assert {(channel.channel, channel.by, channel.strength) for channel in channels} == {
        ("rework", "value", 1.0),
        ("gap", "missingness", 1.0),
        ("bin", "category", 1.0),
    }
    assert channels[0].by_luck == pytest.approx(5 * 2 / 70)


def test_ignores_channels_with_too_few_runs():
    assert find_separating_channels(build_runs(a=[1.0]), build_runs(a=[2.0])) == []
