"""Conformance checks for channel sets."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from formrisk.conformance.assertions import (
    Checks,
    is_close,
    require_arguments_unmodified,
    require_array,
    require_condition,
    require_deterministic,
    require_serializable,
)
from formrisk.conformance.reference_parts import PLATE, TRAY, build_permutation, load_test_part
from formrisk.conformance.synthetic_case import (
    EXAMPLE_FIELD_NAMES,
    EXAMPLE_READINGS,
    build_example_inputs,
    clear_input_values,
)
from formrisk.core.arrays import Ints
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.errors import InputError
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message, Text
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Locations

LOCATION_COUNT = 200


def build_checks(channel_set: ChannelSet) -> Checks:
    checker = _ChannelChecker(channel_set)
    return {
        "values": checker.check_values,
        "node permutation": checker.check_permutation,
        "masked values": checker.check_masked_values,
        "determinism": lambda: require_deterministic(checker.evaluate, "evaluate"),
        "save and load": lambda: require_serializable(checker.expected, "evaluate"),
        "arguments untouched": checker.check_arguments_unmodified,
    }


def require_declared_channels(
    declared: Sequence[Channel], values_and_row_counts: Sequence[tuple[ChannelValues, int]]
) -> None:
    """Require that the values have the expected row counts and together contain exactly `declared`."""
    for values, row_count in values_and_row_counts:
        require_condition(
            isinstance(values, ChannelValues), Message("conformance_data.invalid_channel_values")
        )
        require_array(values.values, "ChannelValues.values", (row_count, len(values.channels)), "floats")
        require_array(values.valid, "ChannelValues.valid", values.values.shape, "booleans")
    names = [channel.name for channel in declared]
    require_condition(
        len(set(names)) == len(names), Message("conformance_data.duplicate_channel_name", names=names)
    )
    returned = [channel for values, _ in values_and_row_counts for channel in values.channels]
    require_condition(
        sorted(map(repr, returned)) == sorted(map(repr, declared)),
        Message(
            "conformance_data.undeclared_channels",
            declared=names,
            returned=[channel.name for channel in returned],
        ),
    )


def _sample_locations(design: Design) -> Locations:
    rng = np.random.default_rng(0)
    triangle = rng.integers(len(design.surface.triangles), size=LOCATION_COUNT)
    return Locations(triangle, rng.dirichlet(np.ones(3), LOCATION_COUNT))


def _find_differing_channels(
    first: ChannelValues, second: ChannelValues, rows: Ints | slice = slice(None)
) -> list[str]:
    """Return the names of the channels in which `second` differs from `rows` of `first`."""
    return [
        name
        for column, name in enumerate(first.names)
        if not np.array_equal(valid := first.valid[rows, column], second.valid[:, column])
        or not is_close(first.values[rows, column][valid], second.values[valid, column])
    ]


class _ChannelChecker:
    def __init__(self, channel_set: ChannelSet) -> None:
        self.channel_set = channel_set

    def evaluate(self, inputs: Inputs | None = None, rows: Ints | slice = slice(None)) -> ChannelValues:
        design = load_test_part(TRAY)
        return self.channel_set.evaluate(
            design, inputs or build_example_inputs(design), _sample_locations(design)[rows]
        )

    @cached_property
    def expected(self) -> ChannelValues:
        return self.evaluate()

    def check_values(self) -> Text:
        require_declared_channels(self.channel_set.channels(), [(self.expected, LOCATION_COUNT)])
        require_condition(
            self.expected.valid.any(),
            Message(
                "conformance_data.no_valid_values", readings=EXAMPLE_READINGS, fields=EXAMPLE_FIELD_NAMES
            ),
        )
        plate = load_test_part(PLATE)
        try:
            plate_values = self.channel_set.evaluate(
                plate, build_example_inputs(plate), _sample_locations(plate)
            )
        except InputError as error:
            return Message(
                "conformance.part_unsupported", checked_part=TRAY, rejected_part=PLATE, reason=error.message
            )
        require_declared_channels(self.channel_set.channels(), [(plate_values, LOCATION_COUNT)])
        return ""

    def check_permutation(self) -> None:
        order = build_permutation(LOCATION_COUNT)
        for rows in (order, order[: LOCATION_COUNT // 10]):
            names = _find_differing_channels(self.expected, self.evaluate(rows=rows), rows)
            require_condition(
                not names,
                Message("conformance_data.channels_depend_on_query", channels=names),
            )

    def check_masked_values(self) -> None:
        if not self.channel_set.per_case:
            names = _find_differing_channels(self.expected, self.evaluate(Inputs()))
            require_condition(not names, Message("conformance_data.channels_depend_on_case", channels=names))
            return
        for inputs in (Inputs(), clear_input_values(build_example_inputs(load_test_part(TRAY)))):
            try:
                actual = self.evaluate(inputs)
            except InputError:
                continue  # Rejecting missing inputs is valid: no value is fabricated.
            expected_values = np.where(actual.valid, self.expected.values, 0)
            actual_values = np.where(actual.valid, actual.values, 0)
            names = [
                name
                for name, *pair in zip(actual.names, expected_values.T, actual_values.T, strict=True)
                if not is_close(*pair)
            ]
            require_condition(
                not names,
                Message("conformance_data.missing_inputs_marked_valid", channels=names),
            )

    def check_arguments_unmodified(self) -> None:
        design = load_test_part(TRAY)
        require_arguments_unmodified(
            self.channel_set.evaluate,
            "evaluate",
            design,
            build_example_inputs(design),
            _sample_locations(design),
        )
