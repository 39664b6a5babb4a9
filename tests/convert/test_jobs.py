"""A job can be overwritten, stopped, killed, resumed and cleaned, and never mixes with another."""

import contextlib
import shutil
import signal

import pytest

import shardmill as sm
from tests.support.command import convert, failure, run, started, wait_until
from tests.support.folders import files_of, save, shards_of
from tests.support.servers import Before, Hold, Status
from tests.support.tables import assert_same, documents, parquet_file, write_parts

SMALL = ("--shard-size", "100kB")
STUCK = "shard.00004.mds"


@pytest.fixture(scope="module")
def shards(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    convert(source, folder, *SMALL)
    return shards_of(files_of(folder))


@pytest.fixture
def other(tmp_path):
    return parquet_file(tmp_path, {"other": [1, 2, 3]})


def has_progress(names):
    return any(name.startswith("_shardmill/progress") and name[-5:] == "00000" for name in names)


@contextlib.contextmanager
def stuck(bucket, source, *flags):
    """A running job that has stored the shards before `STUCK`, and waits for that one."""
    hold = Hold()
    bucket.proxy.inject(hold, path=STUCK)
    with started("convert", source, "-o", bucket.url("out"), *SMALL, *flags) as process:
        wait_until(lambda: hold.arrived.is_set() and has_progress(bucket.names("out")), process)
        yield process, hold


def break_off(bucket, source, *flags):
    bucket.proxy.inject(Status(403), path=STUCK, times=None)
    message = failure("convert", source, "-o", bucket.url("out"), *SMALL, *flags)
    bucket.proxy.clear()
    return message


def test_overwrite_leaves_the_new_dataset_and_foreign_files(source, other, out, shards):
    convert(other, out)
    assert "--overwrite" in failure("convert", source, "-o", out)
    save({"notes.txt": b"mine", "shard.99999.mds": b"mine too"}, out)
    for _ in range(2):
        convert(source, out, *SMALL, "--overwrite")
    files = files_of(out)
    assert (files.pop("notes.txt"), files.pop("shard.99999.mds")) == (b"mine", b"mine too")
    assert shards_of(files) == shards


def test_dataset_may_be_overwritten_from_itself(source, corpus, out):
    convert(source, out, *SMALL)
    convert(out, out, "--overwrite", "--compression", "zstd")
    assert len(shards_of(files_of(out))) == 1
    assert_same(sm.read_mds(out), corpus)


def test_old_dataset_is_whole_until_the_overwrite_ends(bucket, source, other, shards):
    convert(other, bucket.url("out"))
    old = bucket.files("out")
    with stuck(bucket, source, "--overwrite") as (process, hold):
        assert sm.read_mds(bucket.url("out")).count() == 3
        run("verify", bucket.url("out"))
        hold.release.set()
        assert process.wait() == 0
    assert shards_of(bucket.files("out")) == shards != shards_of(old)


def test_clean_after_a_failed_overwrite_leaves_the_old_dataset(bucket, source, other):
    convert(other, bucket.url("out"))
    old = bucket.files("out")
    break_off(bucket, source, "--overwrite")
    assert bucket.files("out").items() >= old.items()
    for _ in range(2):
        run("clean", bucket.url("out"))
        assert bucket.files("out") == old


def test_failed_overwrite_can_be_resumed(s3, source, other, shards):
    convert(other, s3.url("out"))
    break_off(s3, source, "--overwrite")
    convert(source, s3.url("out"), *SMALL, "--resume")
    assert shards_of(s3.files("out")) == shards


def test_killed_job_resumes_to_the_bytes_of_an_unbroken_run(bucket, source, corpus, shards):
    with stuck(bucket, source) as (process, _):
        process.kill()
    assert "index.json" not in bucket.names("out")
    assert "--resume" in failure("convert", source, "-o", bucket.url("out"), *SMALL)
    bucket.proxy.requests.clear()
    report = convert(source, bucket.url("out"), *SMALL, "--resume", "--threads", 1)
    assert 0 < report["resumed_rows"] < report["rows"] == len(corpus)
    assert not any(r.method == "PUT" and "shard.00000" in r.path for r in bucket.proxy.requests)
    assert shards_of(bucket.files("out")) == shards


class HoldFirstPage(Hold):
    def applies_to(self, request):
        return request.headers.get("Range", "").startswith("bytes=4-")


def test_killed_job_on_local_disk_resumes(s3, tmp_path, out):
    url = s3.upload(write_parts(documents(8000), tmp_path / "source", parts=2), "in")
    # With this policy, planning reads no rows.
    flags = ("--shard-size", "500kB", "--nulls", "error")
    s3.proxy.inject(HoldFirstPage(), method="GET", path="001.parquet")
    with started("convert", url, "-o", out, *flags) as process:
        wait_until(lambda: any(out.glob("_shardmill/progress-*-00000")), process)
    assert not (out / "index.json").exists()
    assert convert(url, out, *flags, "--resume")["resumed_rows"] > 0
    convert(url, tmp_path / "unbroken", *flags)
    assert shards_of(files_of(out)) == shards_of(files_of(tmp_path / "unbroken"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_signal_stops_the_job_and_says_how_to_resume(s3, source, shards, number):
    with stuck(s3, source) as (process, _):
        process.send_signal(number)
        assert "--resume" in process.stderr.read()
        assert process.wait() == 130
    assert "index.json" not in s3.names("out") and s3.proxy.open_uploads() == 0
    assert convert(source, s3.url("out"), *SMALL, "--resume")["resumed_rows"] > 0
    assert shards_of(s3.files("out")) == shards


def test_failed_job_says_how_to_go_on_and_clean_removes_it(bucket, source):
    message = break_off(bucket, source)
    assert "--resume" in message and "clean" in message
    bucket.put("out/notes.txt", b"mine")
    run("clean", bucket.url("out"))
    assert bucket.files("out") == {"notes.txt": b"mine"}


def test_resume_sends_a_shard_again_that_was_lost_meanwhile(s3, source, shards):
    break_off(s3, source)
    s3.put("out/shard.00001.mds", b"")
    convert(source, s3.url("out"), *SMALL, "--resume")
    assert shards_of(s3.files("out")) == shards


def test_resume_counts_dropped_rows_once(s3, corpus, tmp_path):
    holey = corpus.append_column("x", [[None if n % 3 == 0 else n for n in range(len(corpus))]])
    source, drop = write_parts(holey, tmp_path / "source"), ("--nulls", "drop")
    s3.proxy.inject(Status(403), path="shard.00002")
    failure("convert", source, "-o", s3.url("out"), *SMALL, *drop)
    report = convert(source, s3.url("out"), *SMALL, *drop, "--resume")
    assert (report["rows"], report["skipped_rows"]) == (800, 400)
    assert_same(sm.read_mds(s3.url("out")), holey.drop_null())


def test_one_command_with_resume_starts_a_job_and_then_does_nothing(source, corpus, other, out):
    assert convert(source, out, "--resume")["resumed_rows"] == 0
    written = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    report = sm.read_parquet(source).write_mds(out, resume=True)
    assert report.rows == report.resumed_rows == len(corpus)
    assert "--overwrite" in failure("convert", other, "-o", out, "--resume")
    assert {path: path.stat().st_mtime_ns for path in out.iterdir()} == written


def test_resume_refuses_other_options_and_changed_input(s3, source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "source")
    break_off(s3, copy)
    before, again = s3.files("out"), ("convert", copy, "-o", s3.url("out"), *SMALL, "--resume")
    assert "--overwrite" in failure(*again, "--compression", "zstd")
    shutil.copy(source / "000.parquet", copy / "002.parquet")
    assert "--overwrite" in failure(*again)
    assert s3.files("out") == before


def test_second_job_is_refused_while_the_first_runs(bucket, source, other, shards):
    with stuck(bucket, source) as (process, hold):
        failure("convert", other, "-o", bucket.url("out"))
        hold.release.set()
        assert process.wait() == 0
    assert shards_of(bucket.files("out")) == shards


def test_job_that_was_taken_over_fails_and_harms_nothing(bucket, source, other):
    with stuck(bucket, source) as (process, hold):
        convert(other, bucket.url("out"), "--overwrite")
        winner = bucket.files("out")
        hold.release.set()
        assert process.wait() == 1
    assert bucket.files("out")["index.json"] == winner["index.json"]
    run("verify", bucket.url("out"))


def test_job_that_was_resumed_while_alive_harms_nothing(s3, source, shards):
    with stuck(s3, source) as (process, hold):
        convert(source, s3.url("out"), *SMALL, "--resume")
        hold.release.set()
        process.wait()
    assert shards_of(s3.files("out")) == shards


def test_job_that_is_cleaned_while_it_publishes_fails_and_leaves_no_index(s3, source):
    s3.proxy.inject(Before(lambda: run("clean", s3.url("out"))), path="index.json")
    assert "cleaned" in failure("convert", source, "-o", s3.url("out"))
    assert s3.names("out") == []


def test_resume_does_not_replace_a_dataset_that_came_meanwhile(s3, source, other, out):
    break_off(s3, source)
    convert(other, out, "--compression", "zstd")
    s3.upload(out, "out")
    assert "--overwrite" in failure("convert", source, "-o", s3.url("out"), *SMALL, "--resume")
    run("clean", s3.url("out"))
    assert s3.files("out").items() >= files_of(out).items()


def test_upload_of_a_dead_run_that_lands_late_costs_no_progress(s3, source, shards):
    break_off(s3, source)
    s3.proxy.inject(Before(lambda: s3.put(f"out/{STUCK}", shards[4])), path=STUCK)
    assert "--resume" in failure("convert", source, "-o", s3.url("out"), *SMALL, "--resume")
    assert convert(source, s3.url("out"), *SMALL, "--resume")["resumed_rows"] > 0
    assert shards_of(s3.files("out")) == shards


def test_of_jobs_that_start_together_one_wins(tmp_path, out):
    files = [parquet_file(tmp_path, {"id": [n] * 9000}, f"{n}.parquet") for n in range(4)]
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(started("convert", f, "-o", out, *SMALL)) for f in files]
        statuses = [job.wait() for job in jobs]
    assert sorted(statuses) == [0, 1, 1, 1]
    assert {row["id"] for row in sm.read_mds(out).iter_rows()} == {statuses.index(0)}
    assert len(shards_of(files_of(out))) == 2
