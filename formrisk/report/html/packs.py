"""Serialises data for embedding in HTML. Arrays are compressed separately, to be decoded on demand."""

import json
import zlib
from base64 import b64encode
from typing import Any

import numpy as np
from markupsafe import Markup

from formrisk.core.arrays import Array
from formrisk.core.messages import Message

_SUPPORTED_DTYPES = ("uint8", "uint16", "int32", "float32", "float64")
_FALLBACK_DTYPE_BY_KIND = {"b": "uint8", "i": "int32", "u": "int32", "f": "float32"}


def pack_json(data: Any) -> Markup:
    """Return `data` as JSON with `<` escaped, so that no string can close the enclosing script element."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_encode_value)
    return Markup(text.replace("<", "\\u003c"))


def _encode_value(value: Message | Array) -> str | dict[str, Any]:
    return str(value) if isinstance(value, Message) else _pack_array(value)


def _pack_array(array: Array) -> dict[str, Any]:
    """Compress `array` losslessly. A byte shuffle (all first bytes, then all second) improves the ratio."""
    dtype_name = (
        array.dtype.name
        if array.dtype.name in _SUPPORTED_DTYPES
        else _FALLBACK_DTYPE_BY_KIND[array.dtype.kind]
    )
    flat_array = np.ascontiguousarray(array, np.dtype(dtype_name).newbyteorder("<")).reshape(-1)
    byte_planes = flat_array.view(np.uint8).reshape(-1, flat_array.itemsize).T.tobytes()
    # Z_RLE skips the LZ77 match search, which takes most of the time and gains little on measured values.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    data = b64encode(compressor.compress(byte_planes) + compressor.flush()).decode()
    return {"type": dtype_name, "shape": array.shape, "data": data}
