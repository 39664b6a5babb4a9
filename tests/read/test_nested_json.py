"""Nested JSON reaches MDS, text, rows and the loader as it was written, and Arrow as structs."""

import csv
import json
import random
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support import reference, training
from tests.support.command import convert, failure, run
from tests.support.folders import encodings_of, files_of, index_of, shards_of

pytestmark = pytest.mark.filterwarnings("error::shardmill.ShardmillWarning")

CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": 2}}
CHATS = [
    {"id": 0, "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "call": CALL}]},
    {
        "id": 1,
        "messages": [{"call": {"arguments": {"days": 2.5}}, "role": "tool", "content": None}],
    },
    {"id": 2, "messages": []},
    {"id": 3, "messages": None},
]
LATE = {"id": 18_000, "messages": [{"role": "user", "content": "", "weight": 0, "parts": [{}]}]}


def save(file, rows, **options):
    file.write_text("".join(json.dumps(row, **options) + "\n" for row in rows))
    return file


def assert_as_written(found, rows):
    """Python takes 2 for 2.0, and dicts in any order for equal."""
    ordered = [{name: row[name] for name in rows[0]} for row in reference.plain(found)]
    assert json.dumps(ordered) == json.dumps(rows)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def loaded(dataset):
    batches = training.loader_of(dataset, batch_size=500, drop_last=False, shuffle=True)
    rows = [
        dict(zip(it, row, strict=True)) for it in batches for row in zip(*it.values(), strict=True)
    ]
    return sorted(rows, key=lambda row: row["id"])


@pytest.fixture
def chats(tmp_path):
    return save(tmp_path / "chats.jsonl", CHATS)


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """The rows and a file of them. The last has new keys and types, past the sample."""
    plain = [{"role": "user", "content": "x" * 150}]
    rows = [*({"id": number, "messages": plain} for number in range(1, 18_000)), LATE]
    return rows, save(tmp_path_factory.mktemp("late") / "late.jsonl", rows)


def value_of(choose, depth):
    kind = choose.randrange(5 if depth > 0 else 3)
    if kind == 3:
        return [value_of(choose, depth - 1) for _ in range(choose.randrange(3))]
    if kind == 4:
        return {
            key: value_of(choose, depth - 1) for key in choose.sample('abé"', choose.randrange(4))
        }
    return choose.choice([2, 2.0, -0.0, 1e300, 2**70, "", "é\n😀\\", True, None, float("inf")])


@pytest.mark.parametrize("seed", range(8))
def test_any_nested_value_reaches_each_consumer_unchanged(tmp_path, out, seed):
    choose = random.Random(seed)
    rows = [
        {"id": number, "v": {"x": value_of(choose, 3)}} for number in range(choose.choice([3, 60]))
    ]
    dataset = sm.read(save(tmp_path / "a.jsonl", rows, ensure_ascii=seed % 2 == 0))
    dataset.write_mds(out)
    for source in (dataset, sm.read(out)):
        assert_as_written(source.iter_rows(), rows)
        assert_as_written(loaded(source), rows)
        source.write_jsonl(tmp_path / "b.jsonl", overwrite=True)
        assert_as_written(lines((tmp_path / "b.jsonl").read_text()), rows)


def test_shards_have_the_bytes_that_mosaicml_writes_however_the_file_is_spaced(tmp_path, out):
    (tmp_path / "a.json").write_text(json.dumps(CHATS, indent=2, ensure_ascii=False))
    convert(tmp_path / "a.json", out, "--hash", "none")
    theirs = reference.write(tmp_path / "theirs", {"id": "int64", "messages": "json"}, CHATS)
    assert shards_of(files_of(out)) == shards_of(files_of(theirs))


def test_the_command_keeps_values_from_a_pipe_in_head_and_in_csv(chats, tmp_path):
    for source, options in ((chats, {}), ("-", {"input": chats.read_text()})):
        for command in (["head", "--json"], ["convert", "-o", "-", "--to", "jsonl"]):
            done = run(*command, source, **options)
            assert_as_written(lines(done.stdout), CHATS)
            assert done.stderr == ""
    cells = csv.DictReader(run("convert", chats, "-o", "-", "--to", "csv").stdout.splitlines())
    assert_as_written(
        [{"id": int(it["id"]), "messages": json.loads(it["messages"] or "null")} for it in cells],
        CHATS,
    )


def test_a_late_key_is_no_error_and_no_bad_row(late, out, tmp_path):
    rows, file = late
    for dataset in (sm.read(file), sm.read(file, bad_rows="skip")):
        assert dataset.count() == len(rows)
        assert_as_written(dataset.iter_rows(), rows)
        assert dataset.write_mds(out, overwrite=True).skipped_rows == 0
    assert_as_written(loaded(sm.read(file)), rows)
    assert_as_written(sm.read(out).iter_rows(), rows)
    assert json.loads(pa.table(sm.read(out))["messages"][-1].as_py()) == LATE["messages"]
    assert all("unfit_columns" not in shard for shard in index_of(out)["shards"])


def test_parts_and_cluster_tasks_keep_a_late_key(late, tmp_path, executor):
    rows, file = late
    executor.TASK_BYTES = 500_000
    sm.read(file).write_mds(tmp_path / "ray", executor="ray")
    for part in (1, 0):
        sm.read(file).write_mds(tmp_path / "array", part=(part, 2))
    for name in ("ray", "array"):
        assert_as_written(sm.read(tmp_path / name).iter_rows(), rows)
        assert len(pa.table(sm.read(tmp_path / name))) == len(rows)


def test_a_filter_sees_structs_and_changes_nothing(late, chats):
    has_one = lambda batch: [bool(it) and it[0]["role"] != "x" for it in batch["messages"]]  # noqa: E731
    assert_as_written(sm.read(chats).filter(has_one).iter_rows(), CHATS[:2])
    rows, file = late
    for predicate in (pc.field("id") > 0, pc.list_value_length(pc.field("messages")) > 0, has_one):
        assert_as_written(
            sm.read(file).filter(predicate).select("messages", "id").iter_rows(), rows
        )


def test_arrow_keeps_its_structs_and_warns_once_of_what_they_add(chats, out, tmp_path):
    sm.read(chats).write_mds(out)
    for dataset in (sm.read(chats), sm.read(out)):
        assert pa.types.is_struct(dataset.schema.field("messages").type.value_type)
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            assert pa.table(dataset)["messages"][0][0].as_py()["call"] is None
        [warning] = told
        assert 'schema={"messages": "json"}' in str(warning.message)
    done = run("convert", chats, "-o", tmp_path / "a.parquet")
    assert done.stderr.count("--schema messages=json") == 1
    assert (
        run("convert", chats, "-o", tmp_path / "b.parquet", "--schema", "messages=json").stderr
        == ""
    )
    assert_as_written(sm.read(tmp_path / "b.parquet").iter_rows(), CHATS)


def test_values_that_a_struct_holds_exactly_bring_no_warning(tmp_path):
    rows = [{"m": {"a": 1, "b": [0.5, 2.0]}, "top": 1}, {"m": None, "top": 0.5}]
    sm.read(save(tmp_path / "a.jsonl", rows)).write_parquet(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == rows


def test_lists_of_numbers_stay_arrays_and_tell_when_they_widen(tmp_path, out):
    rows = [{"tokens": [1, 2], "scores": [2, 0.5]}] * 2
    dataset = sm.read(save(tmp_path / "a.jsonl", rows))
    assert_as_written(dataset.iter_rows(), rows)
    with pytest.warns(sm.ShardmillWarning, match='"scores": "json"'):
        dataset.write_mds(out)
    assert encodings_of(out) == {"tokens": "ndarray:int64", "scores": "ndarray:float64"}
    [batch] = training.loader_of(dataset.select("tokens"), batch_size=2)
    assert batch["tokens"].dtype == np.int64


@pytest.mark.parametrize("row", [{"id": 0, "new": 1}, {"id": 0, "messages": [{"new": 1}]}])
def test_skipping_is_never_advised_for_a_new_key(late, tmp_path, row):
    file = save(tmp_path / "a.jsonl", [*late[0][:-1], row])
    message = failure("convert", file, "-o", tmp_path / "a.parquet")
    assert 'the key "new"' in message and "--infer-all" in message and "--bad-rows" not in message
    assert ("--schema messages=json" in message) == ("messages" in row)


def test_an_append_keeps_the_type_for_as_long_as_it_holds_the_rows(chats, tmp_path, out):
    convert(chats, out)
    typed, fewer = sm.read(out).schema, [{"id": 4, "messages": [{"role": "user"}]}]
    convert(save(tmp_path / "fewer.jsonl", fewer), out, "--append")
    assert sm.read(out).schema == typed
    for _ in range(2):
        convert(save(tmp_path / "more.jsonl", [LATE]), out, "--append")
    assert_as_written(sm.read(out).iter_rows(), [*CHATS, *fewer, LATE, LATE])
    assert len(pa.table(sm.read(out))) == 7


@pytest.mark.parametrize("odd", ['"content": 7', '"content": "\\ud83d"', '"role": "again"'])
def test_a_filter_is_never_shown_another_value_than_was_written(late, tmp_path, odd):
    file = save(tmp_path / "a.jsonl", late[0][:-1])
    file.write_text(file.read_text() + '{"id": 0, "messages": [{"role": "user", ' + odd + "}]}\n")
    keep_all = lambda batch: [True] * len(batch["id"])  # noqa: E731
    assert sm.read(file).filter(pc.field("id") >= 0).count() == len(late[0])
    with pytest.raises(ValueError, match=r'column "messages": .*"messages": "json"'):
        sm.read(file).filter(keep_all).count()
    with pytest.warns(sm.ShardmillWarning, match="skipped line"):
        assert sm.read(file, bad_rows="skip").filter(keep_all).count() == len(late[0]) - 1
