"""Tables of many columns, which every reader must match by name."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.training import loader_of

NAMES = [f"c{number}" for number in range(20_000)]
ROW = {name: number for number, name in enumerate(NAMES)}


@pytest.fixture(scope="module")
def table():
    return pa.Table.from_pylist([ROW])


def test_wide_mds_is_read_selected_and_loaded(table, out):
    sm.from_arrow(table).write_mds(out, encodings=dict.fromkeys(NAMES, "int64"))
    assert list(sm.read_mds(out).iter_rows()) == [ROW]
    (row,) = sm.read_mds(out, columns=NAMES[::-2]).iter_rows()
    assert list(row.items()) == list(ROW.items())[::-2]
    (batch,) = loader_of(sm.read_mds(out), batch_size=1)
    assert {name: values.item() for name, values in batch.items()} == ROW


def test_wide_files_with_their_columns_in_opposite_orders_are_joined(table, tmp_path):
    pq.write_table(table, tmp_path / "a.parquet")
    pq.write_table(table.select(range(len(NAMES))[::-1]), tmp_path / "b.parquet")
    assert list(sm.read(tmp_path).iter_rows()) == [ROW, ROW]
