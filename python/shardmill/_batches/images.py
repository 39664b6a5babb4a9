"""PIL images that the user's code returns, as the bytes of image files."""

from __future__ import annotations

import io
import struct
import sys
from collections.abc import Sequence
from typing import Any

from .._errors import InvalidError
from .values import pillow

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_ORIENTATION = 0x0112
_TIFF_MODES = ("CMYK", "F", "I", "LAB", "PA", "YCbCr")


def encoded_images(place: str, values: Any) -> tuple[list[bytes | None], str] | None:
    """The cells and their MDS encoding, if each row is an image, a list of images or None."""
    image = getattr(sys.modules.get("PIL.Image"), "Image", None)
    is_objects = isinstance(values, Sequence) or getattr(values, "dtype", None) == "O"
    if image is None or not is_objects or isinstance(values, str | bytes):
        return None
    first = next((value for value in values if value is not None and not _is_empty(value)), None)
    is_list = isinstance(first, list | tuple)
    if not isinstance(first[0] if isinstance(first, list | tuple) else first, image):
        return None

    def file(value: Any) -> bytes:
        if not isinstance(value, image):
            raise InvalidError(
                f"{place} holds images and a {type(value).__name__}; give it one kind"
            )
        return _file(place, value)

    def files(row: Any) -> bytes:
        cells = [file(value) for value in (row if isinstance(row, list | tuple) else [row])]
        return b"".join(
            [struct.pack(f"<{2 + len(cells)}I", 0, len(cells), *map(len, cells)), *cells]
        )

    encode = files if is_list else file
    return [
        None if row is None else encode(row) for row in values
    ], "list[png]" if is_list else "png"


def _is_empty(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def _file(place: str, image: Any) -> bytes:
    """The current frame, without loss. Readers of the png encoding take TIFF files too."""
    if image.mode not in _PNG_MODES + _TIFF_MODES:
        raise InvalidError(f'{place} holds an image of mode {image.mode}; call its convert("RGB")')
    file = io.BytesIO()
    orientation = pillow().Exif()
    orientation.update(
        {tag: value for tag, value in image.getexif().items() if tag == _ORIENTATION}
    )
    image.save(file, format="PNG" if image.mode in _PNG_MODES else "TIFF", exif=orientation or b"")
    return file.getvalue()
