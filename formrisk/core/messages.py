"""Errors, notes and exclusion reasons as a code with parameters, rendered only for display.

A template in `formrisk.core.catalogue` uses `str.format` syntax, with these additional format specifiers:

    {n:count(run,runs)}    1 run, 1,200 runs
    {n:plural(is,are)}     only the word. Both accept a number or a list
    {names:list}           a, b, c, d, e and 3 more. `list(20)` sets the limit
    {names:and}            a, b and c, with no limit. Likewise `or`
    {items:commas}         a, b, c. `sentences` joins with spaces and `lines` with line breaks
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from string import Formatter
from types import MappingProxyType
from typing import Any, final

from formrisk.core.catalogue import DEFAULT_LANGUAGE, get_template

_DEFAULT_LIST_LIMIT = 5
_SPECIFIER_PATTERN = re.compile(r"([a-z]+)(?:\((.*)\))?")
_NON_FINITE_VALUES = ("nan", "inf", "-inf")


@final
class Message:
    """An immutable code with parameters. `str(message)` renders it in English.

    Parameters are normalised to JSON scalars, nested messages and tuples of those. A set is sorted, a mapping
    gives its keys, and any other object, such as a `Path`, becomes its `str`. Messages compare by code and
    parameters.
    """

    __slots__ = ("_code", "_parameters", "_stored_text")

    def __init__(self, code: str, /, **parameters: Any) -> None:
        self._code = code
        self._parameters = {name: _normalize_parameter(value) for name, value in sorted(parameters.items())}
        self._stored_text: str | None = None

    @property
    def code(self) -> str:
        return self._code

    @property
    def parameters(self) -> Mapping[str, Any]:
        return MappingProxyType(self._parameters)

    def render(self, language: str = DEFAULT_LANGUAGE) -> str:
        try:
            return _TemplateFormatter(language).expand(self._code, self._parameters)
        except (KeyError, OverflowError, TypeError, ValueError):
            # Another release may have stored a code or parameters that this catalogue cannot render.
            if self._stored_text is None:
                raise
            return self._stored_text

    def iter_messages(self) -> Iterator["Message"]:
        """Yield this message, then every message nested in its parameters."""
        yield self
        for value in self._parameters.values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Message):
                    yield from item.iter_messages()

    def map_parameters(self, transform: Callable[[Any], Any]) -> "Message":
        """Return a copy with `transform` applied to each parameter value."""
        return Message(self._code, **{name: transform(value) for name, value in self._parameters.items()})

    def to_json(self) -> dict[str, Any]:
        parameters = {name: _encode_parameter(value) for name, value in self._parameters.items()}
        return {"code": self._code, "parameters": parameters}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], stored_text: str | None = None) -> "Message":
        """Invert `to_json`. `stored_text` is displayed if the catalogue cannot render the message."""
        parameters = {name: _decode_parameter(value) for name, value in dict(data["parameters"]).items()}
        message = cls(str(data["code"]), **parameters)
        message._stored_text = stored_text
        return message

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        arguments = [repr(self._code), *(f"{name}={value!r}" for name, value in self._parameters.items())]
        return f"Message({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self._get_identity())

    def _get_identity(self) -> tuple[Any, ...]:
        return self._code, *self._parameters.items()


Text = Message | str
"""A message, or text that has no code: from a plugin, a library or a bundle of format 1."""


def get_code(text: Text) -> str:
    """Return the code of a message, or an empty string for plain text."""
    return text.code if isinstance(text, Message) else ""


def add_prefix(prefix: object, message: Text) -> Message:
    """Return `prefix: message`, where `prefix` is typically a file, a line or a case."""
    return Message("text.prefixed", prefix=prefix, message=message)


def join_lines(messages: Sequence[Text]) -> Text:
    """Combine messages into one, with a line each."""
    return messages[0] if len(messages) == 1 else Message("text.lines", messages=messages)


def join_sentences(messages: Sequence[Text]) -> Text:
    """Combine the non-empty messages into one paragraph."""
    sentences = [message for message in messages if message]
    return Message("text.sentences", messages=sentences) if len(sentences) > 1 else next(iter(sentences), "")


def listed(names: Collection[object], most: int = _DEFAULT_LIST_LIMIT) -> str:
    """Format `names` in English as "a, b and 3 more", showing at most `most`. A set is sorted."""
    return _TemplateFormatter(DEFAULT_LANGUAGE).format_field(_normalize_parameter(names), f"list({most})")


def _normalize_parameter(value: Any) -> Any:
    if hasattr(value, "tolist"):  # a NumPy scalar or array
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON cannot represent NaN or infinity
    if value is None or isinstance(value, Message | str | int | float):
        return value
    if isinstance(value, Collection | Iterator) and not isinstance(value, bytes):
        items = tuple(map(_normalize_parameter, value))
        return tuple(sorted(items, key=str)) if isinstance(value, set | frozenset) else items
    return str(value)


def _encode_parameter(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encode_parameter(item) for item in value]
    return value.to_json() if isinstance(value, Message) else value


def _decode_parameter(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode_parameter(item) for item in value]
    return Message.from_json(value) if isinstance(value, dict) else value


class _TemplateFormatter(Formatter):
    def __init__(self, language: str) -> None:
        self._language = language

    def expand(self, code: str, parameters: Mapping[str, Any]) -> str:
        return self.vformat(get_template(code, self._language), (), parameters)

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Message):
            return value.render(self._language)
        match = _SPECIFIER_PATTERN.fullmatch(format_spec)
        name, argument = match.groups("") if match else ("", "")
        if name in ("count", "plural"):
            count = len(value) if isinstance(value, tuple) else value
            singular, plural = argument.split(",")
            word = singular if count == 1 else plural
            return f"{count:,} {word}" if name == "count" else word
        if isinstance(value, tuple):
            return self._join_items([self.format_field(item, "") for item in value], name, argument)
        return value if value in _NON_FINITE_VALUES else format(value, format_spec)

    def _join_items(self, items: list[str], style: str, argument: str) -> str:
        separator = self.expand("text.separator", {})
        if style not in ("list", "and", "or"):
            return {"": separator, "commas": separator, "sentences": " ", "lines": "\n"}[style].join(items)
        limit = int(argument or _DEFAULT_LIST_LIMIT)
        if style == "list" and len(items) > limit:
            items = [*items[:limit], self.expand("text.omitted_items", {"count": len(items) - limit})]
        if len(items) < 2:
            return "".join(items)
        code = "text.disjunction" if style == "or" else "text.conjunction"
        return self.expand(code, {"head": separator.join(items[:-1]), "last": items[-1]})
