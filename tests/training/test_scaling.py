import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Reading
from formrisk.training.scaling import MAX_STANDARD_SCORE, ProcessColumns, Scaler


def build_channel_values(rows, vector=""):
    rows = np.array(rows, float)
    return ChannelValues.of([Channel(str(i), "", "shape", vector=vector) for i in range(rows.shape[1])], rows)


def test_matches_scikit_learn_with_missing_values():
    rows = np.random.default_rng(0).normal(5, 3, (30, 4))
    rows[::7, 1] = np.nan
    scaled = Scaler.fit([build_channel_values(rows[:10]), build_channel_values(rows[10:])])(
        build_channel_values(rows)
    )
    assert scaled[:, :4] == pytest.approx(np.nan_to_num(StandardScaler().fit_transform(rows)), abs=1e-5)
    assert (scaled[:, 4:] == np.isfinite(rows)).all()


def test_constant_columns_are_zeroed_and_outliers_are_clipped():
    scaler = Scaler.fit([build_channel_values([[0.1, np.nan, 1]]), build_channel_values([[0.1, np.nan, 2]])])
    assert scaler(build_channel_values([[1e9, 1e9, 1e9]])).tolist() == [[0, 0, MAX_STANDARD_SCORE, 1, 0, 1]]


def test_vector_components_share_one_scale():
    rows = np.random.default_rng(0).normal(0, [100, 10, 1], (50, 3))
    std = Scaler.fit([build_channel_values(rows, "xyz")])(build_channel_values(rows, "xyz"), flags=False).std(
        axis=0
    )
    assert std / std[0] == pytest.approx(rows.std(axis=0) / rows[:, 0].std(), rel=1e-4)


def test_category_absent_from_training_is_invalid():
    columns = ProcessColumns.fit([{"grade": Reading("PP"), "t": Reading(1.0)}, {"grade": Reading("ABS")}])
    encoded = columns({"t": Reading(3.0), "grade": Reading("PP"), "only held out": Reading(5.0)})
    assert (encoded.names, encoded.values.tolist()) == (("grade=ABS", "grade=PP", "t"), [[0, 1, 3]])
    assert not columns({"grade": Reading("PVC")}).valid.any()
