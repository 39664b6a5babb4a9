"""Every store is a source and a destination, with credentials as its users have them."""

import json
import os
import re
import shutil

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import convert, failure, run
from tests.support.folders import files_of, shards_of
from tests.support.servers import Before, CutDownload, Status, WebMock
from tests.support.tables import assert_same, documents, parquet_file

SMALL = ("--shard-size", "200kB")
AWKWARD = "a b/50% #1+x=[é]%20"
S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def flags(name, options):
    return [part for pair in options.items() for part in (name, "=".join(pair))]


def without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


def test_store_is_source_and_destination_of_every_command(bucket, source, corpus, out):
    url = bucket.url("out")
    convert(source, out, *SMALL)
    convert(bucket.upload(source, "in") + "/*.parquet", url, *SMALL)
    assert shards_of(bucket.files("out")) == shards_of(files_of(out))
    assert bucket.proxy.open_uploads() == 0
    run("verify", url)
    assert json.loads(run("info", url, "--json").stdout)["rows"] == len(corpus)
    assert json.loads(run("head", url, "-n", 1, "--json").stdout)["id"] == 0
    assert_same(sm.read_mds(url), corpus)

    bucket.put("out/shard.00001.mds", bytes(len(bucket.files("out")["shard.00001.mds"])))
    done = run("verify", url, status=1)
    assert "shard.00001.mds" in done.stdout + done.stderr
    assert url in failure("convert", source, "-o", url)


def test_names_are_read_and_written_as_typed(bucket, source, corpus):
    convert(bucket.upload(source, f"{AWKWARD}/in"), bucket.url(f"{AWKWARD}/out"))
    assert bucket.names(f"{AWKWARD}/out") == ["index.json", "shard.00000.mds"]
    assert_same(sm.read_mds(bucket.url(f"{AWKWARD}/out")), corpus)


def test_local_names_are_read_and_written_as_typed(source, corpus, tmp_path):
    folder = tmp_path / AWKWARD
    convert(shutil.copytree(source, folder / "in"), folder / "out#1")
    assert_same(sm.read_mds(folder / "out#1"), corpus)


def test_neighbour_with_the_same_prefix_is_left_alone(bucket, source):
    bucket.put("out-old/index.json", b"mine")
    for extra in ([], ["--overwrite"]):
        convert(source, bucket.url("out"), *extra)
    assert bucket.files("out-old") == {"index.json": b"mine"}


@pytest.mark.parametrize(
    "root", ["azure://container", "abfss://container@acct.dfs.core.windows.net"]
)
def test_other_spellings_of_azure(open_bucket, source, root):
    azure = open_bucket("azurite")
    convert(source, f"{root}/{azure.prefix}/out", *flags("--storage-option", azure.proxy.options))
    assert azure.names("out") == ["index.json", "shard.00000.mds"]


def test_each_side_takes_its_own_options(open_bucket, source, corpus):
    first, second = open_bucket("moto"), open_bucket("minio")
    url, bare = first.upload(source, "in"), without("S3_ENDPOINT_URL", *S3_KEYS)
    sides = flags("--input-option", first.proxy.options)
    sides += flags("--output-option", second.proxy.options)
    convert(url, second.url("command"), *sides, env=bare)
    run("verify", second.url("command"), *flags("--storage-option", second.proxy.options), env=bare)
    dataset = sm.read_parquet(url, storage_options=first.proxy.options)
    dataset.write_mds(second.url("python"), storage_options=second.proxy.options)
    assert shards_of(second.files("python")) == shards_of(second.files("command"))


def test_aws_profile_gives_the_keys(open_bucket, source, tmp_path):
    minio = open_bucket("minio")
    keys = "".join(f"{name.lower()} = {os.environ[name]}\n" for name in S3_KEYS)
    (tmp_path / "credentials").write_text(f"[work]\n{keys}")
    profile = {"AWS_PROFILE": "work", "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}
    convert(source, minio.url("out"), env={**without(*S3_KEYS), **profile})
    assert "index.json" in minio.names("out")


def test_anonymous_requests_are_unsigned(open_bucket, source, out):
    minio = open_bucket("minio")
    anyone = {"Effect": "Allow", "Principal": "*"}
    statements = [
        {**anyone, "Action": "s3:ListBucket", "Resource": "arn:aws:s3:::bucket"},
        {**anyone, "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::bucket/{minio.prefix}/*"},
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    minio.proxy.server.client.put_bucket_policy(Bucket="bucket", Policy=policy)
    convert(minio.upload(source, "in"), out, "--anonymous")
    assert {request.headers["Authorization"] for request in minio.proxy.requests} == {None}


def test_missing_credentials_fail_with_the_remedy(s3, source):
    message = failure("convert", source, "-o", s3.url("out"), env=without(*S3_KEYS))
    assert "AWS_ACCESS_KEY_ID" in message and "anonymous" in message
    assert s3.proxy.requests == []


def test_missing_bucket_fails_before_any_row_is_taken(bucket):
    absent = re.sub("bucket|container|data", "absent", bucket.url("out"), count=1)
    with pytest.raises(FileNotFoundError, match="absent"):
        sm.MDSWriter(out=absent, columns={"x": "int"})


def test_secrets_show_in_no_message_and_no_record(bucket, source):
    options = bucket.proxy.options
    names = {"secret_access_key", "account_key", "bearer_token", "token"}
    (secret,) = (value for name, value in options.items() if name in names)
    bucket.proxy.inject(Status(403), path=r"shard\.00002", times=None)
    given = flags("--storage-option", options)
    done = run("convert", source, "-o", bucket.url("out"), *SMALL, *given, status=1)
    records = bucket.files("out")
    assert "shard.00002" in done.stderr and any("_shardmill/" in name for name in records)
    assert secret not in done.stdout + done.stderr
    assert not any(secret.encode() in data for data in records.values())
    assert secret not in repr(sm.read_parquet(bucket.upload(source, "in"), storage_options=options))


def test_wrong_secret_is_a_permission_error_that_hides_it(open_bucket, source):
    minio = open_bucket("minio")
    options = {**minio.proxy.options, "secret_access_key": "hunter2hunter2"}
    with pytest.raises(PermissionError) as caught:
        sm.read_parquet(source).write_mds(minio.url("out"), storage_options=options)
    assert "hunter2" not in str(caught.value)


def test_signature_in_a_url_is_used_but_never_shown(out):
    with WebMock({"a.parquet": b"no parquet"}) as web:
        message = failure("convert", web.url("a.parquet") + "?sig=hunter2", "-o", out)
        assert {request.query["sig"] for request in web.requests} == {"hunter2"}
    assert "a.parquet" in message and "hunter2" not in message


def test_token_that_is_revoked_in_the_middle_is_renewed(open_bucket, source):
    volumes = open_bucket("volumes")
    server = volumes.proxy.server
    issued = server.tokens_issued
    volumes.proxy.inject(Before(server.revoke_tokens), path=r"shard\.00001")
    env = {**without("DATABRICKS_TOKEN"), **volumes.proxy.oauth_env}
    convert(source, volumes.url("out"), *SMALL, env=env)
    assert len(shards_of(volumes.files("out"))) > 2 and server.tokens_issued > issued + 1


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_input_that_changes_after_the_listing_is_named(bucket, source, out, change):
    url, name = bucket.upload(source, "in"), "in/002.parquet"
    action = {
        "replaced": lambda: bucket.put(name, (source / "001.parquet").read_bytes()),
        "deleted": lambda: bucket.proxy.delete(f"{bucket.prefix}/{name}"),
    }[change]
    bucket.proxy.inject(Before(action), method="GET", path=name)
    assert name in failure("convert", url, "-o", out)
    assert not (out / "index.json").exists()


def test_cut_downloads_continue(bucket, source, corpus):
    url = bucket.upload(source, "in")
    rule = bucket.proxy.inject(CutDownload(), method="GET", path=r"\.parquet$", times=3)
    assert_same(sm.read_parquet(url), corpus)
    assert rule.hits == 3


def test_only_the_ranges_of_the_chosen_columns_are_fetched(tmp_path):
    table = pa.table({"id": range(24), "blob": [os.urandom(1 << 20) for _ in range(24)]})
    data = parquet_file(tmp_path, table, row_group_size=12).read_bytes()
    with WebMock({"a.parquet": data}) as web:
        assert_same(sm.read_parquet(web.url("a.parquet"), columns=["id"]), table.select(["id"]))
    asked = [request.headers["Range"] for request in web.requests if request.method == "GET"]
    spans = [re.fullmatch(r"bytes=(\d*)-(\d+)", text).groups() for text in asked]
    assert 0 < sum(int(last) - int(first or 0) for first, last in spans) < len(data) / 4


@pytest.mark.parametrize("ranges", [True, False])
def test_web_file_is_read_through_a_redirect(tmp_path, ranges):
    table = documents(100)
    files = {"a b.parquet": parquet_file(tmp_path, table).read_bytes()}
    with WebMock(files, ranges=ranges, redirects={"latest.parquet": "a b.parquet"}) as web:
        assert_same(sm.read_parquet(web.url("latest.parquet")), table)


def test_hub_dataset_is_read_with_its_token_and_never_written(source, corpus, out):
    files = {f"data/{name}": data for name, data in files_of(source).items()}
    datasets = {"org/repo": {**files, "README.md": b"# card"}}
    with WebMock(datasets=datasets, token="hf_hunter2", page_size=2) as hub:
        env = {**os.environ, **hub.env}
        convert("hf://datasets/org/repo/data/*.parquet", out, env=env)
        assert "read" in failure("convert", source, "-o", "hf://datasets/org/repo/mds", env=env)
        del env["HF_TOKEN"]
        assert "HF_TOKEN" in failure("info", "hf://datasets/org/repo/data", env=env)
    assert_same(sm.read_mds(out), corpus)


def test_unknown_scheme_lists_the_known_ones(source):
    assert "s3://" in run("convert", source, "-o", "nowhere://bucket/out", status=2).stderr
