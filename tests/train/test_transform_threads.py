"""The threads that run a loader's transform: their order, their errors, a fork and the exit."""

import os
import subprocess
import sys
import threading

import pytest

import shardmill as sm
from tests.support.command import PATIENCE
from tests.support.servers.faults import Hold
from tests.support.training import as_mds, ids, loader_of, numbered, state_after


@pytest.fixture
def dataset(out):
    return as_mds(numbered(960), out)


def test_several_threads_transform_at_once_and_keep_the_order_and_the_checkpoint(dataset):
    together = threading.Barrier(3, timeout=PATIENCE)

    def transform(batch):
        together.wait()
        return batch

    assert ids(loader_of(dataset, transform=transform, transform_threads=3)) == ids(
        loader_of(dataset)
    )
    threaded = loader_of(dataset, transform=dict, transform_threads=4)
    assert state_after(threaded, 7) == state_after(loader_of(dataset), 7)


def test_an_error_comes_at_its_batch_and_the_threads_end(dataset):
    expected, seen, before = ids(loader_of(dataset)), [], set(threading.enumerate())

    def transform(batch):
        return 1 / 0 if batch["id"].tolist() == expected[5] else batch

    with pytest.raises(ZeroDivisionError):
        for batch in loader_of(dataset, transform=transform, transform_threads=4):
            seen.append(batch)
    assert ids(seen) == expected[:5] and set(threading.enumerate()) <= before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("transform", [None, dict])
def test_a_loop_that_was_begun_before_a_fork_is_an_error_after_it(dataset, transform):
    loader = loader_of(dataset, transform=transform)
    batches = iter(loader)
    next(batches)
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(sm.ShardmillError, match="fork"):
                next(batches)
            os._exit(len(ids(loader)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 30
    assert len(ids(batches)) == 29


@pytest.mark.parametrize("ending", ["", "del batches", "raise SystemExit"])
def test_the_exit_does_not_wait_for_a_stalled_store(dataset, out, s3, ending):
    url, stall = s3.upload(out, "data"), Hold()
    s3.proxy.inject(stall, "GET", "shard.00001", times=1000)
    code = (
        "import sys, shardmill as sm\n"
        "options = dict(shuffle=False, batch_format='numpy', transform=dict, transform_threads=2)\n"
        "batches = iter(sm.read(sys.argv[1]).loader(cache_dir=sys.argv[2], **options))\n"
        f"next(batches)\n{ending}"
    )
    command = [sys.executable, "-c", code, url, out.with_name("cache")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
