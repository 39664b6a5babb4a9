"""What tests of Spark and Ray ask of a folder in a store."""

import os
import time

from tests.support import reference
from tests.support.command import PATIENCE
from tests.support.folders import shard_names


def assert_only_dataset(bucket, ids, folder="out"):
    """mosaicml-streaming reads these ids, and the folder holds only their shards and indexes."""
    files = bucket.files(folder)
    shards = shard_names(files)
    indexes = {os.path.join(os.path.dirname(name), "index.json") for name in shards}
    assert set(files) - indexes == {"index.json", *shards}
    assert [row["id"] for row in reference.read(bucket.url(folder))] == list(ids)


def attempts(bucket, task):
    """How many attempts at the task have sent a shard."""
    paths = (it.path for it in bucket.proxy.requests if it.method == "PUT" and "shard." in it.path)
    return len({path.rsplit("/", 1)[0] for path in paths if f"part-{task:05}-" in path})


def bytes_below(folder):
    paths = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(path).st_size for path in paths if os.path.lexists(path))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
