"""What a loader fetches, and what it keeps on disk."""

import gzip
import itertools
import json
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
import xxhash

import shardmill as sm
from tests.support.folders import files_of
from tests.support.servers.faults import Fault, Hold
from tests.support.servers.loopback import Reply
from tests.support.tables import write_parts
from tests.support.training import as_mds, flat, ids, loader_of, numbered, on_ranks, state_after

ROWS = 3200


class Damage(Fault):
    def apply(self, proxy, request):
        reply = proxy.forward(request)
        return Reply(reply.status, reply.headers, [b"".join(reply.body)[:-1] + b"!"])


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def remote(s3, out):
    """About 70 shards."""
    as_mds(numbered(ROWS), out)
    return sm.read_mds(s3.upload(out, "data"))


def fetched(bucket):
    """How often each data file was fetched since the last call."""
    requests, bucket.proxy.requests = bucket.proxy.requests, []
    paths = (request.path for request in requests if request.method == "GET")
    return Counter(Path(path).name for path in paths if path.endswith((".mds", ".parquet")))


def size_of(folder):
    total = 0
    for file in folder.glob("*/*"):
        try:
            total += file.stat().st_size if file.name != "ledger" else 0
        except FileNotFoundError:
            continue
    return total


def test_ranks_jobs_and_epochs_fetch_each_shard_once(s3, remote, out, cache):
    ranks = on_ranks(remote, 4, cache_dir=cache)
    assert ranks == on_ranks(sm.read(out), 4)
    ids(loader_of(remote.select("id"), seed=1, cache_dir=cache))
    assert fetched(s3) == Counter(file.name for file in out.glob("*.mds"))


def test_remote_parquet_is_decoded_once(s3, tmp_path, cache):
    url = s3.upload(write_parts(numbered(ROWS), tmp_path / "data"), "data")
    loader = loader_of(sm.read(url), cache_dir=cache)
    assert sorted(flat(ids(loader))) == list(range(ROWS))
    fetched(s3)
    assert sorted(flat(ids(loader))) == list(range(ROWS))
    assert not fetched(s3)


def test_each_machine_fetches_little_beyond_its_share(s3, remote, out, tmp_path):
    shards = len(list(out.glob("*.mds")))
    for rank in range(4):
        ids(
            loader_of(remote, batch_size=5, rank=rank, world_size=4, cache_dir=tmp_path / f"{rank}")
        )
        assert fetched(s3).total() <= shards / 4 + 3


def test_resuming_fetches_only_shards_that_have_rows_to_come(s3, remote, out, tmp_path):
    _, state = state_after(loader_of(sm.read(out), lanes=2), 93)
    (rest,) = on_ranks(remote, 1, state, lanes=2, cache_dir=tmp_path / "cache")
    texts = [f"row {number:060}".encode() for number in flat(rest)]
    needed = {name for name, data in files_of(out).items() if any(t in data for t in texts)}
    assert set(fetched(s3)) == needed


def test_the_least_cache_limit_is_named_and_kept(s3, remote, out, cache):
    options = {"lanes": 2, "batch_size": 8, "cache_dir": cache}
    with pytest.raises(ValueError, match="cache_limit of 10 KiB is below") as refusal:
        loader_of(remote, cache_limit="10KiB", **options)
    least = int(re.search(r'cache_limit="(\d+)KiB"', str(refusal.value))[1]) << 10
    assert least < sum(map(len, files_of(out).values())) / 3

    seen = []
    for batch in loader_of(remote, cache_limit=least, **options):
        seen += batch["id"].tolist()
        assert size_of(cache) <= least
    assert sorted(seen) == list(range(ROWS))
    assert max(fetched(s3).values()) <= 2


def test_eviction_keeps_what_the_next_epoch_needs_first(s3, remote, out, cache):
    shards = len(list(out.glob("*.mds")))
    loader = loader_of(remote, shuffle=False, cache_dir=cache, cache_limit=shards * 3000)
    ids(loader)
    fetched(s3)
    ids(loader)
    # Evicting the oldest would fetch every shard again.
    assert fetched(s3).total() < shards / 2


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_local_source_is_never_written_to_or_evicted(out, compression):
    dataset = as_mds(numbered(ROWS), out, compression=compression)
    before = files_of(out)
    loader = loader_of(dataset, lanes=1, cache_dir=out, cache_limit="48KiB")
    assert sorted(flat(ids(loader))) == list(range(ROWS))
    after = files_of(out)
    assert {name: after[name] for name in before} == before
    assert (after == before) == (compression is None)


@pytest.mark.parametrize("hashes", [(), ("xxh3_64",)])
def test_a_cache_left_by_another_dataset_at_the_same_url_is_not_used(s3, tmp_path, cache, hashes):
    for first in (0, 100):
        as_mds(numbered(100, first), tmp_path / f"{first}", hashes=hashes)
        dataset = sm.read(s3.upload(tmp_path / f"{first}", "data"))
        found = flat(ids(loader_of(dataset, shuffle=False, cache_dir=cache)))
        assert found == list(range(first, first + 100))


def test_a_shard_served_damaged_is_fetched_again_and_then_named(s3, remote, tmp_path):
    rule = s3.proxy.inject(Damage(), "GET", r"shard\.00003")
    assert len(flat(ids(loader_of(remote, cache_dir=tmp_path / "a")))) == ROWS
    assert (rule.hits, fetched(s3)["shard.00003.mds"]) == (1, 2)

    s3.proxy.inject(Damage(), "GET", r"shard\.00003", times=None)
    with pytest.raises(ValueError, match=r"shard\.00003\.mds: its xxh3_64 is not the index's"):
        ids(loader_of(remote, cache_dir=tmp_path / "b"))


def test_a_damaged_or_missing_local_shard_is_named(out):
    loader, shard = loader_of(as_mds(numbered(500), out)), out / "shard.00002.mds"
    shard.write_bytes(shard.read_bytes()[:-1] + b"!")
    with pytest.raises(ValueError, match=r"shard\.00002\.mds: its xxh3_64"):
        ids(loader)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=r"shard\.00002\.mds is missing"):
        ids(loader)


def test_a_cache_that_cannot_be_made_names_the_remedy(remote, cache):
    cache.touch()
    with pytest.raises(OSError, match="cannot be used.*cache_dir"):
        ids(loader_of(remote, cache_dir=cache))


def test_a_job_goes_on_when_the_one_that_was_fetching_for_it_is_killed(s3, remote, cache):
    hold = Hold()
    s3.proxy.inject(hold, "GET", r"shard\.00005")
    script = (
        "import sys, shardmill as sm;"
        "list(sm.read(sys.argv[1]).loader(batch_format='numpy', cache_dir=sys.argv[2]))"
    )
    with subprocess.Popen([sys.executable, "-c", script, s3.url("data"), cache]) as other:
        assert hold.arrived.wait(60)
        batches = iter(loader_of(remote, shuffle=False, cache_dir=cache))
        first = next(batches)
        assert "/dev/shm" not in Path(f"/proc/{other.pid}/maps").read_text()
        other.kill()
    assert flat(ids([first, *batches])) == list(range(ROWS))
    assert not list(cache.glob("*/*.part"))


def test_a_batch_may_draw_on_more_pieces_than_a_process_may_open_files(out, cache):
    as_mds(numbered(600), out, shard_size=1, compression="zstd")
    script = (
        "import resource, sys, shardmill as sm;"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400));"
        "ds = sm.read(sys.argv[1], threads=2);"
        "(batch,) = ds.loader(batch_size=600, batch_format='numpy', cache_dir=sys.argv[2]);"
        "assert sorted(batch['id']) == list(range(600))"
    )
    subprocess.run([sys.executable, "-c", script, out, cache], check=True)


def test_a_machine_fetches_ranges_of_the_few_shards_that_it_shares(open_bucket, out, tmp_path):
    s3 = open_bucket("minio")
    expected = on_ranks(as_mds(numbered(1500), out, shard_size="8KiB"), 8, drop_last=False)
    stored = sum(file.stat().st_size for file in out.glob("*.mds"))
    remote = sm.read(s3.upload(out, "data"))
    for rank in range(8):
        own = {"rank": rank, "world_size": 8, "cache_dir": tmp_path / f"{rank}"}
        assert ids(loader_of(remote, drop_last=False, **own)) == expected[rank]
        assert s3.bytes_sent(".mds") <= 1.25 * stored / 8


def test_shards_of_one_size_and_one_short_hash_are_not_served_for_each_other(tmp_path, cache):
    seen = {}
    for number in itertools.count():
        text = f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}"
        if number == 0:
            as_mds(pa.table({"text": [text]}), tmp_path / "model", hashes=())
            start = next((tmp_path / "model").glob("*.mds")).read_bytes()[:-16]
        other = seen.setdefault(xxhash.xxh32_digest(start + text.encode()), text)
        if other != text:
            break
    for own in (text, other):
        (tmp_path / own).mkdir()
        shard = start + own.encode()
        (tmp_path / own / "shard.mds.gz").write_bytes(gzip.compress(shard))
        index = json.loads((tmp_path / "model" / "index.json").read_text())
        (entry,) = index["shards"]
        entry["raw_data"].update(
            basename="shard.mds", hashes={"xxh32": xxhash.xxh32_hexdigest(shard)}
        )
        entry["zip_data"] = {
            "basename": "shard.mds.gz",
            "bytes": len(gzip.compress(shard)),
            "hashes": {},
        }
        entry.update(compression="gz", hashes=["xxh32"])
        (tmp_path / own / "index.json").write_text(json.dumps(index))
        (batch,) = loader_of(sm.read(tmp_path / own), batch_size=1, cache_dir=cache)
        assert batch["text"] == [own]


CHANGE_SHARD = """
import faulthandler, pathlib, sys, shardmill as sm
folder, how = pathlib.Path(sys.argv[1]), sys.argv[2]
faulthandler.enable()
batches = iter(sm.read(folder).loader(batch_size=4, batch_format="numpy"))
next(batches)
(shard,) = folder.glob("*.mds")
with open(shard, "r+b") as file:
    other = file.read().replace(b"row", b"new")
    file.truncate(0) if how == "cut" else (file.seek(0), file.write(other))
try:
    assert all(text.startswith("row") for batch in batches for text in batch["text"])
except OSError as error:
    print(error)
"""


@pytest.mark.parametrize("how", ["cut", "copied over"])
def test_a_mapped_shard_that_changes_is_named(out, how):
    as_mds(numbered(ROWS), out, shard_size="1MiB")
    line = [sys.executable, "-c", CHANGE_SHARD, out, how]
    said = subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert re.search(r"shard\.00000\.mds: it changed while it was being read", said)


def test_a_bus_error_of_other_code_still_ends_the_process(out, tmp_path):
    as_mds(numbered(100), out)
    code = f"""
import mmap, shardmill as sm
list(sm.read({str(out)!r}).loader(batch_format="numpy"))
with open({str(tmp_path / "file")!r}, "w+b") as file:
    file.truncate(1 << 16)
    mapped = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    mapped[9999]
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == -signal.SIGBUS


def test_many_lanes_need_few_descriptors(s3, out, cache):
    as_mds(numbered(ROWS), out, shard_size="1KiB")
    code = f"""
import resource, shardmill as sm
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
options = dict(lanes=64, batch_size=64, batch_format="numpy", cache_dir={str(cache)!r})
print(sum(len(batch["id"]) for batch in sm.read({s3.upload(out, "data")!r}).loader(**options)))
"""
    assert int(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE).stdout) == ROWS
