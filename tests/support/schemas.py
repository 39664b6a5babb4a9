"""Random Arrow tables: any nesting, extreme values, nulls wherever MDS can keep them."""

import random
import struct
from decimal import Decimal

import pyarrow as pa

INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)]
STRINGS = [pa.string(), pa.large_string(), pa.string_view()]
SCALARS = [
    *INTEGERS,
    *FLOATS,
    *BINARIES,
    *STRINGS,
    pa.bool_(),
    pa.decimal128(5, 0),
    pa.decimal128(38, 10),
    pa.decimal256(60, 30),
    pa.date32(),
    pa.time32("ms"),
    pa.time64("ns"),
    pa.timestamp("s"),
    pa.timestamp("us", "UTC"),
    pa.timestamp("ns", "Asia/Kolkata"),
    pa.duration("s"),
    pa.duration("ns"),
]
CHARACTERS = 'ab Z0"\\/\n\t\x00\x7fé\u2028日🙂'
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def random_table(seed):
    rng = random.Random(seed)
    rows = rng.choice([1, 2, 17, 60])
    columns = {}
    for number in range(rng.randint(1, 6)):
        kind = _type(rng, depth=3)
        nulls = rng.choice([0, 0, 0.2]) * (kind not in BINARIES)
        # The slice leaves an offset in every buffer.
        array = pa.array([_value(rng, kind, nulls) for _ in range(rows + 3)], kind).slice(3)
        if kind == pa.string() and rng.random() < 0.5:
            array = array.dictionary_encode()
        columns[f"{_text(rng)}{number}".replace("\x00", "")] = array
    return pa.table(columns)


def _type(rng, depth):
    def inner():
        return _type(rng, depth - 1)

    match rng.randrange(10) if depth else None:
        case 0:
            return rng.choice([pa.list_, pa.large_list])(inner())
        case 1:
            return pa.list_(rng.choice(INTEGERS + FLOATS), rng.choice([-1, 1, 4]))
        case 2:
            return pa.list_(inner(), 2)
        case 3:
            return pa.struct({f"f{number}": inner() for number in range(rng.randint(1, 3))})
        case 4:
            return pa.map_(rng.choice([pa.string(), pa.int64()]), inner())
    return rng.choice(SCALARS)


def _text(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.choice([0, 1, 5, 20])))


def _between(rng, low, high):
    return rng.choice([low, high, 0, rng.randint(low, high), rng.randint(low, high)])


def _value(rng, kind, nulls):
    types = pa.types
    if rng.random() < nulls:
        return None
    if types.is_struct(kind):
        return {field.name: _value(rng, field.type, nulls) for field in kind}
    if types.is_map(kind):
        keys = dict.fromkeys(_value(rng, kind.key_type, 0) for _ in range(rng.randint(0, 3)))
        return [(key, _value(rng, kind.item_type, nulls)) for key in keys]
    if types.is_nested(kind):
        length = getattr(kind, "list_size", rng.randint(0, 4))
        return [_value(rng, kind.value_type, nulls) for _ in range(length)]
    if kind in INTEGERS:
        low = -(1 << kind.bit_width - 1) if types.is_signed_integer(kind) else 0
        return _between(rng, low, low + (1 << kind.bit_width) - 1)
    if kind in FLOATS:
        letter = "efd"[FLOATS.index(kind)]
        (anything,) = struct.unpack(letter, rng.randbytes(kind.byte_width))
        return rng.choice([anything, anything, -0.0, 1.5, float("nan"), float("-inf")])
    if kind in BINARIES:
        return rng.randbytes(3 if kind == pa.binary(3) else rng.choice([0, 1, 20]))
    if kind in STRINGS:
        return _text(rng)
    if types.is_decimal(kind):
        largest = 10**kind.precision - 1
        return Decimal(f"{_between(rng, -largest, largest)}e-{kind.scale}")
    if types.is_date(kind):
        return _between(rng, -719_162, 2_932_896)
    if types.is_time(kind):
        return _between(rng, 0, 86_400 * PER_SECOND[kind.unit] - 1)
    if types.is_temporal(kind):
        limit = 4 * 10**9 * PER_SECOND[kind.unit]
        return _between(rng, -limit if types.is_duration(kind) else -limit // 8, limit)
    return rng.random() < 0.5
