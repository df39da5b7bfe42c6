"""Resolves the physical inputs that a residual declares, and reports every missing one."""

from collections.abc import Iterator, Mapping

import numpy as np

from formrisk.channels.point_fields import Column
from formrisk.core.arrays import Floats
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.examples import PreparedResidual
from formrisk.core.inputs import Inputs, PointField
from formrisk.core.labels import Output
from formrisk.core.messages import Message, Text, join_sentences
from formrisk.core.residual_contract import Acts, Given, Need, Residual
from formrisk.core.surface import Design
from formrisk.intake.tables.name_normalization import fold
from formrisk.intake.tables.point_tables import field_name
from formrisk.intake.tables.units import convert, is_unit, split_unit


def find_manifest_errors(residual: Residual, outputs: Mapping[str, Output | None]) -> Iterator[Text]:
    """Yield the errors that do not depend on a case. An output is None until its unit and axes are known."""
    model_fields = type(residual).model_fields
    requirements: dict[str, Acts | Need] = {**residual.acts_on(), **residual.needs()}
    for parameter, need in requirements.items():
        value = getattr(residual, parameter)
        if value is None:
            missing = Message("physics.missing_parameter", parameter=parameter)
            yield join_sentences([missing, model_fields[parameter].description or ""])
        elif isinstance(need, Need):
            if isinstance(value, int | float) and (error := _check_range(parameter, np.array([value]), need)):
                yield error
        elif value not in outputs:
            suggestion = build_suggestion(value, outputs)
            yield Message("physics.unknown_target", parameter=parameter, target=value, suggestion=suggestion)
        elif (output := outputs[value]) and (error := _check_target(parameter, value, output, need)):
            yield error
    if len(set(_iter_time_axes(residual, outputs))) > 1:
        yield Message("physics.different_target_times")


def _check_target(parameter: str, target: str, output: Output, requirement: Acts) -> Message | None:
    """Return why the residual cannot act on `output`, or None if it can."""
    if output.kind == "binary":
        return Message("physics.binary_target", parameter=parameter, target=target)
    if output.kind == "categorical":
        return Message("physics.categorical_target", parameter=parameter, target=target)
    if requirement.vector and not output.components:
        return Message("physics.expected_vector_target", parameter=parameter, target=target)
    if output.components and not requirement.vector:
        return Message("physics.expected_scalar_target", parameter=parameter, target=target)
    if requirement.history and not output.times:
        return Message("physics.target_without_times", parameter=parameter, target=target)
    if convert(0.0, output.unit, requirement.unit) is not None:
        return None
    if not output.unit:
        return Message(
            "physics.target_without_unit", parameter=parameter, target=target, expected_unit=requirement.unit
        )
    return Message(
        "physics.incompatible_target_unit",
        parameter=parameter,
        target=target,
        unit=output.unit,
        expected_unit=requirement.unit,
    )


def get_target_times(residual: Residual, outputs: Mapping[str, Output | None]) -> tuple[float, ...]:
    return next(_iter_time_axes(residual, outputs), ())


def _iter_time_axes(residual: Residual, outputs: Mapping[str, Output | None]) -> Iterator[tuple[float, ...]]:
    for name in residual.get_output_names().values():
        if (output := outputs.get(name)) and output.times:
            yield output.times


def find_case_errors(
    residual: Residual, inputs: Inputs, times: tuple[float, ...], has_fixture: bool
) -> Iterator[Text]:
    """Yield the errors in the `inputs` of one case that can be detected without its CAD."""
    for parameter, need in residual.needs().items():
        if need.unit is not None and isinstance(name := getattr(residual, parameter), str):
            try:
                _resolve_source(parameter, name, need, inputs)
            except InputError as error:
                yield error.message
    for requirement in residual.lacks(inputs, times, has_fixture):
        yield Message("physics.missing_requirement", requirement=requirement)


def prepare_case(
    residual: Residual, design: Design, inputs: Inputs, outputs: Mapping[str, Output], rotation: Floats
) -> PreparedResidual:
    """Validate one case and return the residual's operators.

    `design` and `inputs` are in the machine frame. `rotation` maps the CAD frame to the machine frame.
    """
    times = get_target_times(residual, outputs)
    errors = [
        *find_manifest_errors(residual, outputs),
        *find_case_errors(residual, inputs, times, bool(inputs.fixture)),
    ]
    if errors:
        raise InputError(*errors)
    case = Given(_evaluate_quantities(residual, design, inputs), times, inputs)
    conversions = {}
    for parameter, requirement in residual.acts_on().items():
        zero_and_one = convert(np.arange(2.0), outputs[getattr(residual, parameter)].unit, requirement.unit)
        assert zero_and_one is not None
        conversions[parameter] = float(zero_and_one[1] - zero_and_one[0]), float(zero_and_one[0])
    operators = {
        name: array.astype(np.float32) if getattr(array, "dtype", None) == np.float64 else array
        for name, array in residual.prepare(design, case).items()
    }
    return PreparedResidual(operators, conversions, rotation)


def _evaluate_quantities(residual: Residual, design: Design, inputs: Inputs) -> dict[str, Floats]:
    values = {}
    for parameter, need in residual.needs().items():
        if need.unit is None:
            continue
        if not isinstance(source := getattr(residual, parameter), str):
            values[parameter] = np.full(len(design.grid), float(source))
            continue
        source_inputs = Inputs(fields={field_name(source): _resolve_source(parameter, source, need, inputs)})
        values[parameter] = Column(source).values(design, source_inputs, design.grid.locations)
        if missing_count := np.isnan(values[parameter]).sum():
            raise InputError(
                Message(
                    "physics.incomplete_source",
                    parameter=parameter,
                    source=source,
                    missing_count=missing_count,
                    node_count=len(design.grid),
                )
            )
    return values


def _resolve_source(parameter: str, name: str, need: Need, inputs: Inputs) -> PointField:
    """Return the process channel or `inputs` column `name`, converted to `need.unit`."""
    readings = [
        reading for channel, reading in inputs.process.items() if fold(channel) == fold(split_unit(name)[0])
    ]
    columns = [column for column in inputs.fields if fold(column) == fold(field_name(name))]
    if readings and columns:
        raise InputError(Message("physics.ambiguous_source", parameter=parameter, source=name))
    if readings:
        if not readings[0].observed or isinstance(readings[0].value, str):
            if readings[0].imputed:
                raise InputError(Message("physics.interpolated_source", parameter=parameter, source=name))
            raise InputError(Message("physics.non_numeric_source", parameter=parameter, source=name))
        field, unit = PointField(None, np.array([readings[0].value], float)), readings[0].unit
    elif columns:
        field = inputs.fields[columns[0]]
        suffix = columns[0].partition("_")[2].rpartition("_")[2]
        # The suffix of `conductivity_w_m_k` is not the unit kelvin.
        unit = suffix if is_unit(suffix) and is_unit(need.unit or "") else ""
        if not np.isfinite(field.values).any():
            raise InputError(Message("physics.empty_source", parameter=parameter, source=name))
    else:
        suggestion = build_suggestion(name, [*inputs.process, *inputs.fields])
        raise InputError(
            Message("physics.unknown_source", parameter=parameter, source=name, suggestion=suggestion)
        )
    values = _convert_source(parameter, name, field.values, unit, need.unit or "")
    if reason := _check_range(parameter, values, need):
        raise InputError(
            Message("physics.source_out_of_range", parameter=parameter, source=name, reason=reason)
        )
    return PointField(field.xyz, values)


def _convert_source(parameter: str, source: str, values: Floats, unit: str, expected_unit: str) -> Floats:
    """Convert `values` from `unit`. If `unit` is empty, they are assumed to be in `expected_unit`."""
    if not unit or _normalize_unit(unit) == _normalize_unit(expected_unit):
        return values
    if (converted := convert(values, unit, expected_unit)) is not None:
        return converted
    if not expected_unit:
        raise InputError(
            Message("physics.source_not_dimensionless", parameter=parameter, source=source, unit=unit)
        )
    raise InputError(
        Message(
            "physics.incompatible_source_unit",
            parameter=parameter,
            source=source,
            unit=unit,
            expected_unit=expected_unit,
        )
    )


def _normalize_unit(unit: str) -> str:
    return "".join(filter(str.isalnum, unit.replace("²", "2").replace("³", "3")))


def _check_range(parameter: str, values: Floats, need: Need) -> Message | None:
    if np.nanmin(values) < need.least:
        return Message(
            "physics.below_minimum", parameter=parameter, limit=need.least, value=np.nanmin(values)
        )
    if np.nanmax(values) > need.most:
        return Message("physics.above_maximum", parameter=parameter, limit=need.most, value=np.nanmax(values))
    return None
