"""`executor="ray"`, `MDSDatasink` and `to_ray`, on a cluster of two nodes."""

import gzip
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from shardmill._ray import executor as ray_executor
from shardmill.ray import MDSDatasink
from tests.support import command, delta, reference
from tests.support.cluster_checks import (
    PATIENCE,
    assert_only_dataset,
    attempts,
    bytes_below,
    eventually,
)
from tests.support.folders import encodings_of, files_of, shard_names
from tests.support.servers import Before, Hold, KeepNothing, Status
from tests.support.tables import assert_same, write_parts

pytestmark = [pytest.mark.usefixtures("ray_cluster"), pytest.mark.timeout(900)]

ROWS = 400


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(ray_executor, "TASK_BYTES", 50_000)


@pytest.fixture(params=["moto", "volumes"])
def store(request, open_bucket):
    return open_bucket(request.param)


@pytest.fixture
def numbered(tmp_path):
    """Four files, and so four tasks once the user's code is applied."""
    table = pa.table({"id": range(ROWS), "text": ["x" * 60] * ROWS})
    return sm.read(write_parts(table, tmp_path / "numbered", parts=4, row_group_size=ROWS))


def write(dataset, bucket, **more):
    options = {"shard_size": 4000, "storage_options": bucket.proxy.options} | more
    return dataset.write_mds(bucket.url("out"), executor="ray", **options)


def test_mds_holds_the_rows_in_order_with_the_encodings_of_a_local_run(corpus, tmp_path, out):
    table = corpus.append_column("gap", pa.array([1] * (len(corpus) - 1) + [None]))
    dataset = sm.read(write_parts(table, tmp_path / "in"))
    with pytest.warns(sm.ShardmillWarning, match="stored as json"):
        report = dataset.write_mds(out, compression="zstd", executor="ray")
    assert (report.rows, report.files) == (len(table), len(shard_names(files_of(out))))
    assert len(list(out.glob("part-*"))) > 3
    assert reference.plain(reference.read(out)) == table.to_pylist()


@pytest.mark.parametrize("name", ["all.csv", "all.jsonl.gz"])
def test_a_text_file_is_that_of_a_local_run(source, tmp_path, name):
    dataset, texts = sm.read(source), []
    for executor in ("local", "ray"):
        path = tmp_path / executor / name
        (dataset.write_csv if "csv" in name else dataset.write_jsonl)(path, executor=executor)
        assert os.listdir(path.parent) == [name]
        texts.append(gzip.decompress(path.read_bytes()) if ".gz" in name else path.read_bytes())
    assert texts[0] == texts[1]


def test_parquet_and_ipc_are_one_ordered_file(corpus, source, store):
    options = {"storage_options": store.proxy.options, "executor": "ray"}
    lossy = store.proxy.inject(KeepNothing(), path="_shardmill-.*/part-00001-.*/staged", times=1)
    dataset = sm.read(source)
    dataset.write_parquet(store.url("out/all.parquet"), compression="zstd:1", **options)
    dataset.write_ipc(store.url("out/all.arrow"), compression="zstd", **options)
    files = store.files("out")
    assert (sorted(files), lossy.hits) == (["all.arrow", "all.parquet"], 1)
    assert_same(pa.ipc.open_file(files["all.arrow"]).read_all(), corpus)
    parquet = pq.ParquetFile(pa.BufferReader(files["all.parquet"]))
    assert_same(parquet.read(), corpus)
    last = parquet.metadata.row_group(parquet.num_row_groups - 1).column(0)
    assert parquet.num_row_groups > 3 and last.has_offset_index and last.has_column_index
    assert last.statistics.max == len(corpus) - 1


def test_parts_keep_their_size_and_order(tmp_path, out):
    # A flag takes far more room as JSON than in memory, so tasks must halve their pieces.
    table = pa.table({"id": pa.array(range(8000), pa.int16()), "flag" * 10: [True] * 8000})
    dataset = sm.read(write_parts(table, tmp_path / "in")).filter(lambda batch: batch["id"] >= 0)
    dataset.write_jsonl(out, max_file_size=20_000, executor="ray")
    success, *parts = files_of(out).items()
    assert success[0] == "_SUCCESS" and max(len(data) for _, data in parts) <= 20_000
    lines = b"".join(data for _, data in parts).splitlines()
    assert list(map(json.loads, lines)) == table.to_pylist()


def test_limits_tables_and_empty_tasks_convert(numbered, tmp_path):
    for number, (dataset, ids) in enumerate(
        [
            (numbered.limit(150), range(150)),
            (sm.from_arrow(pa.table({"id": range(5)})), range(5)),
            (numbered.filter(lambda batch: batch["id"] >= 250), range(250, ROWS)),
        ]
    ):
        dataset.write_mds(tmp_path / f"{number}", executor="ray")
        dataset.write_parquet(tmp_path / f"{number}.parquet", executor="ray")
        for name in (f"{number}", f"{number}.parquet"):
            assert pa.table(sm.read(tmp_path / name))["id"].to_pylist() == list(ids)


def test_failed_and_killed_tasks_and_lost_bytes_cost_no_row(numbered, store, tmp_path):
    def noted(batch):
        (tmp_path / str(batch["id"][0])).write_text(str(os.getpid()))
        return batch

    def kill():
        os.kill(int((tmp_path / "200").read_text()), signal.SIGKILL)

    store.proxy.inject(Status(403), path="receipt-part-00001")
    store.proxy.inject(Before(kill), path="receipt-part-00002")
    lossy = store.proxy.inject(KeepNothing(), path=r"part-00003.*/shard|index\.json", times=3)
    assert write(numbered.map_batches(noted), store).retries >= lossy.hits == 3
    assert (attempts(store, 1), attempts(store, 2)) == (2, 2)
    assert_only_dataset(store, range(ROWS))


def test_a_lost_node_costs_no_row(numbered, s3, ray_nodes, ray_cluster, tmp_path):
    doomed, driver, found = ray_nodes.second.node_id, os.getpid(), tmp_path / "found"

    def placed(batch):
        import ray

        if ray.get_runtime_context().get_node_id() == doomed:
            (tmp_path / "task").write_text(str(batch["id"][0] // 100))
            found.touch()
        # Busy slots send the next task to the second node.
        eventually(lambda: os.getpid() == driver or (tmp_path / "go").exists())
        return batch

    hold = Hold()
    with ThreadPoolExecutor(1) as threads:
        job = threads.submit(write, numbered.map_batches(placed), s3)
        eventually(lambda: found.exists() or job.done())
        task = int((tmp_path / "task").read_text())
        s3.proxy.inject(hold, path=f"receipt-part-{task:05}")
        (tmp_path / "go").touch()
        assert hold.arrived.wait(PATIENCE)
        ray_nodes.replace_second()
        assert job.result().rows == ROWS
    assert attempts(s3, task) == 2
    assert_only_dataset(s3, range(ROWS))


def test_a_duplicate_attempt_that_ends_after_the_commit_leaves_nothing(
    numbered, store, ray_cluster, monkeypatch
):
    outcomes, hold, late = ray_executor.outcomes, Hold(), []

    def with_a_duplicate(dataset, order, tasks):
        yield from outcomes(dataset, order, tasks)
        store.proxy.inject(hold, path=r"shard\.00001")
        shared = (ray_executor.for_tasks(dataset)[0], order, None)
        late.append(ray_cluster.remote(ray_executor.shardmill_task).remote(shared, 0))
        assert hold.arrived.wait(PATIENCE)

    monkeypatch.setattr(ray_executor, "outcomes", with_a_duplicate)
    write(numbered, store)
    hold.release.set()
    with pytest.raises(FileExistsError, match="no open job"):
        ray_cluster.get(late[0])
    assert_only_dataset(store, range(ROWS))


def test_a_job_that_fails_for_good_leaves_what_was_there(numbered, store):
    driver = os.getpid()

    def failing(batch):
        if batch["id"][0] == 300 and os.getpid() != driver:
            raise ZeroDivisionError("bad batch")
        return batch

    dataset, options = numbered.map_batches(failing), store.proxy.options
    with pytest.raises(ZeroDivisionError, match="bad batch"):
        write(dataset, store)
    with pytest.raises(ZeroDivisionError, match="bad batch"):
        dataset.write_csv(store.url("out/all.csv"), storage_options=options, executor="ray")
    eventually(lambda: store.names("out") == [])

    write(numbered, store)
    before = store.names("out")
    with pytest.raises(ZeroDivisionError, match="bad batch"):
        write(dataset, store, overwrite=True)
    eventually(lambda: store.names("out") == before)
    assert_only_dataset(store, range(ROWS))


def test_resume_skips_finished_tasks(corpus, source, s3):
    dataset, options = sm.read(source), {"shard_size": "64MiB"}
    refusal = s3.proxy.inject(Status(403), path="receipt-part-00006", times=None)
    with pytest.raises(PermissionError) as caught:
        write(dataset, s3, **options)
    assert "resume=True" in "".join(caught.value.__notes__)
    refusal.times = 0
    report = write(dataset, s3, resume=True, **options)
    assert 0 < report.resumed_rows < report.rows and attempts(s3, 0) == 1
    assert_only_dataset(s3, range(len(corpus)))


def test_tasks_share_one_handle_and_few_are_in_flight(
    tmp_path, s3, ray_cluster, ray_nodes, monkeypatch
):
    table = pa.table({"id": range(200), "text": ["x" * 20_000] * 200})
    dataset = sm.read(write_parts(table, tmp_path / "in", parts=100))
    monkeypatch.setattr(ray_executor, "TASK_BYTES", 15_000)
    put, wait, puts, flying, used = ray_cluster.put, ray_cluster.wait, [], [], []
    monkeypatch.setattr(ray_cluster, "put", lambda value: puts.append(value) or put(value))
    monkeypatch.setattr(
        ray_cluster, "wait", lambda refs, **how: flying.append(len(refs)) or wait(refs, **how)
    )
    idle = bytes_below(ray_nodes.scratch)
    s3.proxy.inject(Before(lambda: used.append(bytes_below(ray_nodes.scratch) - idle)), times=None)
    report = write(dataset, s3, shard_size="1MiB")
    manifest, shared = puts
    assert len(ray_cluster.cloudpickle.dumps(shared)) < min(4096, len(manifest) * 2)
    assert report.files > max(flying) == 8
    assert max(used) < report.bytes / 10
    assert_only_dataset(s3, range(200))


def test_no_credential_of_the_environment_travels(numbered, s3, monkeypatch):
    def inspected(dataset, order, tasks):
        raise LookupError(order)

    monkeypatch.setattr(ray_executor, "outcomes", inspected)
    for call in (numbered.write_mds, numbered.write_csv):
        with pytest.raises(LookupError, match=s3.prefix) as caught:
            call(s3.url("out"), executor="ray")
        assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(caught.value)


def test_the_command_runs_on_ray_and_names_its_own_flags(tmp_path, out, ray_nodes):
    (tmp_path / "in.jsonl").write_text('{"id": 1}\n{"id": 2}\n{"id": null}\n')
    flags, env = ("--executor", "ray"), os.environ | ray_nodes.client_variables
    failed = command.failure(
        "convert", tmp_path / "in.jsonl", "-o", out, "--nulls", "error", *flags, env=env
    )
    assert "in.jsonl row 3" in failed and "--nulls drop" in failed and not out.exists()
    report = command.convert(tmp_path / "in.jsonl", out, "--nulls", "drop", *flags, env=env)
    assert (report["rows"], report["skipped_rows"]) == (2, 1)
    assert len(list(out.glob("part-00000-*"))) == 1


def test_the_datasink_takes_fused_steps_tensors_and_objects(ray_cluster, out):
    def enrich(batch):
        ids = batch["id"]
        return {
            "id": ids,
            "vector": np.repeat(ids, 3).reshape(-1, 3).astype("float32"),
            "image": [np.full((id % 2 + id // 10, 2), id, "uint8") for id in ids],
            "thing": np.array([complex(id, 1) for id in ids], object),
        }

    rows = ray_cluster.data.range(40, override_num_blocks=4).filter(lambda row: row["id"] >= 10)
    sink = MDSDatasink(out, compression="zstd")
    rows.map_batches(enrich, batch_size=None).write_datasink(sink)
    assert sink.report.rows == 30
    assert encodings_of(out)["image"] == "ndarray:uint8"
    assert reference.plain(reference.read(out, allow_unsafe_types=True)) == [
        {"id": id, "vector": [id] * 3, "image": [[id] * 2] * (id % 2 + id // 10), "thing": id + 1j}
        for id in range(10, 40)
    ]


def test_the_datasink_survives_a_killed_worker_and_not_an_error(ray_cluster, store, tmp_path):
    def noted(frame):
        (tmp_path / str(frame["id"][0])).write_text(str(os.getpid()))
        return frame.assign(text=frame["id"].map(str))

    def kill():
        os.kill(int((tmp_path / "100").read_text()), signal.SIGKILL)

    def sink():
        return MDSDatasink(store.url("out"), overwrite=True, storage_options=store.proxy.options)

    rows = ray_cluster.data.range(ROWS, override_num_blocks=4)
    store.proxy.inject(Before(kill), path="receipt-part-00001")
    rows.map_batches(noted, batch_format="pandas", batch_size=None).write_datasink(sink())
    assert attempts(store, 1) == 2
    before = store.names("out")
    with pytest.raises(Exception, match="division"):
        rows.map(lambda row: {"id": 1 // int(399 - row["id"])}).write_datasink(sink())
    with pytest.raises(ValueError, match="no rows"):
        rows.limit(0).write_datasink(sink())
    eventually(lambda: store.names("out") == before)
    assert_only_dataset(store, range(ROWS))


def test_to_ray_gives_every_row_from_small_tasks(corpus, source, ray_cluster, tmp_path):
    from shardmill._ray.source import _Source

    rows = sm.read(source).select("id", "text").to_ray().take_all()
    assert sorted(rows, key=lambda row: row["id"]) == corpus.select(["id", "text"]).to_pylist()

    many = sm.read(write_parts(corpus, tmp_path / "many", parts=300))._native
    tasks = _Source(many, ray_executor.for_tasks(many)[0]).get_read_tasks(10)
    assert max(len(ray_cluster.cloudpickle.dumps(task)) for task in tasks) < 4096
    blocks = [block for task in tasks for block in task()]
    assert len(blocks) > len(tasks) == 10
    assert_same(pa.concat_tables(blocks), corpus)


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "ipc"])
def test_tasks_write_parts_themselves_and_resume_to_the_same_bytes(corpus, source, s3, kind):
    dataset = sm.read(source).select("id", "text").filter(lambda it: it["id"] % 7 > 0, version="1")

    def write_parts_to(name, **more):
        options = {"storage_options": s3.proxy.options, "executor": "ray", **more}
        return getattr(dataset, f"write_{kind}")(s3.url(name), max_file_size="20kB", **options)

    write_parts_to("unbroken")
    assert not any(r.method == "GET" and "unbroken/part-" in r.path for r in s3.proxy.requests)
    refusal = s3.proxy.inject(Status(403), path="out/.*receipt-part-00006", times=None)
    with pytest.raises(PermissionError):
        write_parts_to("out")
    refusal.times = 0
    report = write_parts_to("out", resume=True)
    assert 0 < report.resumed_rows < report.rows
    assert s3.files("out") == s3.files("unbroken")
    ids = pa.table(sm.read(s3.url("out")))["id"].to_pylist()
    assert ids == [id for id in range(len(corpus)) if id % 7]


def test_parquet_is_copied_into_parts_by_the_tasks(tmp_path, s3, monkeypatch):
    table = pa.table({"id": range(600_000)})
    url = s3.upload(write_parts(table, tmp_path / "in", row_group_size=70_000), "in")
    monkeypatch.setattr(ray_executor, "TASK_BYTES", 700_000)
    dataset, out = sm.read(url, storage_options=s3.proxy.options), tmp_path / "out"
    dataset.write_parquet(out, max_file_size="4MiB", executor="ray")
    parts = sorted(out.glob("part-*"))
    assert len(parts) > 2 and pq.read_metadata(parts[0]).row_group(0).num_rows == 70_000
    assert_same(sm.read(out), table)


def test_tasks_neither_infer_the_schema_nor_read_the_index_again(s3, tmp_path, monkeypatch):
    def gets(pattern):
        return sum(r.method == "GET" and pattern in r.path for r in s3.proxy.requests)

    for number in range(40):
        s3.put(f"in/{number:02}.jsonl", b'{"id": %d}\n' % number)
    lines = sm.read(s3.url("in"), storage_options=s3.proxy.options)
    assert len(lines.to_ray().take_all()) == 40
    # The driver samples each file, and at most two tasks share one.
    assert gets(".jsonl") <= 3 * 40

    lines.write_mds(s3.url("mds"), shard_size=1)
    shards = sm.read(s3.url("mds"), storage_options=s3.proxy.options)
    monkeypatch.setattr(ray_executor, "TASK_BYTES", 200)
    s3.proxy.requests.clear()
    assert shards.write_csv(tmp_path / "out", max_file_size="1MiB", executor="ray").files > 20
    assert gets("mds/index.json") <= 8


def test_tasks_read_the_version_of_a_delta_table_that_was_opened(tmp_path, out):
    delta.write(tmp_path / "t", pa.table({"id": range(30_000)}), configuration=delta.WITH_VECTORS)
    delta.delete_rows(tmp_path / "t", delta.logged(tmp_path / "t", "add")[0], range(0, 30_000, 2))
    dataset = sm.read(tmp_path / "t")
    delta.write(tmp_path / "t", pa.table({"id": [0]}), mode="overwrite")
    dataset.write_mds(out, executor="ray")
    assert pa.table(sm.read(out))["id"].to_pylist() == list(range(1, 30_000, 2))
    assert dataset.to_ray().sum("id") == sum(range(1, 30_000, 2))
