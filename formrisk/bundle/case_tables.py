"""The column conventions of inputs/cases.csv and inputs/process.csv."""

from collections.abc import Collection, Mapping

PROCESS_COLUMNS = ("case", "channel", "unit", "timing", "raw", "value", "observed", "imputed")
_RESERVED_COLUMNS = ("train_only", "evidence", "cad_to_machine", "heater_projection_valid")
_GROUP_COLUMN_PREFIX = "group."


def encode_group_column(column: str, file_columns: Collection[str]) -> str:
    """Return the stored name of a group column. It is prefixed if it is reserved or in `file_columns`."""
    is_reserved = column.casefold() in {*_RESERVED_COLUMNS, *file_columns}
    return _GROUP_COLUMN_PREFIX + column if is_reserved else column


def decode_case_groups(row: Mapping[str, str]) -> dict[str, str]:
    """Return the cells of `row` by group column. A prefixed column replaces the reserved one of its name."""
    prefixed = {
        column.removeprefix(_GROUP_COLUMN_PREFIX): value
        for column, value in row.items()
        if column.startswith(_GROUP_COLUMN_PREFIX)
    }
    shadowed = {column.casefold() for column in prefixed}
    return {column: value for column, value in row.items() if column.casefold() not in shadowed} | prefixed
