from hypothesis import given
from hypothesis import strategies as st

from formrisk.bundle.cells import decode_cell, encode_cell


@given(st.text("=+-@'\t a1"))
def test_cell_escapes_formula_prefix_and_round_trips(text):
    assert not encode_cell(text).startswith(("=", "+", "-", "@", "\t"))
    assert decode_cell(encode_cell(text)) == text
