"""Assertions on message codes and parameters, so that no test depends on wording."""

from contextlib import contextmanager

import pytest

from formrisk.core.errors import FormriskError, InputError
from formrisk.core.messages import Message


def collect_messages(source):
    """Return every message, nested ones included, in an error, a message, a list or a mapping."""
    if isinstance(source, Message):
        return list(source.iter_messages())
    if isinstance(source, FormriskError):
        source = source.messages
    if isinstance(source, dict):
        source = list(source.values())
    if isinstance(source, list | tuple | set):
        return [message for item in source for message in collect_messages(item)]
    return []


def collect_codes(source):
    return [message.code for message in collect_messages(source)]


def assert_message(source, code, /, **parameters):
    """Assert that `source` contains a renderable message with `code` and at least `parameters`. Return it."""
    expected = Message(code, **parameters).parameters.items()
    messages = collect_messages(source)
    matches = [
        message for message in messages if message.code == code and expected <= message.parameters.items()
    ]
    assert matches, f"no message {code} with {parameters} among {messages}"
    assert matches[0].render()
    return matches[0]


@contextmanager
def expect_error(code, error_type=InputError, /, **parameters):
    """Like `pytest.raises`, and also apply `assert_message` to the error."""
    with pytest.raises(error_type) as caught:
        yield caught
    assert_message(caught.value, code, **parameters)
