"""Messages: rendering, equality, storage, translation and the error collector."""

import csv
import io
import json
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from formrisk.core import catalogue
from formrisk.core.errors import MAX_REPORTED_ERRORS, ErrorCollector, FitError, InputError, build_suggestion
from formrisk.core.message_storage import decode_document, decode_rows, encode_document, encode_row
from formrisk.core.messages import Message, add_prefix, get_code, join_lines, join_sentences
from formrisk.core.records import digest, from_bytes, to_bytes

SUGGESTION = Message("text.suggestion", name="width")
LETTERS = list("abcdefg")


@pytest.fixture
def add_templates(tmp_path, monkeypatch):
    """Use a copy of the catalogue, and return a function that adds one area to it."""
    directory = tmp_path / "catalogue"
    shutil.copytree(catalogue.CATALOGUE_DIRECTORY / "en", directory / "en")
    monkeypatch.setattr(catalogue, "CATALOGUE_DIRECTORY", directory)

    def write_area(language, area, **templates):
        (directory / language).mkdir(exist_ok=True)
        lines = [f"{key} = {json.dumps(template)}" for key, template in templates.items()]
        (directory / language / f"{area}.toml").write_text("\n".join(lines), encoding="utf-8")

    return write_area


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{value:count(run,runs)}", 0, "0 runs"),
        ("{value:count(run,runs)}", 1, "1 run"),
        ("{value:count(run,runs)}", 1200, "1,200 runs"),
        ("{value:count(run,runs)}", LETTERS, "7 runs"),
        ("{value:plural(is,are)}", 2, "are"),
        ("{value:plural(is,are)}", ["a"], "is"),
        ("{value:list}", [], ""),
        ("{value:list}", ["a"], "a"),
        ("{value:list}", LETTERS[:5], "a, b, c, d and e"),
        ("{value:list}", LETTERS, "a, b, c, d, e and 2 more"),
        ("{value:list(2)}", LETTERS, "a, b and 5 more"),
        ("{value:and}", LETTERS, "a, b, c, d, e, f and g"),
        ("{value:or}", LETTERS[:3], "a, b or c"),
        ("{value:commas}", [1, 2.5, None], "1, 2.5, None"),
        ("{value}", LETTERS[:2], "a, b"),
        ("{value:sentences}", ["A.", "B."], "A. B."),
        ("{value:lines}", ["a", SUGGESTION], f"a\n{SUGGESTION}"),
        ("{value:.1f} mm", 2.349, "2.3 mm"),
        ("{value:.1f} mm", float("nan"), "nan mm"),
        ("{value:.0%}", float("-inf"), "-inf"),
        ("{value:,}", np.int64(12000), "12,000"),
        ("{value!r}", "a\tb", "'a\\tb'"),
        ("{{{value}}}", "{braces}", "{{braces}}"),
    ],
)
def test_format_specifiers(add_templates, template, value, expected):
    add_templates("en", "sample", key=template)
    assert str(Message("sample.key", value=value)) == expected


def test_parameters_are_normalized_and_immutable():
    names = ["b", "a"]
    message = Message(
        "sample.key", names=names, unordered=set(names), path=Path("a.csv"), array=np.eye(2), lazy=iter(names)
    )
    names.clear()
    assert message.parameters == {
        "names": ("b", "a"),
        "unordered": ("a", "b"),
        "path": "a.csv",
        "array": ((1, 0), (0, 1)),
        "lazy": ("b", "a"),
    }
    with pytest.raises(TypeError):
        message.parameters["path"] = "b.csv"


def test_messages_compare_by_code_and_parameters():
    message = Message("sample.key", count=1, values=[float("nan")])
    equal = Message("sample.key", values=(np.float32("nan"),), count=np.int32(1))
    assert (message, hash(message), digest(message)) == (equal, hash(equal), digest(equal))
    assert message != Message("sample.other", count=1, values=[float("nan")])
    assert message != Message("sample.key", count=2, values=[float("nan")])
    assert str(SUGGESTION) != SUGGESTION


def test_nested_messages_are_rendered_and_iterated():
    prefixed = add_prefix("a.csv:2", SUGGESTION)
    combined = join_lines([prefixed, "plain text"])
    assert str(combined) == f"a.csv:2: {SUGGESTION}\nplain text"
    assert list(combined.iter_messages()) == [combined, prefixed, SUGGESTION]
    assert (get_code(prefixed), get_code("plain text")) == ("text.prefixed", "")


def test_joining_one_message_returns_it_unchanged():
    assert join_lines([SUGGESTION]) is SUGGESTION
    assert join_sentences(["", SUGGESTION]) is SUGGESTION
    assert str(join_sentences(["First.", "", SUGGESTION])) == f"First. {SUGGESTION}"


def test_map_parameters_returns_a_transformed_copy():
    assert SUGGESTION.map_parameters(str.upper) == Message("text.suggestion", name="WIDTH")
    assert SUGGESTION.parameters["name"] == "width"


def test_a_suggestion_is_the_closest_name_or_the_valid_names():
    assert build_suggestion("WIDHT", ["depth", "width"]) == SUGGESTION
    assert build_suggestion("zzz", ["width", "depth"]) == Message("text.choices", names=["depth", "width"])
    assert build_suggestion("zzz", []) == Message("text.no_choices")


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
)
MESSAGES = st.recursive(
    st.builds(lambda name: Message("text.suggestion", name=name), SCALARS | st.lists(SCALARS, max_size=3)),
    lambda inner: (
        st.builds(add_prefix, SCALARS, inner) | st.lists(inner, min_size=2, max_size=3).map(join_lines)
    ),
    max_leaves=4,
)


def round_trip_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


def round_trip_csv(rows):
    file = io.StringIO(newline="")
    writer = csv.DictWriter(file, list({column: None for row in rows for column in row}))
    writer.writeheader()
    writer.writerows(rows)
    file.seek(0)
    return list(csv.DictReader(file))


@seed(0)
@settings(max_examples=100, deadline=None)
@given(MESSAGES)
def test_a_message_round_trips_through_every_storage_format(message):
    document = {"reason": message, "cases": [{"notes": ["plain text", message]}], "count": 1}
    stored_document = round_trip_json(encode_document(document))
    assert (stored_document["reason"], decode_document(stored_document)) == (str(message), document)

    rows = [{"case": "a", "reason": message}, {"case": "b", "reason": "plain text"}]
    stored_rows = round_trip_csv([encode_row(row) for row in rows])
    assert (stored_rows[0]["reason"], decode_rows(stored_rows)) == (str(message), rows)

    for restored in (
        Message.from_json(round_trip_json(message.to_json())),
        decode_document(stored_document)["reason"],
        decode_rows(stored_rows)[0]["reason"],
        from_bytes(to_bytes(message)),
        deepcopy(message),
    ):
        assert (restored, str(restored), digest(restored)) == (message, str(message), digest(message))


def test_data_without_messages_is_stored_unchanged():
    document, row = {"notes": ["plain text"]}, {"reason": "plain text", "reason_code": "7"}
    assert encode_document(document) == decode_document(document) == document
    assert encode_row(row) == row
    assert (decode_rows([row]), decode_rows([])) == ([row], [])


def test_each_item_of_a_list_is_encoded_as_a_document():
    documents = [{"reason": SUGGESTION}, {"reason": ""}]
    assert list(map(decode_document, encode_document(documents))) == documents


@pytest.mark.parametrize("path", [["absent"], ["count"], ["notes", 5], ["count", "a"], []])
def test_an_invalid_message_path_is_rejected(path):
    document = {"count": 1, "notes": [], "messages": [{"path": path, **SUGGESTION.to_json()}]}
    with pytest.raises((LookupError, TypeError, ValueError)):
        decode_document(document)


def test_the_catalogue_template_takes_precedence_over_stored_text():
    assert str(Message.from_json(SUGGESTION.to_json(), "outdated text")) == str(SUGGESTION)


def test_a_partial_translation_falls_back_to_english(add_templates):
    add_templates("en", "sample", key="Found {names:and}. {hint}")
    add_templates("ko", "text", suggestion="{name} 맞습니까?", conjunction="{head} 및 {last}")
    message = Message("sample.key", names=LETTERS[:3], hint=SUGGESTION)
    assert message.render("ko") == "Found a, b 및 c. width 맞습니까?"
    assert message.render("fr") == str(message) == f"Found a, b and c. {SUGGESTION}"


@pytest.mark.parametrize(
    "data",
    [
        {"code": "text.absent", "parameters": {}},
        {"code": "absent.key", "parameters": {}},
        {"code": "../ko/sample.key", "parameters": {}},
        {"code": "", "parameters": {}},
        {"code": "text.suggestion", "parameters": {"renamed": "width"}},
        {"code": "text.omitted_errors", "parameters": {"count": "many"}},
        add_prefix("a.csv", Message("text.absent")).to_json(),
    ],
    ids=["key", "area", "path", "empty", "parameter name", "parameter type", "nested"],
)
def test_a_message_that_cannot_be_rendered_shows_its_stored_text(add_templates, data):
    add_templates("ko", "sample", key="a template outside the English directory")
    document = {"reason": "stored text", "messages": [{"path": ["reason"], **data}]}
    assert str(decode_document(document)["reason"]) == "stored text"
    assert encode_document(decode_document(document)) == document
    with pytest.raises((KeyError, ValueError)):
        Message.from_json(data).render()


def test_copying_an_error_preserves_its_messages():
    error = deepcopy(InputError(SUGGESTION, "plain text"))
    assert error.messages == [SUGGESTION, "plain text"]
    assert str(error) == f"{SUGGESTION}\nplain text"


def test_an_empty_collector_does_not_raise():
    errors = ErrorCollector()
    errors.raise_errors()
    assert not errors


def test_the_collector_removes_duplicates_and_sorts_by_key_then_insertion():
    errors = ErrorCollector()
    errors.add("third", sort_key=(2,))
    errors.add(SUGGESTION, "second", sort_key=(1,))
    errors.add(Message("text.suggestion", name="width"), sort_key=(1,))
    with pytest.raises(InputError) as caught:
        errors.raise_errors()
    assert caught.value.messages == [SUGGESTION, "second", "third"]


def test_the_collector_catches_only_input_errors():
    errors = ErrorCollector()
    with errors:
        raise InputError(SUGGESTION, "plain text")
    with pytest.raises(FitError), errors:
        raise FitError("not collected")
    assert errors.build_error().messages == [SUGGESTION, "plain text"]


@pytest.mark.parametrize("excess_count", [0, 1, 2, 100])
def test_the_collector_summarizes_two_or_more_excess_errors(excess_count):
    errors, messages = ErrorCollector(), list(map(str, range(MAX_REPORTED_ERRORS + excess_count)))
    errors.add(*messages)
    if excess_count > 1:
        messages[MAX_REPORTED_ERRORS:] = [Message("text.omitted_errors", count=excess_count)]
    assert errors.build_error().messages == messages


def test_the_collector_raises_early_on_very_many_errors():
    errors, indices = ErrorCollector(), iter(range(100_000))
    with pytest.raises(InputError) as caught:
        for index in indices:
            errors.add(str(index))
    assert next(indices) < 10_000
    assert len(caught.value.messages) == MAX_REPORTED_ERRORS + 1
