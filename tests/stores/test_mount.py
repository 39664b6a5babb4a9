"""A real FUSE mount: `rclone mount` over the S3 server."""

import os
import shutil
import subprocess

import pytest

import shardmill as sm
from tests.support.command import convert, run, wait_until
from tests.support.tables import assert_same

pytestmark = pytest.mark.skipif(
    not (
        shutil.which("rclone") and shutil.which("fusermount3") and os.access("/dev/fuse", os.W_OK)
    ),
    reason="needs rclone, fusermount3 and /dev/fuse",
)


@pytest.fixture(params=["off", "writes"])
def mounted(open_bucket, tmp_path, request):
    """A bucket and its mount, without rclone's cache and with it."""
    bucket, folder = open_bucket("minio"), tmp_path / "mount"
    folder.mkdir()
    server = bucket.proxy.server
    env = {f"RCLONE_S3_{name.upper()}": value for name, value in server.options.items()}
    line = ["rclone", "mount", f":s3,provider=Minio:{server.bucket}/{bucket.prefix}", folder]
    line += ["--vfs-cache-mode", request.param, "--vfs-write-back", "0s", "--dir-cache-time", "1s"]
    with subprocess.Popen(line, env=os.environ | env, stderr=subprocess.PIPE, text=True) as rclone:
        try:
            try:
                wait_until(folder.is_mount, rclone)
            except AssertionError as error:
                if "not permitted" not in str(error):
                    raise
                pytest.skip("this machine does not allow mounts")
            yield bucket, folder
        finally:
            subprocess.run(["fusermount3", "-uz", folder], capture_output=True)
            rclone.terminate()


def test_a_mount_is_source_and_destination(mounted, source, corpus):
    bucket, folder = mounted
    bucket.upload(source, "in")
    for flags in ([], ["--overwrite"]):
        convert(folder / "in", folder / "mds", "--shard-size", "200kB", *flags)
    convert(folder / "mds", folder / "all.parquet")
    run("check", folder / "new")
    assert_same(sm.read(folder / "all.parquet"), corpus)
    assert_same(sm.read(bucket.url("mds")), corpus)
    assert not [name for name in bucket.names("mds") if "shardmill" in name]
