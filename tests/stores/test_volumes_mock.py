"""The real Databricks SDK works against the Volumes mock, which keeps the mock honest."""

import io
import os
import random

import pytest
from databricks.sdk import WorkspaceClient
from databricks.sdk.config import Config
from databricks.sdk.errors import AlreadyExists, BadRequest, NotFound, Unauthenticated

from tests.support.servers import FaultProxy, Status, VolumesMock

VOLUME = VolumesMock.volume
PART = 1 << 20
LARGE = random.Random(0).randbytes(2 * PART + 17)


@pytest.fixture
def volumes():
    with VolumesMock() as server:
        yield server


@pytest.fixture
def connect(monkeypatch, tmp_path):
    """Makes a Files API client that knows nothing but the given environment."""
    monkeypatch.setattr(Config, "files_ext_multipart_upload_min_stream_size", PART)
    monkeypatch.setattr(Config, "files_ext_parallel_download_min_file_size", PART)
    monkeypatch.setattr(Config, "files_ext_parallel_download_default_part_size", PART)

    def files_api(env):
        for name in [name for name in os.environ if name.startswith("DATABRICKS_")]:
            monkeypatch.delenv(name)
        for name, value in {**env, "DATABRICKS_CONFIG_FILE": str(tmp_path / "none")}.items():
            monkeypatch.setenv(name, value)
        return WorkspaceClient().files

    return files_api


def upload_large(files):
    files.upload(f"{VOLUME}/large", io.BytesIO(LARGE), overwrite=True, part_size=PART)


@pytest.mark.parametrize("key", ["plain.bin", "a b/50% #1+x=[é]?.bin"])
def test_file_is_uploaded_downloaded_and_deleted(volumes, connect, key):
    files, path = connect(volumes.env), f"{VOLUME}/{key}"
    files.upload(path, io.BytesIO(b"content"))
    assert volumes.get(key) == b"content"
    assert files.get_metadata(path).content_length == 7
    assert files.download(path).contents.read() == b"content"
    files.delete(path)
    assert volumes.keys() == []
    with pytest.raises(NotFound):
        files.get_metadata(path)


def test_create_only_upload_keeps_the_existing_file(volumes, connect):
    volumes.put("taken", b"old")
    with pytest.raises(AlreadyExists):
        connect(volumes.env).upload(f"{VOLUME}/taken", io.BytesIO(b"new"), overwrite=False)
    assert volumes.get("taken") == b"old"


@pytest.mark.parametrize("expired", [0, 1])
def test_large_upload_goes_in_parts(volumes, connect, expired):
    volumes.expire_part_urls(expired)
    with FaultProxy(volumes) as proxy:
        upload_large(connect(proxy.env))
    assert volumes.get("large") == LARGE
    assert sum("partNumber" in request.path for request in proxy.requests) == 3 + expired
    assert volumes.open_uploads() == 0


def test_large_upload_is_one_put_without_multipart(volumes, connect):
    volumes.multipart = False
    upload_large(connect(volumes.env))
    assert volumes.get("large") == LARGE


def test_failed_multipart_upload_is_aborted(volumes, connect):
    with FaultProxy(volumes) as proxy:
        proxy.inject(Status(400), method="POST", path="complete-upload", times=None)
        with pytest.raises(BadRequest):
            upload_large(connect(proxy.env))
    assert (volumes.keys(), volumes.open_uploads()) == ([], 0)


def test_parallel_download_reads_by_range(volumes, connect, tmp_path):
    volumes.put("large", LARGE)
    with FaultProxy(volumes) as proxy:
        files = connect(proxy.env)
        files.download_to(f"{VOLUME}/large", str(tmp_path / "copy"), use_parallel=True)
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert sum("Range" in request.headers for request in proxy.requests) >= 3


def test_listing_is_paged_and_one_level_deep(volumes, connect):
    volumes.page_size = 2
    for key in ["d/a", "d/b", "d/c", "d/e/deep", "d/f", "other"]:
        volumes.put(key, b"xy")
    entries = connect(volumes.env).list_directory_contents(f"{VOLUME}/d")
    sizes = {entry.name: "folder" if entry.is_directory else entry.file_size for entry in entries}
    assert sizes == {"a": 2, "b": 2, "c": 2, "e": "folder", "f": 2}


def test_only_an_empty_directory_can_be_deleted(volumes, connect):
    files = connect(volumes.env)
    files.create_directory(f"{VOLUME}/a/b")
    files.get_directory_metadata(f"{VOLUME}/a")
    with pytest.raises(BadRequest):
        files.delete_directory(f"{VOLUME}/a")
    files.delete_directory(f"{VOLUME}/a/b")
    assert volumes.directories() == ["a"]


def test_unknown_volume_is_not_found(volumes, connect):
    with pytest.raises(NotFound, match="main.default.other"):
        list(connect(volumes.env).list_directory_contents("/Volumes/main/default/other"))


def test_wrong_token_is_refused(volumes, connect):
    with pytest.raises(Unauthenticated):
        connect({**volumes.env, "DATABRICKS_TOKEN": "wrong"}).create_directory(f"{VOLUME}/a")


def test_service_principal_works_until_its_token_is_revoked(volumes, connect):
    files = connect(volumes.oauth_env)
    upload_large(files)
    assert (volumes.get("large"), volumes.tokens_issued) == (LARGE, 1)
    volumes.revoke_tokens()
    with pytest.raises(Unauthenticated):
        files.delete(f"{VOLUME}/large")
