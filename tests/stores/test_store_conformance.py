"""Runs the store crate's Rust suite on every server, and single actions under faults."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest

from tests.support.servers import (
    Before,
    CutDownload,
    FaultProxy,
    FlipByte,
    GcsMock,
    KeepHalf,
    KeepNothing,
    LoseReply,
    Rewrite,
    Status,
    VolumesMock,
    WebMock,
)
from tests.support.servers.loopback import LoopbackServer, Reply

pytestmark = pytest.mark.timeout(1800)

SMALL, LARGE = 1000, (8 << 20) + 1000
TEXT = "".join(f"{number}\n" for number in range(40_000))
COMPLETION = r"\?uploadId=[^&]*$|comp=blocklist|complete-upload"
PART = "partNumber|blockid"


def written(size):
    return (bytes(range(251)) * (size // 251 + 1))[:size]


def test_store_conforms(run, bucket):
    server = bucket.proxy.server
    run("conformance::", bucket.url("suite"), server.options)
    assert server.open_uploads() == 0


@pytest.mark.parametrize("mock", [GcsMock(page_size=7), VolumesMock(page_size=7, multipart=False)])
def test_store_conforms_with_short_pages_or_no_multipart(run, mock):
    with mock:
        run("conformance::", mock.url("suite"), mock.options)


@pytest.mark.parametrize("action", ["create", "replace"])
@pytest.mark.parametrize(
    "fault",
    [KeepNothing(), KeepHalf(), FlipByte(), LoseReply(), Status(429, {"Retry-After": "0"})],
    ids=lambda fault: type(fault).__name__,
)
def test_conditional_put_outlasts_a_fault(act, bucket, action, fault):
    if action == "replace":
        bucket.put("out/file", b"old")
    bucket.proxy.inject(fault)
    assert act(f"{action} {SMALL}", bucket.url("out/file")) == {"value": SMALL, "retries": 1}
    assert bucket.files("out") == {"file": written(SMALL)}


def test_lasting_damage_fails_and_is_removed(act, bucket):
    bucket.proxy.inject(KeepHalf(), times=None)
    assert "kept 500 (tried 3 times)" in act(f"create {SMALL}", bucket.url("out/file"))["error"]
    assert bucket.names("out") == []


@pytest.mark.parametrize("theirs", [b"", written(SMALL)[::-1]], ids=["empty", "same size"])
def test_lost_reply_does_not_make_another_writers_file_ours(act, bucket, theirs):
    bucket.put("out/file", theirs)
    bucket.proxy.inject(LoseReply())
    assert act(f"create {SMALL}", bucket.url("out/file"))["kind"] == "Exists"
    assert bucket.files("out") == {"file": theirs}


def test_put_takes_two_requests_and_carries_its_checksum(act, bucket):
    assert act(f"create {SMALL}", bucket.url("file"))["retries"] == 0
    put, check = bucket.proxy.requests
    if bucket.name == "volumes":
        assert check.method == "GET"
    else:
        assert check.method == "HEAD"
        assert base64.b64decode(put.headers["Content-MD5"]) == hashlib.md5(written(SMALL)).digest()


@pytest.mark.parametrize("name", ["minio", "azurite", "gcs"])
def test_store_itself_refuses_bytes_altered_on_the_way(act, open_bucket, name):
    class AlterOnTheWay(FlipByte):
        def apply(self, proxy, request):
            reply = proxy.forward(request, [self.damage(request.body)])
            statuses.append(reply.status)
            return reply

    bucket, statuses = open_bucket(name), []
    bucket.proxy.inject(AlterOnTheWay())
    assert act(f"create {SMALL}", bucket.url("file")) == {"value": SMALL, "retries": 1}
    assert statuses == [400]


def test_etag_that_only_looks_like_a_checksum_is_no_damage(act, s3):
    s3.proxy.inject(Rewrite({"etag": f'"{"0" * 32}"'}), method=None, times=None)
    assert act(f"create {SMALL}", s3.url("file")) == {"value": SMALL, "retries": 0}


def test_store_without_conditional_writes_is_checked_first(act, s3):
    s3.proxy.inject(Status(501), times=1)
    assert act(f"create {SMALL}", s3.url("file"))["value"] == SMALL
    assert [request.method for request in s3.proxy.requests] == ["PUT", "HEAD", "PUT", "HEAD"]
    assert act("create 1", s3.url("file"), {"conditional_put": "disabled"})["kind"] == "Exists"


def test_upload_outlasts_a_damaged_part_and_a_lost_completion(act, bucket):
    bucket.proxy.inject(FlipByte(), path=PART)
    bucket.proxy.inject(LoseReply(), method=None, path=COMPLETION)
    assert act(f"upload {LARGE}", bucket.url("out/file")) == {"value": LARGE, "retries": 2}
    assert bucket.files("out") == {"file": written(LARGE)} and bucket.proxy.open_uploads() == 0


def test_failed_upload_leaves_nothing(act, bucket):
    bucket.proxy.inject(KeepNothing(), path=PART, times=None)
    assert "part 1" in act(f"upload {LARGE}", bucket.url("out/file"))["error"]
    assert bucket.names("out") == [] and bucket.proxy.open_uploads() == 0


@pytest.mark.parametrize("name", ["moto", "minio", "azurite"])
def test_completion_loses_to_a_file_made_at_the_last_moment(act, open_bucket, name):
    bucket = open_bucket(name)
    theirs = Before(lambda: bucket.put("out/file", b"theirs"))
    bucket.proxy.inject(theirs, method=None, path=COMPLETION)
    assert "error" in act(f"upload {LARGE}", bucket.url("out/file"))
    assert bucket.files("out") == {"file": b"theirs"} and bucket.proxy.open_uploads() == 0


def test_cut_download_continues_for_as_long_as_it_advances(act, bucket):
    bucket.put("file", TEXT[:60_000].encode())
    bucket.proxy.inject(CutDownload(after=10_000), method="GET", times=5)
    assert act("read", bucket.url("file")) == {"value": TEXT[:60_000], "retries": 5}
    assert bucket.proxy.requests[-1].headers["Range"] == "bytes=50000-59999"


def test_folder_markers_of_a_console_are_no_files(act, s3):
    for name in ("in/", "in/a/", "in/a/file", "in/empty/"):
        s3.put(name, b"")
    assert act("list", s3.url("in"))["value"] == ["a/file"]


@pytest.mark.parametrize("action", ["list", "create 1"])
def test_missing_bucket_is_named_at_once(act, bucket, action):
    root = bucket.proxy.root
    outcome = act(action, f"{root}-absent/out")
    assert outcome["kind"] == "NoBucket" and "create it" in outcome["error"]
    assert len(bucket.proxy.requests) <= 2


def test_acl_and_payer_are_sent_and_signed(act, open_bucket):
    minio = open_bucket("minio")
    env = {"S3_CANNED_ACL": "private", "MOSAICML_STREAMING_AWS_REQUESTER_PAYS": "other, bucket"}
    assert act(f"upload {LARGE}", minio.url("file"), **env)["value"] == LARGE
    requests = minio.proxy.requests
    assert [request.headers["x-amz-acl"] for request in requests[:2]] == ["private", None]
    assert {request.headers["x-amz-request-payer"] for request in requests} == {"requester"}


def test_region_of_the_bucket_is_followed(act, s3):
    s3.proxy.inject(Status(301, {"x-amz-bucket-region": "eu-north-1"}))
    assert act("create 1", s3.url("file")) == {"value": 1, "retries": 0}
    regions = [request.headers["Authorization"].split("/")[2] for request in s3.proxy.requests]
    assert regions == ["us-east-1", "eu-north-1", "eu-north-1"]


def test_profile_gives_keys_and_endpoint_despite_the_environment(act, open_bucket, tmp_path):
    minio = open_bucket("minio")
    server = minio.proxy.server
    (tmp_path / "config").write_text(
        f"[profile work]\nendpoint_url = {minio.proxy.endpoint}\n"
        f"aws_access_key_id = {server.access_key}\naws_secret_access_key = {server.secret_key}\n"
    )
    env = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_SECRET_ACCESS_KEY": "wrong"}
    outcome = act("create 1", minio.url("file"), {"profile": "work"}, **env, S3_ENDPOINT_URL="")
    assert outcome["value"] == 1


@pytest.mark.parametrize("hours", [0, 1], ids=["expired", "revoked"])
def test_aws_credentials_are_renewed(act, keyless_minio, tmp_path, hours):
    server = keyless_minio.proxy.server
    good = {"Version": 1, "AccessKeyId": server.access_key, "SecretAccessKey": server.secret_key}
    expiry = datetime.now(timezone.utc) + timedelta(hours=hours)
    first = {**good, "Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ")}
    if hours:
        first["SecretAccessKey"] = "revoked"
    (tmp_path / "issue.py").write_text(
        f"log = open({str(tmp_path / 'log')!r}, 'a')\n"
        f"print({json.dumps(good)!r} if log.tell() else {json.dumps(first)!r})\n"
        "log.write('x')\nlog.close()\n"
    )
    config = tmp_path / "config"
    config.write_text(f"[default]\ncredential_process = {sys.executable} {tmp_path / 'issue.py'}\n")
    assert act("create 1", keyless_minio.url("file"), AWS_CONFIG_FILE=str(config))["value"] == 1
    assert (tmp_path / "log").read_text() == "xx"


def test_connection_string_and_signature_open_azure(act, open_bucket):
    azure = open_bucket("azurite")
    server = azure.proxy.server
    fields = f"AccountName={server.account};BlobEndpoint={azure.proxy.endpoint}"
    for name, secret in {
        "AccountKey": server.account_key,
        "SharedAccessSignature": server.sas(),
    }.items():
        options = {"connection_string": f"{fields};{name}={secret}"}
        outcome = act("create 1", azure.url(name), options, AZURE_STORAGE_ACCOUNT_KEY="d3Jvbmc=")
        assert outcome == {"value": 1, "retries": 0}


def test_google_hmac_key_uses_the_s3_protocol(act, keyless_minio):
    server = keyless_minio.proxy.server
    env = {"GCS_KEY": server.access_key, "GCS_SECRET": server.secret_key}
    url = keyless_minio.url("out/file").replace("s3:", "gs:")
    assert act("create 3", url, {"endpoint": server.endpoint}, **env)["value"] == 3
    assert keyless_minio.files("out") == {"file": written(3)}


@pytest.mark.skipif(sys.platform != "linux", reason="uses LD_PRELOAD")
@pytest.mark.parametrize("lacking", [["linkat"], ["linkat", "rename"]], ids=["links", "rename"])
def test_mount_works_without_links_and_names_a_missing_rename(act, tmp_path, lacking):
    calls = "".join(f"int {call}() {{ errno = ENOSYS; return -1; }}\n" for call in lacking)
    shim, out = tmp_path / "mount.so", tmp_path / "out"
    compile_shim = ["cc", "-shared", "-fPIC", "-x", "c", "-o", shim, "-"]
    subprocess.run(compile_shim, input=f"#include <errno.h>\n{calls}", text=True, check=True)
    first, second = (act("create 3", str(out / "file"), LD_PRELOAD=str(shim)) for _ in range(2))
    if "rename" in lacking:
        assert "cannot rename" in first["error"] and os.listdir(out) == []
    else:
        assert (first["value"], second["kind"], os.listdir(out)) == (3, "Exists", ["file"])


def test_wrong_address_fails_with_the_remedy(act, s3):
    with Nobody() as gone:
        options = {"endpoint": gone.origin}
    assert "check the address" in act("list", s3.url("in"), options)["error"]


class Nobody(LoopbackServer):
    """Stands for a store and for the metadata address of a machine that has no identity."""

    def __init__(self):
        self.paths = []

    def respond(self, request):
        self.paths.append(request.path)
        return Reply(404)


@pytest.mark.parametrize("mode", ["allowed", "disabled", "anonymous"])
@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_metadata_address_is_asked_only_when_allowed(act, scheme, mode):
    with Nobody() as metadata, Nobody() as store:
        host = metadata.origin.removeprefix("http://")
        outcome = act(
            "list",
            f"{scheme}://bucket",
            {"endpoint": store.origin, "anonymous": str(mode == "anonymous")},
            AWS_EC2_METADATA_DISABLED=str(mode == "disabled").lower(),
            AWS_EC2_METADATA_SERVICE_ENDPOINT=metadata.origin,
            GCE_METADATA_HOST=host,
            GCE_METADATA_IP=host,
            IDENTITY_ENDPOINT=metadata.origin,
            AZURE_STORAGE_ACCOUNT_NAME="account",
        )
    assert (bool(metadata.paths), bool(store.paths)) == (mode == "allowed", mode == "anonymous")
    if mode != "anonymous":
        assert outcome["kind"] == "Denied" and "anonymous=true" in outcome["error"]


def test_databricks_service_principal_signs_in(act):
    with VolumesMock() as volumes, FaultProxy(volumes) as proxy:
        proxy.inject(Status(503), method="POST", path="token")
        assert act("create 1", proxy.url("file"), **proxy.oauth_env) == {"value": 1, "retries": 1}
        wrong = {**proxy.oauth_env, "DATABRICKS_CLIENT_SECRET": "hunter2"}
        outcome = act("list", proxy.url(), **wrong)
    assert outcome["kind"] == "Denied" and "hunter2" not in outcome["error"]


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("text", ["", TEXT], ids=["empty", "long"])
def test_web_file_is_read_and_never_written(act, ranges, text):
    with WebMock({"a b#": text.encode()}, ranges=ranges, redirects={"latest": "a b#"}) as web:
        assert act("read", web.url("latest"))["value"] == text
        assert act("create 1", web.url("latest"))["kind"] == "Unsupported"


def test_hub_versions_agree_and_the_token_stays_at_the_hub(act):
    files = {"data/a b#%": TEXT, "data/empty": "", "data/x/y": "y", "other": "z"}
    datasets = {"org/repo": {name: text.encode() for name, text in files.items()}}
    with WebMock(datasets=datasets, token="hf_hunter2", page_size=2) as hub:
        outcome = act("read-all", "hf://datasets/org/repo@refs/convert/parquet/data", **hub.env)
        assert outcome["value"] == {"a b#%": TEXT, "empty": "", "x/y": "y"}
        assert act("list", "hf://datasets/org/repo/absent", **hub.env)["value"] == []
        assert act("list", "hf://datasets/org/absent/data", **hub.env)["kind"] == "NoBucket"
        redirected = [request for request in hub.requests if request.path.startswith("/cdn/")]
    assert {request.headers["Authorization"] for request in redirected} == {None}
