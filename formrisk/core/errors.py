"""The errors that formrisk raises deliberately, and a collector that reports several at once."""

from collections.abc import Iterable
from difflib import get_close_matches
from types import TracebackType

from formrisk.core.messages import Message, Text, join_lines

MAX_REPORTED_ERRORS = 40
_MAX_COLLECTED_ERRORS = 2_000  # Very many invalid rows usually have one cause, so parsing stops early.


class FormriskError(Exception):
    """A failure to report to the user. The command exits with `exit_status`.

    Each argument is one problem: a `Message`, or plain text from a plugin.
    """

    exit_status = 1

    @property
    def messages(self) -> list[Text]:
        return [argument if isinstance(argument, Message) else str(argument) for argument in self.args]

    @property
    def message(self) -> Text:
        """`messages` combined into one message, with one line each."""
        return join_lines(self.messages)

    def __str__(self) -> str:
        return str(self.message)


class InputError(FormriskError):
    """The user's input is invalid. Each message names the file, the location, the cause and the remedy."""

    exit_status = 2


class FitError(FormriskError):
    """One fit cannot produce a reliable result. The other fits continue."""


class Unusable(FormriskError):
    """A case's evidence cannot support a target. The case is excluded, and the reason is recorded."""


class ErrorCollector:
    """Collects input errors, without duplicates, so that one `InputError` reports all of them.

    `with errors:` records an `InputError` raised in the block and continues after it.
    """

    def __init__(self) -> None:
        self._sort_keys: dict[Text, tuple[object, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._sort_keys)

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if isinstance(error, InputError):
            self.add(*error.messages)
        return isinstance(error, InputError)

    def add(self, *messages: Text, sort_key: tuple[object, ...] = ()) -> None:
        """Record errors. They are reported in order of `sort_key`, then in order of insertion."""
        self._sort_keys.update(dict.fromkeys(messages, sort_key))
        if len(self._sort_keys) > _MAX_COLLECTED_ERRORS:
            self.raise_errors()

    def build_error(self) -> InputError:
        messages = sorted(self._sort_keys, key=self._sort_keys.__getitem__)
        if len(messages) > MAX_REPORTED_ERRORS + 1:
            omitted_count = len(messages) - MAX_REPORTED_ERRORS
            messages[MAX_REPORTED_ERRORS:] = [Message("text.omitted_errors", count=omitted_count)]
        return InputError(*messages)

    def raise_errors(self) -> None:
        """Raise one `InputError` if any error was recorded."""
        if self:
            raise self.build_error()


def build_suggestion(name: str, valid: Iterable[str]) -> Message:
    """Suggest the valid name closest to `name`, or list the valid names if none is close."""
    names_by_key = {choice.casefold(): choice for choice in valid}
    if matches := get_close_matches(name.casefold(), names_by_key, n=1):
        return Message("text.suggestion", name=names_by_key[matches[0]])
    if not names_by_key:
        return Message("text.no_choices")
    return Message("text.choices", names=sorted(names_by_key.values()))


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return `build_suggestion` as English text, for a plugin's own error messages."""
    return str(build_suggestion(name, valid))
