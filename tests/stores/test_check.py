"""`shardmill check`."""

import json
import os

import pytest

from tests.support.command import run
from tests.support.servers import IgnoreConditions, OpaquePartTags, PrefixPolicy, Status, WebMock

NAMES = ["list", "write", "read back", "conditional write", "multipart", "delete"]


def check(url, *flags, status=0, **options):
    """The credential, and each check that is not `ok`."""
    report = json.loads(run("check", url, "--json", *flags, status=status, **options).stdout)
    assert [it["name"] for it in report["checks"]] == NAMES
    odd = (it for it in report["checks"] if it["result"] != "ok")
    return report["credential"], {it["name"]: f"{it['result']}: {it['detail']}" for it in odd}


def test_a_sound_store_passes_and_keeps_nothing(bucket):
    server = bucket.proxy.server

    def state():
        return server.keys(), getattr(server, "directories", list)(), server.open_uploads()

    bucket.put("old/index.json", b"mine")
    before = state()
    kind = {"azurite": "the account's key", "gcs": "an access token", "volumes": "a personal"}
    for path in ("new/deep", "old", "new.parquet"):
        credential, odd = check(bucket.url(path))
        assert credential.startswith(kind.get(bucket.name, "access keys"))
        assert odd == {}
    assert state() == before


def test_a_folder_passes_and_keeps_nothing(tmp_path):
    (tmp_path / "empty").mkdir()
    for path in ("new/deep", "empty", "new/a.parquet"):
        assert run("check", tmp_path / path).stdout.split().count("ok") == len(NAMES)
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]
    (tmp_path / "file").touch()
    assert "a file stands" in check(tmp_path / "file" / "out", status=1)[1]["write"]


@pytest.mark.parametrize(
    ("method", "path", "failed", "remedy"),
    [
        ("GET", "list-type", "list", "allowed to list"),
        ("PUT", "", "write", "allowed to write"),
        ("GET", r"\.tmp$", "read back", "allowed to read"),
        ("POST", "uploads", "multipart", "allowed to upload in parts"),
        ("PUT", "partNumber", "multipart", "allowed to upload in parts"),
        ("DELETE", "", "delete", "allowed to delete"),
    ],
)
def test_a_missing_permission_is_named(s3, method, path, failed, remedy):
    s3.proxy.inject(Status(403), method=method, path=path, times=None)
    _, odd = check(s3.url("out"), status=1)
    assert odd[failed].startswith("failed") and remedy in odd[failed]
    assert s3.names("out") == [] and s3.proxy.open_uploads() == 0


@pytest.mark.parametrize(
    ("quirk", "flags", "status", "name", "words"),
    [
        (IgnoreConditions(), [], 1, "conditional write", "conditional_put=disabled"),
        (IgnoreConditions(), ["--storage-option=conditional_put=disabled"], 0, NAMES[3], "limited"),
        (OpaquePartTags(), [], 0, "multipart", "limited"),
    ],
)
def test_a_stores_quirk_is_found(s3, quirk, flags, status, name, words):
    s3.proxy.inject(quirk, method=None, times=None)
    _, odd = check(s3.url("out"), *flags, status=status)
    assert list(odd) == [name] and words in odd[name] and s3.names("out") == []


def test_a_policy_on_the_destination_alone_passes(s3):
    s3.proxy.inject(PrefixPolicy(f"{s3.prefix}/team"), method=None, times=None)
    assert check(s3.url("team"))[1] == {}


def test_the_source_of_aws_credentials_is_named_or_their_lack(s3, tmp_path):
    env = {name: it for name, it in os.environ.items() if not name.endswith(("_KEY", "_KEY_ID"))}
    credential, odd = check(s3.url("out"), status=1, env=env)
    assert credential == "none found" and "AWS_ACCESS_KEY_ID" in odd["list"]
    (tmp_path / "keys").write_text("[default]\naws_access_key_id=a\naws_secret_access_key=b\n")
    env["AWS_SHARED_CREDENTIALS_FILE"] = str(tmp_path / "keys")
    assert check(s3.url("out"), env=env) == ("an AWS profile's keys", {})


def test_a_wrong_secret_is_not_taken_for_a_missing_permission(open_bucket):
    minio = open_bucket("minio")
    flags = ["--output-option=access_key_id=testkey", "--output-option=secret_access_key=hunter2"]
    _, odd = check(minio.url("out"), *flags, status=1)
    assert "wrong or expired" in odd.pop("list") and all("skipped" in it for it in odd.values())


def test_a_missing_bucket_and_a_store_for_reading_fail(s3):
    assert "create it" in check("s3://absent/out", status=1)[1]["list"]
    with WebMock(datasets={"org/repo": {"a": b""}}) as hub:
        said = run("check", "hf://datasets/org/repo", status=1, env=os.environ | hub.env).stdout
    assert "can only be read" in said
