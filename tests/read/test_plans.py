"""What follows from a plan: the columns that are read, its memory, and what its parts share."""

import json
import os
import pickle
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import shardmill as sm
from tests.support.folders import encodings_of
from tests.support.tables import parquet_file

ROWS = 200


@pytest.fixture
def fat(tmp_path):
    """20 MB, nearly all of it in `text`."""
    texts = [os.urandom(50_000).hex() for _ in range(ROWS)]
    table = {"id": range(ROWS), "score": [n % 2 for n in range(ROWS)], "text": texts}
    (tmp_path / "fat").mkdir()
    options = {"compression": "none", "use_dictionary": False, "write_batch_size": 4}
    return parquet_file(tmp_path / "fat", table, "0.parquet", **options)


def test_columns_that_no_step_needs_are_not_fetched(s3, fat):
    dataset = sm.read(s3.upload(fat.parent, "in")).filter(pc.field("score") > 0).limit(50)
    s3.proxy.requests.clear()
    assert pa.table(dataset.select("id"))["id"].to_pylist() == list(range(1, 100, 2))
    ranges = [r.headers["Range"][6:].split("-") for r in s3.proxy.requests if r.method == "GET"]
    assert sum(int(end) - int(start) for start, end in ranges) < 2 << 20


@pytest.mark.parametrize(
    "keep",
    [pc.field("meta", "a") > 1, pc.field(1) > 1, pc.field("a b") > 1, lambda it: it["a b"] > 1],
    ids=["nested", "by number", "with a space", "function"],
)
def test_a_filter_gets_its_columns_however_it_names_them(tmp_path, keep):
    table = {"id": [7, 8], "a b": [1, 2], "meta": [{"a": 1}, {"a": 2}]}
    dataset = sm.read(parquet_file(tmp_path, table)).filter(keep)
    assert list(dataset.select("id").iter_rows()) == [{"id": 8}]
    with pytest.raises(ValueError, match='"a b", "meta"'):
        list(dataset.select("absent").iter_rows())


def test_a_later_selection_does_not_change_which_rows_are_bad(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1, "n": 1}\n{"id": 2, "n": "x"}\n')
    schema = pa.schema({"id": pa.int64(), "n": pa.int64()})
    dataset = sm.read(tmp_path / "a.jsonl", schema=schema, bad_rows="skip")
    with pytest.warns(sm.ShardmillWarning):
        assert dataset.filter(pc.field("id") > 0).select("id").count() == 1


PEAK = """
import sys, shardmill as sm
dataset = sm.read(sys.argv[1], memory="128MiB", threads=2)
{}.write_parquet(sys.argv[2])
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "plan",
    [
        "dataset.filter(lambda it: it['score'] > 0).select('id')",
        "dataset.map_batches(lambda it: it, batch_format='arrow').select('id')",
    ],
)
def test_a_selected_column_keeps_no_other_alive(fat, tmp_path, plan):
    for copy in range(1, 50):
        os.link(fat, fat.with_name(f"{copy}.parquet"))
    line = [sys.executable, "-c", PEAK.format(plan), fat.parent, tmp_path / "ids.parquet"]
    # Python, numpy and pyarrow take about 100 MiB of their own.
    assert int(subprocess.check_output(line)) < 128 + 200


def lines(folder):
    """Nulls only in the last file, and far past the rows that planning looks at."""
    folder.mkdir()
    for number in range(4):
        rows = ({"id": n, "note": None if number == 3 and n % 2 else "x"} for n in range(15_000))
        (folder / f"{number}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return sm.read(folder)


WHOLES = {
    "text files": lines,
    "parquet": lambda it: sm.read(parquet_file(it.parent, pa.table(lines(it)), row_group_size=900)),
    "a table": lambda it: sm.from_arrow(pa.table(lines(it))),
    "a limit": lambda it: lines(it).limit(59_000),
    "a function": lambda it: lines(it).map_batches(
        lambda batch: batch, batch_format="arrow", version="1"
    ),
}


@pytest.mark.filterwarnings("ignore:.*stored as json")
@pytest.mark.parametrize("whole", WHOLES)
def test_the_parts_of_a_split_choose_the_same_encodings(tmp_path, out, whole):
    dataset = WHOLES[whole](tmp_path / "in")
    for number, part in enumerate(dataset.split(4)):
        pickle.loads(pickle.dumps(part)).write_mds(out / f"{number}")
        assert encodings_of(out / f"{number}") == {"id": "int64", "note": "json"}
    sm.merge_index(out)
    assert pa.table(sm.read(out)) == pa.table(dataset)


def test_a_function_without_a_version_sees_only_the_rows_of_its_part(tmp_path, out):
    seen = []

    def note(batch):
        seen.extend(batch["id"].tolist())
        return batch["id"] >= 0

    rows = lines(tmp_path / "in").filter(note).split(4)[0].write_mds(out).rows
    assert sorted(seen) == list(range(rows))
