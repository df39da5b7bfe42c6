from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from formrisk.core.inputs import Inputs, PointField, Reading
from formrisk.core.records import digest, from_bytes, to_bytes


@given(
    arrays.arrays(
        st.sampled_from([np.float32, np.float64, np.int32, bool]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    st.dictionaries(st.text(), st.none() | st.text() | st.floats(allow_nan=False)),
)
def test_record_round_trips_through_bytes(values, readings):
    inputs = Inputs(
        {name: Reading(value) for name, value in readings.items()}, fields={"f": PointField(None, values.T)}
    )
    restored = from_bytes(to_bytes(inputs))
    assert {name: reading.value for name, reading in restored.process.items()} == readings
    np.testing.assert_array_equal(restored.fields["f"].values, values.T, strict=True)
    assert digest(restored) == digest(inputs)


def test_digest_distinguishes_shape_dtype_and_nesting():
    zeros = np.zeros(4, np.int32)
    values = [zeros, zeros.reshape(2, 2), zeros.view(np.float32), ("a", "b"), ("ab",), "1", 1, None]
    assert len(set(map(digest, values))) == len(values)


def test_digest_rejects_a_path():
    with pytest.raises(TypeError, match="Path"):
        digest(Path("part.step"))
