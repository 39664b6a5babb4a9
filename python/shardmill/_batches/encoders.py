"""Python values as MDS cells, for the values that the native writer does not encode by itself."""

from __future__ import annotations

import io
import json
import pickle
import reprlib
import struct
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from .._errors import InvalidError, warn
from .values import AXIS_FORMATS, DTYPE_CODES, array_parameters, decoder, pillow

Encode = Callable[[Any], bytes]


# Each is also the builtin that mosaicml-streaming raises in the same place.
class WrongTypeError(InvalidError, AttributeError, TypeError):
    """A value of the wrong type, or an unknown encoding."""


class OutOfRangeError(InvalidError, OverflowError):
    """A number too large for its column."""


class WrongFieldError(InvalidError, KeyError):
    """A column that the sample lacks, or encoded bytes of the wrong size."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class ColumnEncoder:
    """Encodes one column, and names the row and column in every error."""

    def __init__(self, name: str, encoding: str) -> None:
        self._column = f"column {json.dumps(name, ensure_ascii=False)}"
        self._encoding = encoding
        encode = _encoder(encoding) if isinstance(encoding, str) else None
        if encode is None:
            known = ", ".join([*_ENCODERS, "ndarray[:TYPE[:SHAPE]]"])
            raise WrongTypeError(f"{self._column}: {encoding!r} is no MDS encoding; use {known}")
        self._encode = encode
        self._decode = bytes.decode if encoding == "str" else decoder(encoding)

    def __call__(self, value: Any, row: int, size: int | None) -> bytes:
        """`size` is that of every cell, if the encoding fixes it."""
        try:
            return self._checked(value, size) if isinstance(value, bytes) else self._encode(value)
        except (AttributeError, TypeError) as error:
            raise WrongTypeError(self._at(row, error)) from error
        except OverflowError as error:
            raise OutOfRangeError(self._at(row, error)) from error
        except WrongFieldError as error:
            raise WrongFieldError(self._at(row, error)) from None
        except ValueError as error:
            raise InvalidError(self._at(row, error)) from error

    def missing(self, row: int) -> Exception:
        return WrongFieldError(self._at(row, "the sample has no such key; every column needs one"))

    def _checked(self, cell: bytes, size: int | None) -> bytes:
        """Bytes count as already encoded, whatever the encoding."""
        if size not in (None, len(cell)):
            raise WrongFieldError(f"{self._encoding} takes {size} bytes, not {len(cell)}")
        if self._decode:
            self._decode(cell)
        return cell

    def _at(self, row: int, cause: object) -> str:
        return f"row {row}, {self._column}: {cause}"


def _encoder(encoding: str) -> Encode | None:
    if encoding.partition(":")[0] != "ndarray":
        return _ENCODERS.get(encoding)
    try:
        dtype, shape = array_parameters(encoding)
    except ValueError:
        return None
    return partial(_array, dtype, shape) if dtype in (None, *DTYPE_CODES) else None


def _wrong_type(value: object, wanted: str) -> TypeError:
    if value is None:
        return TypeError(f"None is not {wanted}; only the json and pkl encodings can hold it")
    found = f"{reprlib.repr(value)} is {type(value).__name__}"
    return TypeError(f"{found}, not {wanted}; convert it, or choose another encoding")


def _only(kind: type, encode: Encode, value: Any) -> bytes:
    if not isinstance(value, kind):
        raise _wrong_type(value, kind.__name__)
    return encode(value)


def _text(value: object) -> bytes:
    return str(value).encode()


def _scalar(value: Any) -> Any:
    """The Python number, or the digits, inside a numpy or torch scalar."""
    import numpy as np

    array = np.asarray(value)
    number = array.item() if array.size == 1 and array.dtype.kind in "biufUO" else None
    if not isinstance(number, str) and not hasattr(number, "__float__"):
        raise _wrong_type(value, "a number")
    return number


def _integer(dtype: str, value: Any) -> bytes:
    number = _scalar(value)
    whole = int(number)
    if whole != number and not isinstance(number, str):
        raise ValueError(f"{number} is not whole, as {dtype} needs; round it, or choose a float")
    try:
        return whole.to_bytes(DTYPE_CODES[dtype] // 8, "little", signed=dtype.startswith("int"))
    except OverflowError:
        raise OverflowError(f"{whole} does not fit {dtype}; choose a wider encoding") from None


def _float(dtype: str, letter: str, value: Any) -> bytes:
    """A fraction is rounded to the column's precision. An integer must stay what it is."""
    number = _scalar(value)
    try:
        cell = struct.pack(letter, float(number))
    except OverflowError:
        raise OverflowError(f"{number} does not fit {dtype}; choose a wider encoding") from None
    (stored,) = struct.unpack(letter, cell)
    if isinstance(number, int) and stored != number:
        raise ValueError(f"{dtype} would change {number} to {stored}; choose a wider encoding")
    return cell


def _array(dtype: str | None, shape: tuple[int, ...] | None, value: Any) -> bytes:
    import numpy as np

    if not isinstance(value, np.ndarray | np.generic):
        raise _wrong_type(value, "a numpy array")
    if np.ma.is_masked(value):
        raise ValueError("the array has masked elements, which MDS cannot hold; call filled()")
    name = value.dtype.name
    if name not in DTYPE_CODES or dtype not in (None, name):
        wanted = dtype or f"one of {', '.join(DTYPE_CODES)}"
        raise ValueError(f"the array's dtype is {name}, not {wanted}; convert it with astype")
    if shape not in (None, value.shape):
        raise ValueError(f"the array's shape is {value.shape}, not {shape}")
    if not 0 < value.ndim < 64:
        raise ValueError(f"an ndarray needs 1 to 63 axes, and this has {value.ndim}")
    header = b"" if dtype else bytes([DTYPE_CODES[name]])
    if shape is None:
        width = sum(max(value.shape) >> bits > 0 for bits in (8, 16, 32))
        layout = f"<B{value.ndim}{AXIS_FORMATS[width]}"
        header += struct.pack(layout, value.ndim << 2 | width, *value.shape)
    # Naming the type drops a foreign byte order.
    return header + value.astype(name, copy=False).tobytes()


def _json(value: Any) -> bytes:
    return json.dumps(value, default=_json_array).encode()


def _json_array(value: Any) -> Any:
    import numpy as np

    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "mM":
        raise _wrong_type(value, "JSON")
    return value.tolist()


def _image(encode: Encode, value: Any) -> bytes:
    return _only(pillow().Image, encode, value)


def _raw_image(image: Any) -> bytes:
    if image.mode in ("P", "PA"):
        warn("the pil encoding drops an image's palette; png keeps it")
    mode = image.mode.encode()
    return b"".join([struct.pack("<3I", *image.size, len(mode)), mode, image.tobytes()])


def _saved(file_format: str, image: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, format=file_format)
    return file.getvalue()


def _jpeg(image: Any) -> bytes:
    """The file that the image came from, which loses no quality, unless the image was edited."""
    if image.format in ("JPEG", "MPO") and getattr(image, "filename", None):
        try:
            stored = Path(image.filename).read_bytes()
        except FileNotFoundError:
            return _saved("JPEG", image)
        original = pillow().open(io.BytesIO(stored))
        alike = (original.size, original.mode) == (image.size, image.mode)
        # Pillow empties `tile` when it decodes, and no edit comes before that.
        if alike and (image.tile or original.tobytes() == image.tobytes()):
            return stored
    return _saved("JPEG", image)


def _counted(cells: Sequence[bytes]) -> bytes:
    return b"".join([struct.pack(f"<{1 + len(cells)}I", len(cells), *map(len, cells)), *cells])


def _image_list(encode: Encode, images: list[Any]) -> bytes:
    return bytes(4) + _counted([_image(encode, image) for image in images])


_IMAGES: dict[str, Encode] = {"pil": _raw_image, "jpeg": _jpeg, "png": partial(_saved, "PNG")}
_ENCODERS: dict[str, Encode] = {
    "bytes": partial(_only, bytes, bytes),
    "str": partial(_only, str, str.encode),
    "int": partial(_only, int, partial(_integer, "int64")),
    **{name: partial(_integer, name) for name in DTYPE_CODES if "int" in name},
    "float16": partial(_float, "float16", "<e"),
    "float32": partial(_float, "float32", "<f"),
    "float64": partial(_float, "float64", "<d"),
    "str_int": partial(_only, int, lambda value: _text(int(value))),
    "str_float": partial(_only, float, _text),
    "str_decimal": partial(_only, Decimal, _text),
    "json": _json,
    "pkl": pickle.dumps,
    **{name: partial(_image, encode) for name, encode in _IMAGES.items()},
    **{
        f"list[{name}]": partial(_only, list, partial(_image_list, encode))
        for name, encode in _IMAGES.items()
    },
    "jpeg_array": _counted,
    "jpegarray": _counted,
}
