"""Test data, and an exact comparison of tables."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

DOCUMENT_ENCODINGS = {"id": "int64", "text": "str", "tokens": "ndarray:int32", "blob": "bytes"}


def documents(rows, seed=0):
    """Rows of about 500 bytes, with ids from 0."""
    rng = random.Random(seed)
    words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(500)] + ["é", "日本語", "🙂"]
    tokens = [rng.choices(range(50_000), k=rng.randint(1, 40)) for _ in range(rows)]
    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "text": [" ".join(rng.choices(words, k=rng.randint(0, 100))) for _ in range(rows)],
            "tokens": pa.array(tokens, pa.list_(pa.field("element", pa.int32()))),
            "blob": [rng.randbytes(rng.randint(0, 200)) for _ in range(rows)],
        }
    )


def write_parts(table, folder, parts=3, **options):
    folder.mkdir(parents=True, exist_ok=True)
    step = -(-len(table) // parts)
    options.setdefault("row_group_size", max(step // 3, 1))
    for part in range(parts):
        pq.write_table(table.slice(part * step, step), folder / f"{part:03}.parquet", **options)
    return folder


def parquet_file(folder, table, name="data.parquet", **options):
    pq.write_table(pa.table(table), folder / name, **options)
    return folder / name


def assert_same_values(found, expected):
    """NaN equals NaN, and 0.0 differs from -0.0 wherever a NaN is near."""
    assert found.column_names == expected.column_names
    for name, ours, theirs in zip(found.column_names, found, expected, strict=True):
        if not ours.equals(theirs):
            # Python's times would hide a loss of nanoseconds, so only a NaN excuses them.
            kind = str(theirs.type)
            assert "time64[ns]" not in kind or "float" in kind or "double" in kind, name
            assert list(map(repr, ours.to_pylist())) == list(map(repr, theirs.to_pylist())), name


def assert_same(found, expected):
    found = pa.table(found)
    assert found.schema.types == expected.schema.types
    assert_same_values(found, expected)
