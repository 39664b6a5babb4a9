"""Values for each MDS encoding, with the edges of each."""

import pickle
from decimal import Decimal

import numpy as np
from PIL import Image

from shardmill._batches.values import DTYPE_CODES

PICTURE = Image.effect_mandelbrot((24, 16), (-2, -1, 1, 1), 20).convert("RGB")
GRID = np.arange(6, dtype=np.int32).reshape(2, 3)
INTEGERS = [name for name in DTYPE_CODES if "int" in name]
FRACTIONS = [0.1, -0.0, 1e-60, float("nan"), float("inf"), 3, True, np.float32(0.1), "1.5"]
NESTED = {"é": [1, 2.5, None, float("nan")], "b": {"c": 2**70}}

VALUES = {
    "bytes": [b"", b"\0\xff", np.bytes_(b"x")],
    "str": ["", "naïve 🙂", np.str_("x"), "é".encode()],
    "int": [0, -(2**63), 2**63 - 1, True, bytes(8)],
    **{
        name: [np.iinfo(name).min, np.iinfo(name).max, np.int8(3), 2.0, True, np.True_, "12"]
        for name in INTEGERS
    },
    **{name: [*FRACTIONS, np.dtype(name).type(2.7)] for name in ("float16", "float32", "float64")},
    "str_int": [-(10**30)],
    "str_float": [0.1, 1e22, np.float64(1e-7)],
    "str_decimal": [Decimal("1.10"), Decimal("-1E+3")],
    "json": [NESTED, None, "text", (1, 2), GRID, b"[1]"],
    "pkl": [NESTED, {1, 2}, GRID],
    "ndarray": [GRID, GRID.T, np.ones(256, np.float16), np.ones((1, 65_536), np.uint8)],
    "ndarray:int32": [GRID, GRID.T, GRID[:, ::2], pickle.loads(pickle.dumps(GRID))],
    "ndarray:uint8": [np.ones(length, np.uint8) for length in (255, 256, 65_535, 65_536)],
    "ndarray:int32:2,3": [GRID, np.asfortranarray(GRID), GRID.tobytes()],
    "pil": [PICTURE, PICTURE.convert("L"), PICTURE.convert("1")],
    "jpeg": [PICTURE],
    "png": [PICTURE, PICTURE.convert("P")],
    **{f"list[{name}]": [[], [PICTURE, PICTURE.rotate(90)]] for name in ("pil", "jpeg", "png")},
}


def comparable(value):
    if isinstance(value, list):
        return list(map(comparable, value))
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.tobytes()
    return repr(value)
