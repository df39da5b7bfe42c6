import base64
import json
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from markupsafe import escape

from formrisk.core.message_storage import encode_row
from formrisk.core.messages import Message
from formrisk.report.html.embedded_tables import (
    encode_run_lengths,
    read_embedded_tables,
    render_table_messages,
)
from formrisk.report.html.packs import pack_json
from formrisk.report.html.viewer import ViewField, ViewMarker, ViewPart, render_view
from formrisk.report.sections.section import Section
from tests.support.messages import assert_message

CELL_STRATEGY = st.sampled_from(["", "0.5", "</script>", "<!--", "불량"]) | st.text('<\\"\n\u2028a')
TABLE_BLOCK = '<script type="application/json" id="tables">{}</script>'


@given(st.lists(st.fixed_dictionaries({"case": CELL_STRATEGY, "</script>": CELL_STRATEGY})))
def test_embedded_table_round_trips(rows):
    assert read_embedded_tables(TABLE_BLOCK.format(pack_json({"t.csv": encode_run_lengths(rows)}))) == {
        "t.csv": rows
    }


def test_embedded_tables_equal_bundle_tables(bundle):
    embedded_tables = read_embedded_tables(bundle.read_text("report.html"))
    assert embedded_tables.keys() >= {"scores.csv", "summary.csv"}
    assert embedded_tables == {name: bundle.table(name) for name in embedded_tables}


@pytest.mark.parametrize(
    ("html", "code"),
    [
        ("", "report.table_block_count"),
        (TABLE_BLOCK.format("{}") * 2, "report.table_block_count"),
        (TABLE_BLOCK.format("[]"), "report.tables_malformed"),
        (TABLE_BLOCK.format("{"), "report.tables_malformed"),
        (TABLE_BLOCK.format('{"t": {"a": ["x"], "b": []}}'), "report.tables_malformed"),
        (TABLE_BLOCK.format('{"t": {"a": [["x", 1000000000000]]}}'), "report.tables_too_large"),
    ],
)
def test_rejects_invalid_table_block(html, code):
    with pytest.raises(ValueError) as caught:
        read_embedded_tables(html)
    assert_message(caught.value.args, code)


def test_a_table_message_is_rendered_from_its_code_and_not_from_its_stored_text():
    message = Message("text.suggestion", name="width")
    row = encode_row({"note": message}) | {"note": "stored text"}
    assert render_table_messages([[row]]) == {message.code + row["note_parameters"]: str(message)}


def test_a_view_accepts_a_message_wherever_it_accepts_text():
    message = Message("text.suggestion", name="<b>")
    field = ViewField("risk", np.zeros(3), note=message)
    part = ViewPart(message, np.eye(3), np.array([[0, 1, 2]]), [field], [ViewMarker(message, (0, 0, 0))])
    section = Section(message, [message], [[message]], [message], message)
    page = render_view(message, [part], subtitle=message, warnings=[message], sections=[section])
    assert page.count(str(escape(str(message)))) == 10
    assert page.count(pack_json(message)) == 3


@given(arrays(st.sampled_from(["?", "u2", "i4", "f2", "f4", ">f4", "f8"]), array_shapes(min_side=0)))
def test_array_packing_is_lossless(array):
    packed = json.loads(pack_json(array))
    dtype = np.dtype(packed["type"])
    byte_planes = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), np.uint8)
    unpacked = np.frombuffer(byte_planes.reshape(dtype.itemsize, -1).T.tobytes(), dtype).reshape(
        packed["shape"]
    )
    np.testing.assert_array_equal(unpacked, array)


def test_packed_predictions_have_small_size_overhead():
    risk = (1 / (1 + np.exp(np.random.default_rng(0).normal(4, 2, 12_000)))).astype(np.float32)
    assert len(pack_json(risk)) < 1.25 * risk.nbytes


def test_backticks_become_code_elements_and_markup_is_escaped():
    page = render_view("", [], sections=[Section("Next", lines=["Set `<b>` or <i>"])])
    assert "<li>Set <code>&lt;b&gt;</code> or &lt;i&gt;</li>" in page


def test_rejects_field_with_wrong_shape():
    with pytest.raises(ValueError, match=r"\(4,\).*\(3,\)"):
        render_view("", [ViewPart("", np.eye(3), np.array([[0, 1, 2]]), [ViewField("risk", np.zeros(4))])])
