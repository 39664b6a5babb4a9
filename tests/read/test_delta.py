"""Delta tables give the rows that `deltalake` gives. Iceberg and Hudi folders are refused."""

import datetime as dt
import json
import pickle
import random
import shutil
from decimal import Decimal

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support import delta, training
from tests.support.command import convert, failure, run
from tests.support.folders import files_of
from tests.support.servers import Status

pytestmark = pytest.mark.filterwarnings("error::shardmill.ShardmillWarning")


def rows(first, count):
    ids = range(first, first + count)
    return pa.table(
        {
            "id": ids,
            "part": [["a", "b c/é=%", None][number % 3] for number in ids],
            "meta": [{"n": number, "tags": [{"name": str(number)}]} for number in ids],
        }
    )


def rows_of(dataset):
    return delta.by_id(pa.table(dataset).to_pylist())


def ids_of(dataset):
    return pa.table(dataset.select("id"))["id"].to_pylist()


@pytest.fixture
def table(tmp_path):
    """Version 0 has 30 rows, 1 adds as many, 2 deletes some and 3 changes one."""
    folder = tmp_path / "table"
    delta.write(folder, rows(0, 30), partition_by=["part"])
    delta.write(folder, rows(30, 30), mode="append")
    deltalake.DeltaTable(folder).delete("id % 7 = 0")
    deltalake.DeltaTable(folder).update(predicate="id = 1", updates={"id": "1000"})
    return folder


def with_vectors(folder, seed, files=3, each=500, storage="iup"):
    """A table of small row groups with deleted rows, and the ids that are left, in order."""
    choose, groups = random.Random(seed), deltalake.WriterProperties(max_row_group_size=60)
    for file in range(files):
        table = training.numbered(each, file * each)
        options = {"configuration": delta.WITH_VECTORS, "writer_properties": groups}
        delta.write(folder, table, mode="append", **options)
    left = []
    for add in sorted(delta.logged(folder, "add"), key=lambda add: add["path"]):
        start = choose.randrange(each)
        gone = {*choose.sample(range(each), choose.choice([1, 40, 400])), 0, each - 1}
        gone |= set(range(start, min(each, start + choose.choice([0, 130, each]))))
        delta.delete_rows(folder, add, gone, choose.choice(storage))
        ids = pq.read_table(folder / add["path"])["id"].to_pylist()
        left += [number for row, number in enumerate(ids) if row not in gone]
    return left


@pytest.mark.parametrize("version", [None, 0, 1, 2, 3])
def test_each_version_gives_its_rows(table, version):
    expected = delta.reference_rows(table, version)
    dataset = sm.read_delta(table, version=version)
    assert (rows_of(dataset), dataset.count()) == (expected, len(expected))


def test_a_table_is_recognised_however_it_is_read(table):
    expected = delta.reference_rows(table)
    for dataset in (sm.read(table), sm.read_parquet(table), sm.read(f"{table}/*/*.parquet")):
        assert rows_of(dataset) == expected
    info = json.loads(run("info", table, "--json", "--delta-version", 1).stdout)
    assert (info["format"], info["version"], info["rows"]) == ("delta", 1, 60)


def test_a_table_is_read_on_every_store(bucket, tmp_path, table):
    deltalake.DeltaTable(table).create_checkpoint()
    url = bucket.upload(table, "table")
    assert rows_of(sm.read(url)) == delta.reference_rows(table)
    assert rows_of(sm.read(f"{url}/part=a")) == rows_of(sm.read(table / "part=a"))
    left = with_vectors(tmp_path / "vectors", seed=6, files=1, storage="u")
    assert ids_of(sm.read(bucket.upload(tmp_path / "vectors", "vectors"))) == left


def test_a_checkpoint_stands_for_the_commits_that_are_gone(table):
    deltalake.DeltaTable(table).create_checkpoint()
    delta.write(table, rows(100, 5), mode="append")
    for version in range(3):
        (table / f"_delta_log/{version:020}.json").unlink()
    assert rows_of(sm.read(table)) == delta.reference_rows(table)
    assert "no longer gives version 1" in failure("head", table, "--delta-version", 1)
    assert "no version 9; the newest is --delta-version 4" in failure(
        "head", table, "--delta-version", 9
    )


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_a_partition_folder_gives_the_rows_of_that_partition(tmp_path, mapping):
    options = {"partition_by": ["part"], "configuration": {"delta.columnMapping.mode": mapping}}
    delta.write(tmp_path, rows(0, 30), **options)
    deltalake.DeltaTable(tmp_path).delete("id < 9")
    folders = {"a": "a", "b%20c%2F%C3%A9%3D%25": "b c/é=%", "__HIVE_DEFAULT_PARTITION__": None}
    for folder, value in folders.items():
        expected = [row for row in delta.reference_rows(tmp_path) if row["part"] == value]
        assert rows_of(sm.read(tmp_path / f"part={folder}")) == expected != []
    assert sm.read([tmp_path / f"part={name}" for name in folders]).count() == 21
    assert "has no files in part=z/" in failure("head", tmp_path / "part=z")


def test_partition_values_have_the_types_of_the_table(tmp_path):
    columns = {
        "small": pa.array([-3, None], pa.int8()),
        "flag": [True, False],
        "ratio": [0.1, 2.0],
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
        "day": [dt.date(2024, 2, 29), None],
        "at": pa.array([dt.datetime(2024, 1, 2, 3, 4, 5, 6)] * 2, pa.timestamp("us", "UTC")),
        "local": pa.array([dt.datetime(1969, 1, 2, 3)] * 2, pa.timestamp("us")),
        "code": ["007", "x"],
    }
    written = pa.table({"id": [1, 2], **columns})
    delta.write(tmp_path, written, partition_by=list(columns))
    assert sm.read(tmp_path).schema == written.schema
    assert rows_of(sm.read(tmp_path)) == delta.reference_rows(tmp_path) == written.to_pylist()
    assert sorted(row["code"] for row in sm.read(tmp_path).select("code").iter_rows()) == [
        "007",
        "x",
    ]


def test_an_added_column_or_member_is_null_in_older_files(tmp_path, out):
    delta.write(tmp_path / "t", pa.table({"id": [1], "s": [{"a": 1}]}))
    newer = pa.table({"id": [2], "s": [{"a": 2, "b": "x"}], "more": [3]})
    delta.write(tmp_path / "t", newer, mode="append", schema_mode="merge")
    assert rows_of(sm.read(tmp_path / "t")) == delta.reference_rows(tmp_path / "t")
    convert(tmp_path / "t", out)
    assert rows_of(sm.read(out)) == delta.reference_rows(tmp_path / "t")


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_follow_renames_and_drops(tmp_path, mode):
    delta.write(tmp_path, rows(0, 9), configuration={"delta.columnMapping.mode": mode})
    assert rows_of(sm.read(tmp_path)) == rows(0, 9).to_pylist()

    def change(fields):
        fields[1]["name"], fields[2]["name"] = "meta", "part"
        members = fields[2]["type"]["fields"]
        members[1]["type"]["elementType"]["fields"][0]["name"] = "label"
        del members[0]

    delta.change_schema(tmp_path, change)
    assert rows_of(sm.read(tmp_path)) == delta.reference_rows(tmp_path)
    assert rows_of(sm.read(tmp_path))[3] == {
        "id": 3,
        "meta": "a",
        "part": {"tags": [{"label": "3"}]},
    }


def test_files_of_sparks_timestamps_and_narrower_types_get_the_tables(tmp_path):
    moments = [dt.datetime(9999, 12, 31, tzinfo=dt.UTC), None]
    wide = pa.table({"id": [1, 2], "at": pa.array(moments, pa.timestamp("us", "UTC"))})
    delta.write(tmp_path, wide)
    narrow = pa.table({"ID": pa.array([1, 2], pa.int32()), "at": wide["at"]})
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(narrow, tmp_path / "old.parquet", **old)
    [add] = delta.logged(tmp_path, "add")
    own = {"path": "old.parquet", "size": (tmp_path / "old.parquet").stat().st_size}
    delta.commit(
        tmp_path, {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | own}
    )
    assert pa.table(sm.read(tmp_path)) == wide


@pytest.mark.parametrize("seed", range(6))
def test_deleted_rows_are_gone_however_the_table_is_divided(tmp_path, seed):
    left = with_vectors(tmp_path, seed)
    assert [row["id"] for row in delta.reference_rows(tmp_path)] == sorted(left)
    dataset = sm.read(tmp_path)
    assert (ids_of(dataset), dataset.count()) == (left, len(left))
    for count in (2, 7, 41):
        parts = dataset.split(count)
        assert [number for part in parts for number in ids_of(part)] == left
        assert [part.count() for part in parts] == [len(ids_of(part)) for part in parts]


@pytest.mark.parametrize("seed", range(3))
def test_the_loader_gives_each_live_row_once_and_resumes_on_other_ranks(tmp_path, seed):
    left = with_vectors(tmp_path, seed)
    dataset, options = sm.read(tmp_path), {"drop_last": False, "shuffle": True}
    whole = training.ids(training.loader_of(dataset, batch_size=4, **options))
    assert sorted(training.flat(whole)) == sorted(left)
    _, state = training.state_after(training.loader_of(dataset, batch_size=4, **options), 3)
    ranks = training.on_ranks(dataset, 2, state, batch_size=2, **options)
    assert sorted(training.flat(training.flat(ranks))) == sorted(training.flat(whole[3:]))
    part = dataset.split(3)[1]
    assert training.flat(
        training.ids(training.loader_of(part, batch_size=4, shuffle=False, drop_last=False))
    ) == ids_of(part)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_checkpoint_is_refused_once_other_rows_are_deleted(tmp_path, streamed):
    delta.write(tmp_path, training.numbered(50), configuration=delta.WITH_VECTORS)
    add = delta.delete_rows(tmp_path, delta.logged(tmp_path, "add")[0], {1})

    def loader():
        dataset = sm.read(tmp_path)
        return training.loader_of(
            dataset.filter(pc.field("id") >= 0) if streamed else dataset, batch_size=4
        )

    _, state = training.state_after(loader(), 1)
    delta.delete_rows(tmp_path, add, {2})
    with pytest.raises(ValueError, match="dataset"):
        loader().load_state_dict(state)
    assert set(training.flat(training.ids(loader()))) <= set(range(50)) - {2}


def test_a_later_commit_changes_no_open_dataset_or_pickle(table, out, executor):
    dataset, expected = sm.read(table), delta.reference_rows(table)
    pickled = pickle.dumps(dataset)
    delta.write(table, rows(500, 3), mode="overwrite")
    assert rows_of(dataset) == rows_of(pickle.loads(pickled)) == expected
    executor.TASK_BYTES = 2000
    dataset.write_parquet(out, max_file_size="1MiB", executor="ray")
    assert rows_of(sm.read(out)) == expected


def test_a_stopped_job_goes_on_with_its_version_after_a_commit(s3, tmp_path, out):
    left = with_vectors(tmp_path / "t", seed=1, files=2, each=30_000)
    flags = ("--shard-size", "256kB", "--resume")
    s3.proxy.inject(Status(403), method="PUT", path="shard.00004")
    failure("convert", tmp_path / "t", "-o", s3.url("out"), *flags)
    convert(tmp_path / "t", out, *flags)
    delta.commit(tmp_path / "t", {"add": {**delta.logged(tmp_path / "t", "add")[0], "path": "new"}})
    done = run("convert", tmp_path / "t", "-o", s3.url("out"), *flags, "--json")
    assert "goes on with version 3" in done.stderr
    assert 0 < json.loads(done.stdout)["resumed_rows"] < len(left)
    shards = {name: data for name, data in files_of(out).items() if name != "index.json"}
    assert shards.items() <= s3.files("out").items() and ids_of(sm.read(s3.url("out"))) == left


def test_the_parts_of_a_job_array_read_one_version(table, out):
    expected = delta.reference_rows(table)
    convert(table, out, "--part", "0/2")
    deltalake.DeltaTable(table).delete("id > 10")
    convert(table, out, "--part", "1/2")
    assert rows_of(sm.read(out)) == expected


def test_files_are_joined_undecoded_only_if_no_row_of_them_is_deleted(tmp_path):
    delta.write(tmp_path / "t", training.numbered(70_000), configuration=delta.WITH_VECTORS)
    [add] = delta.logged(tmp_path / "t", "add")
    convert(tmp_path / "t", tmp_path / "a.parquet")
    assert pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(0).compression == "SNAPPY"
    delta.delete_rows(tmp_path / "t", add, {5})
    assert convert(tmp_path / "t", tmp_path / "b.parquet")["rows"] == 69_999


def test_a_table_without_rows_has_its_columns(tmp_path):
    deltalake.DeltaTable.create(tmp_path, schema=pa.schema({"id": pa.int64()}))
    assert pa.table(sm.read(tmp_path)) == pa.table({"id": pa.array([], pa.int64())})


def test_a_shallow_clone_is_read_only_within_its_own_store(tmp_path, s3):
    delta.write(tmp_path / "source one", rows(0, 5))
    [add] = delta.logged(tmp_path / "source one", "add")
    deltalake.DeltaTable.create(tmp_path / "clone", schema=rows(0, 1).schema)
    delta.commit(
        tmp_path / "clone",
        {"add": add | {"path": (tmp_path / "source one" / add["path"]).as_uri()}},
    )
    assert rows_of(sm.read(tmp_path / "clone")) == rows(0, 5).to_pylist()
    assert "another store" in failure("head", s3.upload(tmp_path / "clone", "clone"))


@pytest.mark.parametrize("feature", ["fromTheFuture", "catalogManaged", "variantType"])
def test_a_feature_that_cannot_be_honoured_is_refused_by_name(tmp_path, feature):
    delta.write(tmp_path, rows(0, 3))
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    features = {"readerFeatures": [feature], "writerFeatures": [feature, "inCommitTimestamp"]}
    delta.commit(tmp_path, {"protocol": versions | features})
    if feature == "catalogManaged":
        timestamps = {"configuration": {"delta.enableInCommitTimestamps": "true"}}
        delta.commit(tmp_path, {"metaData": delta.logged(tmp_path, "metaData")[0] | timestamps})
    if feature == "variantType":
        assert sm.read(tmp_path).count() == 3
        delta.change_schema(tmp_path, lambda fields: fields[1].update(type="variant"))
    message = failure("head", tmp_path)
    assert feature in message and "from_arrow" in message


def test_a_damaged_table_is_an_error_with_its_cause(table, tmp_path):
    shutil.copytree(table, tmp_path / "vacuumed")
    for file in (tmp_path / "vacuumed").glob("part=a/*"):
        file.unlink()
    assert "VACUUM" in failure("convert", tmp_path / "vacuumed", "-o", tmp_path / "a.jsonl")
    (table / f"_delta_log/{1:020}.json").unlink()
    assert "the Delta table cannot be read" in failure("head", table)
    with_vectors(tmp_path / "vectors", seed=6, files=1, storage="u")
    [file] = (tmp_path / "vectors").glob("deletion_vector*")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert "checksum" in failure("head", tmp_path / "vectors")


def test_a_table_among_other_files_is_not_read_as_bare_parquet(table, tmp_path):
    pq.write_table(rows(0, 1), tmp_path / "a.parquet")
    assert f"{table} is a Delta table" in failure("head", tmp_path)
    assert "one at a time" in run("head", table, tmp_path / "a.parquet", status=2).stderr
    assert "is no Delta table" in failure("head", tmp_path / "a.parquet", "--from", "delta")
    assert "deleted or old rows" in run("head", *table.glob("part=a/*")).stderr
    (table / "notes.csv").write_text("n\n1\n")
    assert sm.read(table / "*.csv").count() == 1


ICEBERG = "metadata/00001-3f2504e0-4f89-41d3-9a0c-0305e82c3301.metadata.json"


@pytest.mark.parametrize("inner", ["", "data", "data/day=1", "**/*.parquet", "data/*/*", ".."])
@pytest.mark.parametrize(
    ("kind", "marks"),
    [
        ("Iceberg", [ICEBERG]),
        ("Iceberg", ["metadata/v2.gz.metadata.json"]),
        ("Hudi", [".hoodie/hoodie.properties", "data/day=1/.hoodie_partition_metadata"]),
    ],
)
def test_iceberg_and_hudi_are_refused_with_the_way_to_read_them(tmp_path, kind, marks, inner):
    for name in [*marks, "data/day=1/a.parquet"]:
        (tmp_path / "t" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows(0, 1), tmp_path / "t" / name)
    with pytest.raises(ValueError, match=f"{kind} table.*from_arrow"):
        sm.read_parquet(tmp_path / "t" / inner)


def test_a_pattern_or_a_link_finds_a_partitions_files_wherever_they_lie(tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    delta.write(tmp_path / "t", rows(0, 9), partition_by=["part"], configuration=mapped)
    for pattern, count in {"part=*": 9, "part=a/*.parquet": 3, "part={a,b*}/*": 6}.items():
        assert sm.read(tmp_path / "t" / pattern).count() == count
    delta.write(tmp_path / "u", rows(0, 9), partition_by=["part"])
    deltalake.DeltaTable(tmp_path / "u").delete("id = 3")
    (tmp_path / "link").symlink_to("u/part=a")
    assert ids_of(sm.read(tmp_path / "link")) == [0, 6]


def test_an_empty_partition_value_is_no_null_and_an_empty_commit_is_damage(tmp_path):
    delta.write(tmp_path, pa.table({"id": [1, 2], "p": ["", None]}), partition_by=["p"])
    assert rows_of(sm.read(tmp_path)) == delta.reference_rows(tmp_path)
    (tmp_path / f"_delta_log/{1:020}.json").touch()
    assert "1.json is empty" in failure("head", tmp_path)
