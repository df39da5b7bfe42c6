"""Static checks that the source and the catalogue agree, including on paths that no other test reaches."""

import ast
import tomllib
from functools import cache
from pathlib import Path
from string import Formatter

import pytest

import formrisk
from formrisk.core.catalogue import CATALOGUE_DIRECTORY, DEFAULT_LANGUAGE

PACKAGE_DIRECTORY = Path(formrisk.__file__).parent
SUBPACKAGES = sorted(path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py"))
# The formatter itself expands these.
FORMATTER_CODES = {"text.separator", "text.conjunction", "text.disjunction", "text.omitted_items"}
TEXT_CONSTRUCTORS = {"FormriskError", "InputError", "FitError", "Unusable", "Exclusion", "Message"}


@cache
def load_fields_by_code(language=DEFAULT_LANGUAGE):
    return {
        f"{path.stem}.{key}": {field for _, field, _, _ in Formatter().parse(template) if field is not None}
        for path in (CATALOGUE_DIRECTORY / language).glob("*.toml")
        for key, template in tomllib.loads(path.read_text("utf-8")).items()
    }


@cache
def find_calls(subpackage):
    """Return the location, callee name and node of each call to one of `TEXT_CONSTRUCTORS`."""
    return [
        (f"{path.relative_to(PACKAGE_DIRECTORY)}:{node.lineno}", node.func.id, node)
        for path in sorted((PACKAGE_DIRECTORY / subpackage).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in TEXT_CONSTRUCTORS
    ]


def find_message_calls(subpackage):
    return [
        (location, getattr(node.args[0], "value", None), {keyword.arg for keyword in node.keywords})
        for location, callee, node in find_calls(subpackage)
        if callee == "Message" and not location.startswith(str(Path("core/messages.py")))
    ]


def is_sentence(node):
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    literal = "".join(part.value for part in parts if isinstance(getattr(part, "value", None), str))
    return sum(word.isalpha() for word in literal.split()) > 1


@pytest.mark.parametrize("subpackage", SUBPACKAGES)
def test_each_message_has_a_literal_code_and_passes_the_fields_of_its_template(subpackage):
    fields_by_code = load_fields_by_code()
    mismatches = [
        (location, code, parameters)
        for location, code, parameters in find_message_calls(subpackage)
        if fields_by_code.get(code) != parameters
    ]
    assert mismatches == []


@pytest.mark.parametrize("subpackage", SUBPACKAGES)
def test_no_error_or_message_parameter_is_a_literal_sentence(subpackage):
    locations = [
        location
        for location, _, node in find_calls(subpackage)
        if any(map(is_sentence, [*node.args, *(keyword.value for keyword in node.keywords)]))
    ]
    assert locations == []


def test_every_template_is_used():
    used_codes = {
        getattr(node.args[0], "value", None)
        for subpackage in SUBPACKAGES
        for _, callee, node in find_calls(subpackage)
        if callee == "Message"
    }
    assert load_fields_by_code().keys() - used_codes == FORMATTER_CODES
