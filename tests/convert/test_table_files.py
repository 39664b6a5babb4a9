"""A table of several pages reads the same in other tools, also when they skip by its statistics."""

import csv
import json

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.tables import parquet_file

ROWS = 50_001
NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


@pytest.fixture(scope="module")
def table():
    """Columns whose values repeat and whose values do not, with and without nulls."""
    rng, columns = np.random.default_rng(0), {}
    for name, distinct in (("one", 1), ("few", 300), ("many", ROWS)):
        places = rng.integers(0, distinct, ROWS)
        vocabularies = {
            kind: rng.integers(0, 256, (distinct, int(kind[1])), np.uint8).view(kind).ravel()
            for kind in NUMBERS
        }
        vocabularies["f4"] = rng.standard_normal(distinct, np.float32)
        vocabularies["f8"] = rng.standard_normal(distinct).round(5) * 10.0 ** rng.integers(-1, 4)
        texts = [f'{n}é,"'[: n % 9] + "x" * (n % 50) for n in range(distinct)]
        vocabularies["text"] = np.array(texts, object)
        for kind, vocabulary in vocabularies.items():
            nulls = rng.random(ROWS) < rng.choice([0, 0.3])
            nulls[20_000:40_000] |= rng.random() < 0.2
            columns[f"{name}_{kind}"] = pa.array(vocabulary[places], mask=nulls)
    return pa.table({"id": np.arange(ROWS), "sorted": np.arange(ROWS) // 700, **columns})


@pytest.fixture(scope="module")
def dataset(table, tmp_path_factory):
    return sm.read(parquet_file(tmp_path_factory.mktemp("table"), table, row_group_size=17_000))


@pytest.mark.parametrize("codec", ["zstd:3", "gzip:1"])
def test_parquet_reads_whole_and_filtered_in_other_tools(table, dataset, tmp_path, codec):
    dataset.write_parquet(file := tmp_path / "all.parquet", compression=codec)
    assert pq.read_table(file).equals(table)
    assert pl.read_parquet(file).equals(pl.from_arrow(table))
    for name in table.column_names:
        for bound in pc.min_max(table[name]).values():
            ids = table.filter(pc.equal(table[name], bound))["id"].to_pylist()
            query = f"SELECT id FROM read_parquet(?) WHERE {name} = ? ORDER BY id"
            found = duckdb.execute(query, [str(file), bound.as_py()]).fetchnumpy()["id"]
            assert found.tolist() == ids, name
            frame = pl.scan_parquet(file).filter(pl.col(name) == bound.as_py()).select("id")
            assert frame.collect()["id"].to_list() == ids, name


def test_text_formats_spell_every_cell_as_python_does(table, dataset, tmp_path):
    names = [name for name in table.column_names if not name.endswith("f4")]
    rows, some = table.select(names)[:3000].to_pylist(), dataset.select(*names).limit(3000)
    some.write_csv(tmp_path / "all.csv")
    with open(tmp_path / "all.csv", encoding="utf-8", newline="") as file:
        cells = [["" if value is None else str(value) for value in row.values()] for row in rows]
        assert list(csv.reader(file)) == [names, *cells]
    some.write_jsonl(tmp_path / "all.jsonl")
    lines = [json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows]
    assert (tmp_path / "all.jsonl").read_text("utf-8").splitlines() == lines
