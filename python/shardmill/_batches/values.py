"""The bytes of an MDS cell as the Python value that mosaicml-streaming gives for them."""

from __future__ import annotations

import io
import json
import pickle
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from .._errors import InvalidError

# The byte that starts an `ndarray` of no fixed type.
DTYPE_CODES = {
    "uint8": 8,
    "int8": 9,
    "uint16": 16,
    "int16": 17,
    "float16": 18,
    "uint32": 32,
    "int32": 33,
    "float32": 34,
    "uint64": 64,
    "int64": 65,
    "float64": 66,
}
_DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items()}

# The `struct` letter for the lengths of an array's axes, by the low bits of its header.
AXIS_FORMATS = "BHIQ"


def array_parameters(encoding: str) -> tuple[str | None, tuple[int, ...] | None]:
    """The type and the shape that `ndarray[:TYPE[:SHAPE]]` fixes."""
    dtype, _, shape = encoding.partition(":")[2].partition(":")
    return dtype or None, tuple(map(int, shape.split(","))) if shape else None


def decoder(encoding: str, *, unpickle: bool = False) -> Callable[[Any], Any] | None:
    """What turns a stored cell into its value, or None if the cell is its own value.

    Unpickling runs code chosen by the dataset's author, so `pkl` stays bytes without `unpickle`.
    """
    if encoding.partition(":")[0] == "ndarray":
        decode: Callable[[Any], Any] = partial(_array, *array_parameters(encoding))
    elif encoding in _DECODERS and (unpickle or encoding != "pkl"):
        decode = _DECODERS[encoding]
    else:
        return None

    def checked(cell: Any) -> Any:
        try:
            return None if cell is None else decode(cell)
        except _DAMAGE as error:
            raise InvalidError(f"the bytes are not a valid {encoding} value: {error}") from error

    return checked


def _array(dtype: str | None, shape: tuple[int, ...] | None, cell: bytes) -> Any:
    import numpy as np

    start = 0
    if dtype is None:
        dtype, start = _DTYPE_NAMES[cell[0]], 1
    if shape is None:
        axes = struct.Struct(f"<{cell[start] >> 2}{AXIS_FORMATS[cell[start] & 3]}")
        shape = axes.unpack_from(cell, start + 1)
        start += 1 + axes.size
    # The copy is aligned and writable, as torch wants it.
    return np.frombuffer(cell, dtype, offset=start).reshape(shape).copy()


def pillow() -> Any:
    """The module `PIL.Image`."""
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("image columns need Pillow; run `pip install pillow`") from error
    return Image


def _raw_image(cell: bytes) -> Any:
    width, height, mode_size = struct.unpack_from("<3I", cell)
    mode, pixels = cell[12 : 12 + mode_size].decode(), cell[12 + mode_size :]
    # Pillow allocates the image before it counts the bytes. No mode has under a bit a pixel.
    if width * height > 8 * len(pixels):
        raise ValueError(f"{len(pixels)} bytes cannot hold {width} by {height} pixels")
    return pillow().frombytes(mode, (width, height), pixels)


def _image_file(cell: bytes) -> Any:
    return pillow().open(io.BytesIO(cell))


def _images(decode: Callable[[bytes], Any], start: int, cell: bytes) -> list[Any]:
    """The count is at `start`, then come the sizes, then the images."""
    (count,) = struct.unpack_from("<I", cell, start)
    sizes = struct.unpack_from(f"<{count}I", cell, start + 4)
    images, start = [], start + 4 + 4 * count
    for size in sizes:
        images.append(decode(cell[start : start + size]))
        start += size
    return images


def _decimal(cell: str | bytes) -> Decimal:
    return Decimal(cell if isinstance(cell, str) else cell.decode())


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "json": json.loads,
    "str_int": int,
    "str_float": float,
    "str_decimal": _decimal,
    "pkl": pickle.loads,
    "pil": _raw_image,
    "jpeg": _image_file,
    "png": _image_file,
    "jpeg_array": partial(_images, _image_file, 0),
    "jpegarray": partial(_images, _image_file, 0),
    "list[pil]": partial(_images, _raw_image, 4),
    "list[jpeg]": partial(_images, _image_file, 4),
    "list[png]": partial(_images, _image_file, 4),
}
_DAMAGE = (ArithmeticError, LookupError, OSError, ValueError, pickle.PickleError, struct.error)
