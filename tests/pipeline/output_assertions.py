"""Assertions on rendered output."""


def assert_printed(message, output):
    """Assert that `output` contains the English text of `message`, ignoring line wrapping."""
    assert " ".join(str(message).split()) in " ".join(output.split())
