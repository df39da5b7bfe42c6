"""Read the vertices of a PLY file: ASCII, binary little-endian or binary big-endian."""

import warnings
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.core.records import record

MAX_HEADER_LINES = 10_000
BYTE_ORDER_BY_ENCODING = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
DTYPE_BY_PLY_TYPE = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
    **{f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)},
}


@record
class Property:
    name: str
    type: np.dtype
    length_type: np.dtype | None  # dtype of a list's length prefix; None for a scalar


@record
class Element:
    name: str
    count: int
    properties: list[Property]

    @property
    def has_lists(self) -> bool:
        return any(ply_property.length_type is not None for ply_property in self.properties)

    @property
    def scalars(self) -> list[Property]:
        return [ply_property for ply_property in self.properties if ply_property.length_type is None]


@record
class PlyHeader:
    is_binary: bool
    elements: list[Element]
    line_count: int


def read_ply_points(path: Path, max_points: int) -> Floats:
    """Return the (n, 3) vertex coordinates in file order. Elements after the vertices are not read."""
    with path.open("rb") as file:
        header = _read_header(file, path)
        names = [element.name for element in header.elements]
        if "vertex" not in names:
            raise InputError(Message("scans.missing_vertex_element", path=path))
        *preceding_elements, vertex = header.elements[: names.index("vertex") + 1]
        scalar_names = [ply_property.name for ply_property in vertex.scalars]
        if missing_axes := [axis for axis in "xyz" if axis not in scalar_names]:
            raise InputError(Message("scans.missing_axes", path=path, axes=missing_axes))
        if (max_row_count := max(element.count for element in [*preceding_elements, vertex])) > max_points:
            raise InputError(
                Message("scans.too_many_rows", path=path, row_count=max_row_count, limit=max_points)
            )
        columns = [scalar_names.index(axis) for axis in "xyz"]
        if header.is_binary:
            for element in preceding_elements:
                _read_binary_rows(file, element, path)
            rows = _read_binary_rows(file, vertex, path)
            points = np.stack([rows[f"f{column}"] for column in columns], axis=1)
        else:
            points = _read_ascii_points(
                file,
                vertex,
                columns,
                sum(element.count for element in preceding_elements),
                header.line_count,
                path,
            )
    if len(points) < vertex.count:
        raise InputError(
            Message("scans.truncated_ply", path=path, expected_count=vertex.count, point_count=len(points))
        )
    with np.errstate(invalid="ignore"):  # A signalling NaN is a missing point, like any NaN.
        return points.astype(np.float64, copy=False)


def _read_header(file: BinaryIO, path: Path) -> PlyHeader:
    if file.readline(16).removeprefix(b"\xef\xbb\xbf").strip().lower() != b"ply":
        raise InputError(Message("scans.missing_ply_signature", path=path))
    byte_order: str | None = None
    elements: list[Element] = []
    for line_number in range(2, MAX_HEADER_LINES):
        if not (line := file.readline(4096).decode("latin-1")):
            break
        match line.lower().split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", encoding, _] if encoding in BYTE_ORDER_BY_ENCODING:
                byte_order = BYTE_ORDER_BY_ENCODING[encoding]
            case ["element", name, count] if byte_order is not None and count.isdecimal():
                elements.append(Element(name, int(count), []))
            case ["property", "list", length, kind, name] if (
                elements and kind in DTYPE_BY_PLY_TYPE and DTYPE_BY_PLY_TYPE.get(length, "f")[0] != "f"
            ):
                types = (
                    np.dtype(f"{byte_order}{DTYPE_BY_PLY_TYPE[kind]}"),
                    np.dtype(f"{byte_order}{DTYPE_BY_PLY_TYPE[length]}"),
                )
                elements[-1].properties.append(Property(name, *types))
            case ["property", kind, name] if elements and kind in DTYPE_BY_PLY_TYPE:
                elements[-1].properties.append(
                    Property(name, np.dtype(f"{byte_order}{DTYPE_BY_PLY_TYPE[kind]}"), None)
                )
            case ["end_header"]:
                return PlyHeader(bool(byte_order), elements, line_number)
            case _:
                raise InputError(
                    Message("scans.invalid_header_line", path=path, line=line_number, text=line.strip()[:60])
                )
    raise InputError(Message("scans.missing_end_header", path=path))


def _read_binary_rows(file: BinaryIO, element: Element, path: Path) -> np.ndarray:
    """Read the scalar properties of `element` as fields f0, f1, ..., stopping at the end of the file."""
    row_dtype = np.dtype([("", ply_property.type) for ply_property in element.scalars])
    remaining_bytes = path.stat().st_size - file.tell()
    if element.has_lists:
        data = _read_scalar_bytes(file, element, remaining_bytes)
    else:
        data = file.read(min(element.count * row_dtype.itemsize, remaining_bytes))
    return (
        np.frombuffer(data, row_dtype, len(data) // row_dtype.itemsize) if row_dtype.itemsize else np.empty(0)
    )


def _read_scalar_bytes(file: BinaryIO, element: Element, remaining_bytes: int) -> bytes:
    """Read the rows sequentially and skip their list properties, which make the row length variable."""
    scalar_bytes = bytearray()
    for _ in range(element.count):
        for ply_property in element.properties:
            size = (
                ply_property.type.itemsize
                if ply_property.length_type is None
                else ply_property.length_type.itemsize
            )
            if (remaining_bytes := remaining_bytes - size) < 0:
                return bytes(scalar_bytes)
            if ply_property.length_type is None:
                scalar_bytes += file.read(size)
            else:
                list_bytes = (
                    abs(int(np.frombuffer(file.read(size), ply_property.length_type)[0]))
                    * ply_property.type.itemsize
                )
                file.seek(min(list_bytes, remaining_bytes), 1)
                remaining_bytes -= list_bytes
    return bytes(scalar_bytes)


def _read_ascii_points(
    file: BinaryIO, vertex: Element, columns: list[int], skip_count: int, header_line_count: int, path: Path
) -> Floats:
    body_offset = file.tell()

    def extract_scalars(line: bytes) -> list[bytes]:
        tokens = line.split()
        index = 0
        scalars = []
        for ply_property in vertex.properties:
            if ply_property.length_type is None:
                scalars.append(tokens[index])
            index += 1 if ply_property.length_type is None else 1 + abs(int(tokens[index]))
        return scalars

    lines = islice(filter(bytes.strip, file), skip_count, skip_count + vertex.count)
    rows = (b" ".join(extract_scalars(line)) for line in lines) if vertex.has_lists else lines
    try:
        # NumPy warns about an empty body, which the caller reports.
        with warnings.catch_warnings(action="ignore"):
            table = np.loadtxt(rows, ndmin=2, comments=None, encoding="latin-1")
        if not len(table):
            return np.empty((0, 3))
        if table.shape[1] == len(vertex.scalars):
            # Round to the declared type, so that ASCII and binary files give equal points.
            is_float32 = all(vertex.scalars[column].type == np.float32 for column in columns)
            with np.errstate(over="ignore"):
                return table[:, columns].astype(np.float32 if is_float32 else np.float64)
    except (ValueError, IndexError):
        pass
    file.seek(body_offset)
    numbered_lines = (pair for pair in enumerate(file, header_line_count + 1) if pair[1].strip())
    for point_count, (line_number, line) in enumerate(
        islice(numbered_lines, skip_count, skip_count + vertex.count)
    ):
        try:
            np.array(extract_scalars(line), dtype=float)
            if vertex.has_lists or len(line.split()) == len(vertex.properties):
                continue
        except (ValueError, IndexError):
            pass
        raise InputError(
            Message(
                "scans.invalid_vertex",
                path=path,
                line=line_number,
                text=line.strip()[:60].decode("latin-1"),
                expected_count=vertex.count,
                point_count=point_count,
            )
        )
    raise InputError(Message("scans.non_numeric_vertices", path=path))
