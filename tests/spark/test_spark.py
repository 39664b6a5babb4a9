"""`dataframe_to_mds` and the format `mds`, on real Spark."""

import datetime as dt
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

import shardmill as sm
from shardmill import spark as adapter
from shardmill.spark import dataframe_to_mds, infer_dataframe_schema
from tests.support import databricks, reference
from tests.support.cluster_checks import (
    PATIENCE,
    assert_only_dataset,
    attempts,
    bytes_below,
    eventually,
)
from tests.support.folders import encodings_of, files_of, index_of, shard_names
from tests.support.manual import follow
from tests.support.servers import Before, Hold, KeepNothing, Status
from tests.support.spark_sessions import HAS_SPARK_4, connect_settings, spark_session

pytestmark = pytest.mark.timeout(900)

ROWS = 400
CONNECT_SETTINGS, CONNECT_ADDRESS = connect_settings()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("spark")


@pytest.fixture(scope="module")
def spark(scratch):
    """Two cores, and two attempts at each task."""
    with spark_session("local[2,2]", scratch, **CONNECT_SETTINGS if HAS_SPARK_4 else {}) as session:
        yield session


@pytest.fixture(scope="module")
def connect(spark):
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(CONNECT_ADDRESS)
    yield session
    session.release_session_on_close = False
    session.client.close()


@pytest.fixture(params=["spark", "connect"] if HAS_SPARK_4 else ["spark"])
def session(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["moto", "volumes"])
def store(request, open_bucket):
    return open_bucket(request.param)


def numbered(spark, first=0, partitions=4):
    rows = spark.range(first, first + ROWS, 1, partitions)
    return rows.selectExpr("id", "repeat(string(id), 20) AS text")


def into(bucket, **more):
    return {
        "out": bucket.url("out"),
        "storage_options": bucket.proxy.options,
        "size_limit": 4000,
    } | more


def ids_of(folder):
    return [row["id"] for row in reference.read(folder)]


def test_the_dataset_is_that_of_the_original(spark, tmp_path):
    from streaming.base.converters import dataframe_to_mds as original

    frame = numbered(spark, partitions=2).selectExpr(
        "*", "float(id / 3) AS score", "decimal(id) AS price", "binary(text) AS blob"
    )
    for name, convert in {"ours": dataframe_to_mds, "theirs": original}.items():
        out = str(tmp_path / name)
        assert convert(
            frame, mds_kwargs={"out": out, "size_limit": "8kb", "compression": None}
        ) == (out, "")
    ours, theirs = files_of(tmp_path / "ours"), files_of(tmp_path / "theirs")
    assert [ours[name] for name in shard_names(ours)] == [
        theirs[name] for name in shard_names(theirs)
    ]
    assert sorted(map(os.path.basename, ours)) == sorted(map(os.path.basename, theirs))


@pytest.mark.skipif(not HAS_SPARK_4, reason="the page also shows Spark 4's data source")
def test_the_manuals_examples_run(spark, tmp_path):
    follow("reference/spark.md", tmp_path)


def test_the_guide_runs(spark, tmp_path):
    assert follow("guides/spark.md", tmp_path)["batch"]["tokens"].shape == (8, 128)


def test_rows_keep_partition_order_and_are_computed_once(session, out, tmp_path):
    def note(batches):
        for batch in batches:
            with open(tmp_path / "computed", "a") as log:
                log.write("." * len(batch))
            yield batch

    frame = numbered(session, partitions=8).where("id >= 100 AND id NOT BETWEEN 200 AND 249")
    dataframe_to_mds(frame.mapInArrow(note, frame.schema), mds_kwargs={"out": str(out)})
    ids = [*range(100, 200), *range(250, ROWS)]
    assert ids_of(out) == ids
    assert len((tmp_path / "computed").read_text()) == len(ids)
    assert index_of(out)["shards"][0]["compression"] == "zstd"
    assert ids_of(min(out.glob("part-*"))) == ids[:50]


def test_types_that_the_original_refuses_or_damages_convert(spark, out):
    from pyspark.ml.linalg import Vectors, VectorUDT
    from pyspark.sql.types import StructType

    vectors = [Vectors.dense(1.0, 2.0), Vectors.sparse(3, {1: 5.0}), Vectors.sparse(2, {})]
    frame = spark.createDataFrame(
        [(it,) for it in vectors], StructType().add("vector", VectorUDT())
    )
    frame = frame.selectExpr(
        "vector",
        "true AS flag",
        "tinyint(-5) AS byte",
        "smallint(-300) AS short",
        "timestamp'2024-02-29 12:00:00.123456Z' AS at",
        "timestamp_ntz'2024-02-29 12:00:00' AS wall",
        "date'2024-02-29' AS day",
        "cast(1.50 AS decimal(20, 2)) AS price",
        "named_struct('tags', array('a', NULL), 'big', 9007199254740993L) AS nested",
        "map('k', 1) AS pairs",
        "array(1, 2) AS `a.b`",
    )
    columns = infer_dataframe_schema(frame)
    dataframe_to_mds(frame, mds_kwargs={"out": str(out), "columns": columns})
    assert encodings_of(out) == columns
    rows = reference.plain(reference.read(out))
    assert [row.pop("vector") for row in rows] == [[1, 2], [0, 5, 0], [0, 0]]
    row = rows[0]
    assert dt.datetime.fromisoformat(row.pop("at").replace("Z", "+00:00")) == dt.datetime(
        2024, 2, 29, 12, 0, 0, 123456, dt.timezone.utc
    )
    assert row.pop("wall").startswith("2024-02-29T12:00:00")
    assert row == {
        "flag": 1,
        "byte": -5,
        "short": -300,
        "day": "2024-02-29",
        "price": Decimal("1.50"),
        "nested": {"tags": ["a", None], "big": 9007199254740993},
        "pairs": {"k": 1},
        "a.b": [1, 2],
    }


@pytest.mark.parametrize(
    "columns",
    [{"idd": "int64"}, {"id": "strr"}, {"id": "str"}, {"id": "png"}, {"blob": "json"}],
    ids=str,
)
def test_mistaken_columns_raise_what_the_original_does(spark, out, columns):
    from streaming.base.converters import infer_dataframe_schema as original

    frame = numbered(spark).selectExpr("id", "binary(text) AS blob")
    with pytest.raises(ValueError) as theirs:
        original(frame, columns)
    with pytest.raises(ValueError) as ours:
        dataframe_to_mds(frame, mds_kwargs={"out": str(out), "columns": columns})
    assert str(ours.value) == str(theirs.value)
    assert not out.exists()


def test_mistaken_arguments_and_empty_frames_leave_nothing(spark, out):
    frame, place = numbered(spark), {"out": str(out)}
    for message, arguments in [
        ("None or Empty", (None, True, place)),
        ("None or Empty", (frame.limit(0), True, place)),
        ("None or Empty", (frame.where("id % 500 > 450"), True, place)),
        ("`out`", (frame,)),
        ("`columns`", (frame, True, place, list)),
        ("shard_size", (frame, True, place | {"shard_size": 1})),
    ]:
        with pytest.raises(ValueError, match=message):
            dataframe_to_mds(*arguments)
        assert not out.exists()


def test_a_null_is_an_error_whose_remedies_work(spark, out):
    frame = spark.range(0, 3, 1, 1).selectExpr("id", "nullif(id, 1) AS gap")
    with pytest.raises(Exception, match='encodings={"gap": "json"}'):
        dataframe_to_mds(frame, mds_kwargs={"out": str(out)})
    dataframe_to_mds(frame, mds_kwargs={"out": str(out), "encodings": {"gap": "json"}})
    assert [row["gap"] for row in reference.read(out)] == [0, None, 2]


def with_gaps(spark):
    return spark.range(0, 8, 1, 2).selectExpr(
        "id",
        "nullif(id, 6) AS `a.b`",
        "if(id = 5, NULL, string(id)) AS text",
        "array(id, nullif(id, 7)) AS list",
        "if(id = 7, NULL, binary('x')) AS blob",
        "nullif(id, 99) AS whole",
    )


def test_a_null_is_named_with_its_partition_its_row_and_the_other_columns(session, out):
    said = r'partition 1: row 2, column "text".*"a\.b", "blob", "list" too; pass nulls="keep"'
    with pytest.raises(Exception, match=said):
        dataframe_to_mds(with_gaps(session), mds_kwargs={"out": str(out)})


@pytest.mark.parametrize("has_columns", [False, True])
def test_nulls_are_kept_in_the_columns_that_have_them(session, out, has_columns):
    frame = with_gaps(session)
    columns = {"columns": infer_dataframe_schema(frame)} if has_columns else {}
    with pytest.warns(sm.ShardmillWarning, match='json: "a.b", "text", "list", "blob"$'):
        dataframe_to_mds(frame, mds_kwargs={"out": str(out), "nulls": "keep", **columns})
    assert pa.table(sm.read(out)).to_pylist() == [row.asDict() for row in frame.collect()]
    assert [name for name, it in encodings_of(out).items() if it != "json"] == ["id", "whole"]
    assert reference.read(out)[5]["text"] is None


def test_a_null_deep_in_a_tensor_is_kept(spark, out):
    frame = spark.range(0, 2, 1, 1).selectExpr("array(array(id, nullif(id, 1))) AS grid")
    options = {"out": str(out), "nulls": "keep", "columns": {"grid": "ndarray:int64"}}
    with pytest.warns(sm.ShardmillWarning, match="grid"):
        dataframe_to_mds(frame, mds_kwargs=options)
    assert [row["grid"] for row in reference.read(out)] == [[[0, 0]], [[1, None]]]


def test_dropped_rows_are_counted(spark, out):
    with pytest.raises(ValueError, match="all 3 rows were left out"):
        gaps = with_gaps(spark).where("id > 4")
        dataframe_to_mds(gaps, mds_kwargs={"out": str(out), "nulls": "drop"})
    options = {"out": str(out), "nulls": "drop", "fill": {"text": ""}}
    with pytest.warns(sm.ShardmillWarning, match="left out 2 rows"):
        dataframe_to_mds(with_gaps(spark), mds_kwargs=options)
    assert ids_of(out) == list(range(6))


def test_workers_use_the_notebooks_login_for_volumes(spark, open_bucket, tmp_path, monkeypatch):
    volumes = open_bucket("volumes")
    login = {"host": volumes.proxy.origin, "token": volumes.proxy.server.token}
    for name in volumes.proxy.env:
        monkeypatch.delenv(name)
    # The SDK looks for the runtime once in a process, so another process asks it.
    runtime = databricks.runtime(tmp_path / "runtime", **login)
    env = {**os.environ, "PYTHONPATH": str(runtime), "DATABRICKS_RUNTIME_VERSION": "17.3"}
    plan = (
        "import pickle, sys, pyarrow as pa; from shardmill.spark import Job, mds_options; "
        "schema = pa.schema({'id': pa.int64(), 'text': pa.string()}); "
        "sys.stdout.buffer.write(pickle.dumps(Job.plan(sys.argv[1], mds_options(), schema)))"
    )
    job = pickle.loads(
        subprocess.check_output([sys.executable, "-c", plan, volumes.url("out")], env=env)
    )
    assert login["token"] not in repr(job)
    job.commit(row[0] for row in adapter._batch_tasks(numbered(spark), job).collect())
    assert sm.read(volumes.url("out"), storage_options=login).count() == ROWS


def test_udf_iterable_makes_the_samples(session, out):
    def doubled(frame, factor):
        return ({"id": id * factor, "seen": {id}} for id in frame["id"].tolist())

    options = {"out": str(out), "columns": {"id": "int", "seen": "pkl"}}
    frame = numbered(session).where("id >= 100")
    dataframe_to_mds(frame, True, options, doubled, {"factor": 2})
    rows = reference.read(out, allow_unsafe_types=True)
    assert rows == [{"id": 2 * id, "seen": {id}} for id in range(100, ROWS)]


def test_unmerged_folders_merge_later_and_a_local_copy_is_kept(spark, s3, tmp_path):
    place = (str(tmp_path / "copy"), s3.url("out"))
    options = into(s3, out=place, keep_local=True, columns={"id": "int64"})
    assert dataframe_to_mds(numbered(spark), False, options) == place
    assert "index.json" not in s3.names("out")
    assert files_of(tmp_path / "copy") == s3.files("out")
    sm.merge_index(s3.url("out"))
    assert_only_dataset(s3, range(ROWS))
    assert json.loads(s3.files("out")["index.json"])["shards"][0]["column_names"] == ["id"]


def test_a_task_that_fails_after_uploading_and_lost_bytes_cost_no_row(spark, store):
    store.proxy.inject(Status(403), path="receipt-part-00001")
    lossy = store.proxy.inject(KeepNothing(), path=r"shard\.00001|index\.json", times=3)
    dataframe_to_mds(numbered(spark), mds_kwargs=into(store))
    assert (attempts(store, 1), lossy.hits) == (2, 3)
    assert_only_dataset(store, range(ROWS))


def test_a_killed_worker_costs_no_row(spark, store, tmp_path):
    def samples(frame):
        (tmp_path / str(frame["id"][0])).write_text(str(os.getpid()))
        return frame.to_dict("records")

    def kill():
        os.kill(int((tmp_path / "100").read_text()), signal.SIGKILL)

    store.proxy.inject(Before(kill), path="receipt-part-00001")
    options = into(store, columns={"id": "int64", "text": "str"})
    dataframe_to_mds(numbered(spark), True, options, samples)
    assert attempts(store, 1) == 2
    assert_only_dataset(store, range(ROWS))


def test_a_duplicate_attempt_that_ends_after_the_commit_leaves_nothing(spark, store, monkeypatch):
    frame, hold, commit, late = numbered(spark, partitions=1), Hold(), adapter.Job.commit, []

    def commit_under_a_duplicate(job, tokens):
        store.proxy.inject(hold, path=r"shard\.00002")
        late.append(threads.submit(adapter._batch_tasks(frame, job).collect))
        assert hold.arrived.wait(PATIENCE)
        return commit(job, tokens)

    monkeypatch.setattr(adapter.Job, "commit", commit_under_a_duplicate)
    with ThreadPoolExecutor(1) as threads:
        dataframe_to_mds(frame, mds_kwargs=into(store))
        hold.release.set()
    assert "no open job" in str(late[0].exception())
    assert_only_dataset(store, range(ROWS))


def test_a_job_that_fails_for_good_leaves_what_was_there(spark, store):
    failing = numbered(spark, 1000).where("id < 1399 OR raise_error('bad row') IS NULL")
    with pytest.raises(Exception, match="bad row"):
        dataframe_to_mds(failing, mds_kwargs=into(store))
    assert attempts(store, 0) == 1
    eventually(lambda: store.names("out") == [])

    dataframe_to_mds(numbered(spark), mds_kwargs=into(store))
    before = store.names("out")
    with pytest.raises(FileExistsError):
        dataframe_to_mds(failing, mds_kwargs=into(store))
    with pytest.raises(Exception, match="bad row"):
        dataframe_to_mds(failing, mds_kwargs=into(store, exist_ok=True))
    eventually(lambda: store.names("out") == before)
    assert_only_dataset(store, range(ROWS))


def test_workers_need_less_than_a_tenth_of_the_dataset_as_scratch(spark, s3, scratch):
    idle, used = bytes_below(scratch), []
    s3.proxy.inject(Before(lambda: used.append(bytes_below(scratch) - idle)), times=None)
    frame = spark.range(0, ROWS, 1, 2).selectExpr("id", "repeat('x', 20000) AS text")
    dataframe_to_mds(frame, mds_kwargs=into(s3, size_limit="1mb", compression=None))
    assert max(used) < ROWS * 20000 / 10
    assert_only_dataset(s3, range(ROWS))


if HAS_SPARK_4:

    def test_the_format_mds_writes_and_reads(session, s3):
        session.dataSource.register(adapter.MDSDataSource)
        storage = {f"storage.{name}": value for name, value in s3.proxy.options.items()}
        frame = numbered(session).where("id >= 100")
        frame = frame.selectExpr("*", "timestamp_seconds(id) AS at", "array(id) AS ids")
        s3.proxy.inject(Status(403), path="receipt-part-00001")
        writer = frame.write.format("mds").options(**storage, compression="zstd")
        writer.mode("append").save(s3.url("out"))
        assert_only_dataset(s3, range(100, ROWS))
        found = session.read.format("mds").options(**storage).load(s3.url("out"))
        assert found.collect() == frame.collect()

    def test_the_format_mds_replaces_a_dataset_only_with_a_whole_one(spark, out):
        spark.dataSource.register(adapter.MDSDataSource)
        kinds = {
            "big": pa.array([2**64 - 1], pa.uint64()),
            "pair": pa.array([[1, 2]], pa.list_(pa.uint8(), 2)),
        }
        sm.from_arrow(pa.table(kinds)).write_mds(out)
        before = files_of(out)
        assert spark.read.format("mds").load(str(out)).collect() == [(2**64 - 1, [1, 2])]
        frame = numbered(spark, partitions=1)
        with pytest.raises(Exception, match="does not fit the dataset"):
            frame.write.format("mds").mode("append").save(str(out))
        failing = frame.where("id < 399 OR raise_error('bad row') IS NULL")
        with pytest.raises(Exception, match="bad row"):
            failing.write.format("mds").mode("overwrite").save(str(out))
        eventually(lambda: files_of(out) == before)
        frame.write.format("mds").mode("overwrite").save(str(out))
        assert ids_of(out) == list(range(ROWS))

    def test_the_format_mds_appends_all_or_nothing(spark, out):
        spark.dataSource.register(adapter.MDSDataSource)
        sm.from_arrow(numbered(spark).toArrow()).write_mds(out, compression="zstd")
        numbered(spark, ROWS).write.format("mds").mode("append").save(str(out))
        before = files_of(out)
        failing = numbered(spark, 2 * ROWS).selectExpr("id", "if(id = 1199, NULL, text) AS text")
        with pytest.raises(Exception, match='partition 3: row 100, column "text"'):
            failing.write.format("mds").mode("append").save(str(out))
        eventually(lambda: files_of(out) == before)
        assert ids_of(out) == list(range(2 * ROWS))
        assert {shard["compression"] for shard in index_of(out)["shards"]} == {"zstd"}


def test_spark_finds_the_rows_of_our_parquet_by_its_statistics(spark, tmp_path):
    rows = range(50_000)
    table = {"id": rows, "tag": [f"tag {row // 5000}" if row % 3 else None for row in rows]}
    table["score"] = [float("nan") if row == 7 else row / 8 for row in rows]
    sm.from_arrow(pa.table(table)).write_parquet(tmp_path / "a.parquet")
    frame = spark.read.parquet(str(tmp_path / "a.parquet"))
    assert frame.where("id >= 39990 and id < 40010").count() == 20
    assert frame.where("tag = 'tag 9'").count() == table["tag"].count("tag 9")
    assert [row.id for row in frame.where("score > 1e9").collect()] == [7]
