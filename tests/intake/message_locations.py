"""Assertions on the messages of table readers, whose locations contain temporary paths."""

from contextlib import contextmanager

import pytest
from pydantic import ValidationError

from formrisk.core.errors import InputError
from tests.support.messages import assert_message, collect_messages


def assert_message_at(source, location, code, /, **parameters):
    """Apply `assert_message` to the messages whose location or prefix contains `location`."""
    messages = collect_messages(source)
    matching_messages = [
        message
        for message in messages
        if location in str(message.parameters.get("location", message.parameters.get("prefix", "")))
    ]
    assert matching_messages, f"no message at {location} among {messages}"
    return assert_message(matching_messages, code, **parameters)


@contextmanager
def expect_error_at(location, code, /, **parameters):
    """Expect an `InputError`, and apply `assert_message_at` to it."""
    with pytest.raises(InputError) as exception_info:
        yield exception_info
    assert_message_at(exception_info.value, location, code, **parameters)


@contextmanager
def expect_validation_error(code, /, **parameters):
    """Expect that a pydantic validator raises a `ValueError` with this message."""
    with pytest.raises(ValidationError) as exception_info:
        yield
    assert_message(
        [detail["ctx"]["error"].args for detail in exception_info.value.errors()], code, **parameters
    )
