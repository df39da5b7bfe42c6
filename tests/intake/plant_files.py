"""Writes small CSV and Excel tables for tests, and reads them as datasets."""

import csv
import io

import openpyxl
import xlwt

from formrisk.intake.dataset.table_dataset import TableDataset


def write_table_file(path, rows, separator=",", encoding="utf-8", merges=(), before=None, after=None):
    """Write `rows` in the format of the path's extension, or verbatim if `rows` is a string.

    `before` and `after` map worksheet names to rows, for the worksheets around the one named Data.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    sheets = {**(before or {}), "Data": rows, **(after or {})}
    if isinstance(rows, str):
        path.write_bytes(rows.encode(encoding))
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, sheet_rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in sheet_rows:
                sheet.append(row)
        for cell_range in merges:
            workbook["Data"].merge_cells(cell_range)
        workbook.save(path)
    elif path.suffix == ".xls":
        workbook = xlwt.Workbook()
        for name, sheet_rows in sheets.items():
            sheet = workbook.add_sheet(name)
            for row_index, row in enumerate(sheet_rows):
                for column_index, value in enumerate(row):
                    sheet.write(row_index, column_index, value)
        for cell_range in merges:
            left, top, right, bottom = openpyxl.utils.range_boundaries(cell_range)
            workbook.get_sheet("Data").merged_ranges.append((top - 1, bottom - 1, left - 1, right - 1))
        workbook.save(path)
    else:
        decimal_mark = "," if separator == ";" else "."
        text = io.StringIO()
        formatted_rows = (
            [str(value).replace(".", decimal_mark) if isinstance(value, float) else value for value in row]
            for row in rows
        )
        csv.writer(text, delimiter=separator).writerows(formatted_rows)
        path.write_bytes(text.getvalue().encode(encoding))
    return path


def read_dataset_cases(directory, table=None, **parameters):
    """Read cases.csv in `directory`, after writing `table` to it if set. Cases may use part.step as CAD."""
    (directory / "part.step").touch()
    if table is not None:
        write_table_file(directory / "cases.csv", table)
    dataset = TableDataset(**{"path": "cases.csv", "post_process": (), **parameters})
    return dataset.cases(directory, directory / "scratch")


def read_process_cases(directory, *sheets, **parameters):
    """Read the cases C1, C2, ..., one for each of `sheets`: a path, or the rows of a workbook."""
    paths = [
        sheet if hasattr(sheet, "name") else write_table_file(directory / f"run{i}.xlsx", sheet)
        for i, sheet in enumerate(sheets, 1)
    ]
    rows = [[f"C{i}", "part.step", path.name] for i, path in enumerate(paths, 1)]
    return read_dataset_cases(directory, [["case", "cad", "process"], *rows], **parameters)


def build_process_rows(*rows):
    return [["name", "value", "unit"], *map(list, rows)]


def get_process_values(case):
    return {name: reading.value for name, reading in case.inputs.process.items()}
