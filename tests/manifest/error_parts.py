"""The location and the suggestion in a manifest error."""

from formrisk.core.messages import Message
from tests.support.messages import assert_message


def get_location(error):
    """Return the outermost prefix of `error`, such as "manifest.yaml:3" or "--set"."""
    return assert_message(error, "text.prefixed").parameters["prefix"]


def suggest_name(name):
    return Message("text.suggestion", name=name)
