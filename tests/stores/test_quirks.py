"""Stores that behave as the real services' own documentation says."""

import base64
import json
import os
import time
from pathlib import Path

import pyarrow as pa
import pytest
import trustme

import shardmill as sm
from tests.support.command import convert, failure
from tests.support.servers import (
    EqualParts,
    FaultProxy,
    FlipByte,
    GcsMock,
    MachineIdentity,
    OpaquePartTags,
    PrefixPolicy,
    RateLimit,
    Status,
    WebMock,
)
from tests.support.servers.faults import Fault
from tests.support.servers.loopback import LoopbackServer, Reply
from tests.support.tables import assert_same, parquet_file

pytestmark = pytest.mark.timeout(1800)

ROWS = b'{"a":1}\n{"a":2}\n'
LARGE = (16 << 20) + 1000
BUCKETS = ["minio", "azurite", "gcs"]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def pem(authority, tmp_path):
    authority.cert_pem.write_to_path(path := str(tmp_path / "ca.pem"))
    return path


@pytest.mark.parametrize("name", [*BUCKETS, "volumes"])
def test_store_conforms_under_all_quirks_that_apply(run, open_bucket, name, authority, pem):
    bucket = open_bucket(name)
    with FaultProxy(bucket.proxy.server, authority=authority) as proxy:
        limit = proxy.inject(RateLimit(period=29), method=None, times=None)
        if name == "minio":
            proxy.inject(EqualParts(), method=None, times=None)
        if name in BUCKETS:
            proxy.inject(PrefixPolicy(bucket.prefix), method=None, times=None)
        run("conformance::", bucket.url("suite"), proxy.options, SSL_CERT_FILE=pem)
    assert limit.hits > 10 and proxy.open_uploads() == 0


@pytest.mark.parametrize("name", BUCKETS)
def test_a_policy_on_one_prefix_is_enough(open_bucket, name, source, corpus):
    bucket = open_bucket(name)
    url = bucket.upload(source, "team")
    for folder, flags in [("mds", []), ("parts", ["--to", "jsonl", "--max-file-size", "1MiB"])]:
        with FaultProxy(bucket.proxy.server) as proxy:
            proxy.inject(PrefixPolicy(f"{bucket.prefix}/{folder}"), method=None, times=None)
            options = [f"--output-option={key}={value}" for key, value in proxy.options.items()]
            assert convert(source, bucket.url(folder), *flags, *options)["rows"] == len(corpus)
    bucket.proxy.inject(PrefixPolicy(f"{bucket.prefix}/team"), method=None, times=None)
    assert_same(sm.read(f"{url}/"), corpus)
    with pytest.raises(PermissionError):
        sm.read(bucket.url("mds"))


@pytest.mark.parametrize("content", [ROWS, b""], ids=["rows", "empty"])
def test_a_file_that_is_listed_but_denied_is_not_missing(bucket, content):
    bucket.put("a.jsonl", content)
    bucket.proxy.inject(Status(403), method="HEAD", times=None)
    with pytest.raises(PermissionError, match="403"):
        sm.read(bucket.url("a.jsonl"))


def test_folders_made_in_a_console_are_in_nobodys_way(s3):
    for marker in ("team/raw/", "team/out/", "team/out/sub/", "team/out/_shardmill/"):
        s3.put(marker, b"")
    s3.put("team/raw/a.jsonl", ROWS)
    s3.proxy.inject(PrefixPolicy(f"{s3.prefix}/team"), method=None, times=None)
    assert convert(s3.url("team/raw"), s3.url("team/out"))["rows"] == 2


@pytest.mark.parametrize("name", ["moto", "azurite", "gcs"])
def test_an_empty_object_that_marks_a_folder_is_no_file(act, open_bucket, name):
    bucket = open_bucket(name)
    for marker in ("d", "d/sub", "d/sub/deep", "out"):
        bucket.put(marker, b"")
    for file in ("d/a.jsonl", "d/sub-b.jsonl", "d/sub/deep/c.jsonl"):
        bucket.put(file, ROWS)
    assert act("list", bucket.url("d"))["value"] == ["a.jsonl", "sub-b.jsonl", "sub/deep/c.jsonl"]
    assert convert(bucket.url("d/"), bucket.url("out"), "--from", "jsonl")["rows"] == 6
    assert sm.read(bucket.url("out")).count() == 6
    assert sm.read_binary_files(bucket.url("d")).count() == 3


def test_azures_marker_of_an_empty_folder_is_no_file(open_bucket, source):
    azure = open_bucket("azurite")
    marker = {"metadata": {"hdi_isfolder": "true"}}
    azure.proxy.server.client.upload_blob(f"{azure.prefix}/d", b"", **marker)
    with pytest.raises(FileNotFoundError):
        sm.read_jsonl(azure.url("d"))
    convert(source, azure.url("d"), "--to", "jsonl", "--max-file-size", "1MiB")


class Recorder(LoopbackServer):
    """Stands for a store that holds nothing, or for a proxy that reaches none."""

    def __init__(self):
        self.requests = []

    def respond(self, request):
        self.requests.append(request)
        return Reply.xml_error(404, "NoSuchBucket")


@pytest.mark.parametrize("named_in", ["url", "option"])
@pytest.mark.parametrize("form", ["string", "string without a name", "variables"])
def test_settings_of_one_azure_account_never_serve_another(act, form, named_in):
    with Recorder() as first, Recorder() as proxy:
        endpoint = f"{first.origin}/first"
        string = f"BlobEndpoint={endpoint};SharedAccessSignature=sv=1&sig=secret"
        env = {
            "string": {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=first;{string}"},
            "string without a name": {"AZURE_STORAGE_CONNECTION_STRING": string},
            "variables": {
                "AZURE_STORAGE_ACCOUNT_NAME": "first",
                "AZURE_STORAGE_ENDPOINT": endpoint,
                "AZURE_STORAGE_SAS_TOKEN": "sv=1&sig=secret",
            },
        }[form]
        url, options = {
            "url": ("abfss://c@second.dfs.invalid/d", {}),
            "option": ("az://c/d", {"account_name": "second"}),
        }[named_in]
        outcome = act("list", url, {**options, "proxy_url": proxy.origin}, **env)
        assert "no credentials" in outcome["error"] and first.requests == proxy.requests == []
        act("list", "abfss://c@first.dfs.invalid/d", **env)
        assert [request.query["sig"] for request in first.requests] == ["secret"]


def test_an_azure_endpoint_in_the_options_outranks_the_environments_account(act):
    with Recorder() as first, Recorder() as second:
        string = f"AccountName=first;AccountKey=a2V5;BlobEndpoint={first.origin}/first"
        options = {"endpoint": f"{second.origin}/second", "sas_token": "sv=1&sig=own"}
        act("list", "az://c/d", options, AZURE_STORAGE_CONNECTION_STRING=string)
    assert first.requests == [] and [it.query["sig"] for it in second.requests] == ["own"]


KEY = base64.b64encode(bytes(32)).decode()


@pytest.mark.parametrize(
    ("options", "env", "header", "value"),
    [
        ({"sse_kms_key_id": "k"}, {}, "aws-kms-key-id", "k"),
        ({}, {"AWS_SSE_KMS_KEY_ID": "k"}, "aws-kms-key-id", "k"),
        ({"sse_kms_key_id": "k"}, {"AWS_SERVER_SIDE_ENCRYPTION": "AES256"}, "", "aws:kms"),
        (
            {"sse_kms_key_id": "k"},
            {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms:dsse"},
            "",
            "aws:kms:dsse",
        ),
        ({"sse_customer_key_base64": KEY}, {"AWS_SSE_KMS_KEY_ID": "k"}, "customer-key", KEY),
    ],
)
@pytest.mark.parametrize("action", ["create 1", f"upload {LARGE}"])
def test_a_key_alone_encrypts(act, options, env, header, value, action):
    with Recorder() as store:
        access = {"endpoint": store.origin, "anonymous": "true"}
        act(action, "s3://bucket/file", access | options, **env)
    name = f"x-amz-server-side-encryption-{header}".rstrip("-")
    assert [request.headers[name] for request in store.requests] == [value]


def test_a_key_that_would_be_ignored_is_refused(act, s3):
    options = {"sse_customer_key_base64": KEY, "server_side_encryption": "aws:kms"}
    error = act("create 1", s3.url("file"), options)["error"]
    assert "contradict" in error and KEY not in error and s3.proxy.requests == []


def test_parts_have_the_size_that_is_asked_for(act, s3):
    parts = s3.proxy.inject(EqualParts(), method=None, times=None).fault
    assert act(f"upload {LARGE}", s3.url("file"), {"part_size_mib": "6"})["value"] == LARGE
    assert list(parts.sizes.values()) == [{1: 6 << 20, 2: 6 << 20, 3: LARGE - (12 << 20)}]
    assert "5 to 5120" in act("list", s3.url("in"), {"part_size_mib": "1"})["error"]


def test_parts_whose_etags_are_no_checksums_are_compared_as_a_whole(act, s3):
    s3.proxy.inject(OpaquePartTags(), method=None, times=None)
    assert act(f"upload {LARGE}", s3.url("out/file"))["value"] == LARGE
    assert s3.names("out") == ["file"] and s3.proxy.open_uploads() == 0
    assert s3.bytes_sent("out/file") == LARGE


def test_damage_is_found_although_etags_are_no_checksums(act, s3):
    class DamagedAndOpaque(OpaquePartTags):
        def apply(self, proxy, request):
            reply = proxy.forward(request, [FlipByte().damage(request.body)])
            reply.headers["etag"] = reply.headers["etag"][::-1]
            return reply

    s3.proxy.inject(DamagedAndOpaque(), path=r"out/file\?partNumber=2", times=None)
    s3.proxy.inject(OpaquePartTags(), method=None, times=None)
    assert "differ" in act(f"upload {LARGE}", s3.url("out/file"))["error"]
    assert s3.names("out") == []


@pytest.mark.parametrize(
    ("region", "host"),
    [
        ("eu-north-1", "s3.eu-north-1.amazonaws.com"),
        ("cn-north-1", "s3.cn-north-1.amazonaws.com.cn"),
        ("eusc-de-east-1", "s3.eusc-de-east-1.amazonaws.eu"),
    ],
)
def test_each_region_has_its_own_domain(act, region, host):
    with Recorder() as proxy:
        options = {"region": region, "anonymous": "true", "proxy_url": proxy.origin}
        act("list", "s3://bucket/in", options)
    assert {request.target for request in proxy.requests} == {f"{host}:443"}


def test_a_profiles_section_of_services_gives_the_endpoint(act, s3, tmp_path):
    with Recorder() as general:
        (config := tmp_path / "config").write_text(
            f"[default]\nendpoint_url = {general.origin}\nservices = own\n"
            f"[services own]\ns3 =\n  endpoint_url = {s3.proxy.endpoint}\n"
        )
        outcome = act("create 1", s3.url("file"), AWS_CONFIG_FILE=str(config), S3_ENDPOINT_URL="")
    assert outcome["value"] == 1 and general.requests == []


@pytest.mark.parametrize("where", ["body", "bucket"])
def test_a_redirect_without_the_regions_header_is_followed(act, s3, where):
    class Elsewhere(Fault):
        def applies_to(self, request):
            return "/eu-north-1/" not in request.headers.get("Authorization", "")

        def apply(self, proxy, request):
            if where == "body":
                return Reply.xml("<Error><Region>eu-north-1</Region></Error>", 400)
            is_bucket = (request.method, request.path) == ("HEAD", "/bucket")
            return Reply(301, {"x-amz-bucket-region": "eu-north-1"} if is_bucket else {})

    s3.proxy.inject(Elsewhere(), method=None, times=None)
    assert act("create 1", s3.url("file")) == {"value": 1, "retries": 0}


@pytest.mark.parametrize("way", ["variable", "profile", "option"])
def test_aws_ca_bundle_is_trusted(act, s3, authority, pem, tmp_path, way):
    (config := tmp_path / "config").write_text(f"[default]\nca_bundle = {pem}\n")
    env = {"variable": {"AWS_CA_BUNDLE": pem}, "profile": {"AWS_CONFIG_FILE": str(config)}}
    with FaultProxy(s3.proxy.server, authority=authority) as proxy:
        assert "SSL_CERT_FILE" in act("create 1", s3.url("file"), proxy.options)["error"]
        Path(pem).write_bytes(b"\xef\xbb\xbf" + Path(pem).read_bytes().replace(b"\n", b"\r\n"))
        options = proxy.options | ({"ca_bundle": pem} if way == "option" else {})
        assert act("create 1", s3.url("file"), options, **env.get(way, {}))["value"] == 1
        wrong = act("list", s3.url("in"), proxy.options, AWS_CA_BUNDLE=str(config))
    assert "holds no certificate" in wrong["error"]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_the_first_token_is_asked_for_again(act, scheme, status):
    with MachineIdentity(status, status) as identity, Recorder() as store:
        options = {"endpoint": store.origin}
        act("list", f"{scheme}://bucket", options, **identity.env, AZURE_STORAGE_ACCOUNT_NAME="a")
    assert [it.headers["Authorization"] for it in store.requests] == [f"Bearer {identity.token}"]


@pytest.mark.parametrize("kind", ["external_account", "impersonated_service_account"])
def test_a_google_login_of_another_type_is_named_and_not_in_the_way(act, tmp_path, kind):
    (folder := tmp_path / ".config" / "gcloud").mkdir(parents=True)
    (folder / "application_default_credentials.json").write_text(json.dumps({"type": kind}))
    with GcsMock() as gcs:
        address, home = {"base_url": gcs.endpoint}, str(tmp_path)
        assert f"type {kind}" in act("list", gcs.url(), address, HOME=home)["error"]
        assert act("list", gcs.url(), gcs.options, HOME=home)["value"] == []
        assert "401" in act("list", gcs.url(), {**address, "anonymous": "true"}, HOME=home)["error"]


def test_an_object_that_google_would_expand_is_read(open_bucket):
    gcs = open_bucket("gcs")
    gcs.proxy.server.put_gzipped(f"{gcs.prefix}/in/a.jsonl", ROWS * 1000)
    assert [sm.read(gcs.url(path)).count() for path in ("in", "in/a.jsonl")] == [2000, 2000]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    table = pa.table({"blob": [os.urandom(1 << 20) for _ in range(24)]})
    files = {"a.parquet": parquet_file(tmp_path, table, row_group_size=1).read_bytes()}
    with WebMock(datasets={"org/repo": files}, token="hf_hunter2") as hub:
        for name, value in hub.env.items():
            monkeypatch.setenv(name, value)
        yield hub


@pytest.mark.parametrize("status", [None, 403, 503])
def test_the_hub_is_asked_for_an_address_again_only_when_it_has_failed(hub, out, status):
    respond, downloads = hub._listener.respond, []

    def expiring(request):
        downloads.extend([request] * request.path.startswith("/cdn/"))
        return Reply(status) if status and downloads[2:3] == [request] else respond(request)

    hub._listener.respond = expiring
    assert convert("hf://datasets/org/repo/*.parquet", out)["rows"] == 24
    asked = [
        request for request in hub.requests if request.path.endswith("/resolve/main/a.parquet")
    ]
    assert len(asked) == 1 + bool(status) and len(downloads) > 4


def test_the_hubs_rate_limit_is_waited_out(act):
    class Limited(LoopbackServer):
        until = None

        def respond(self, request):
            self.until = self.until or time.monotonic() + 2
            if time.monotonic() < self.until:
                return Reply(429, {"RateLimit": '"api";r=9;t=200, "resolvers";r=0;t=2'})
            return Reply(200, {}, b"x")

    with Limited() as hub:
        outcome = act("read", "hf://datasets/org/repo/a", HF_ENDPOINT=hub.origin)
    assert outcome == {"value": "x", "retries": 1}


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("HF_TOKEN_PATH", "key", "key"),
        ("HF_HOME", "hf", "hf/token"),
        ("XDG_CACHE_HOME", "caches", "caches/huggingface/token"),
    ],
)
def test_the_hubs_saved_token_is_found(hub, tmp_path, monkeypatch, variable, value, file):
    monkeypatch.delenv("HF_TOKEN")
    assert "HF_TOKEN" in failure("info", "hf://datasets/org/repo/a.parquet")
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"{hub.token}\n")
    monkeypatch.setenv(variable, str(tmp_path / value))
    assert sm.read("hf://datasets/org/repo/a.parquet").count() == 24
