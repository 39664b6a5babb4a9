"""Runs the examples of a page of the manual, in order, as a reader would."""

import gzip
import json
import os
import re
import shutil
import subprocess

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import delta, models
from tests.support.command import PROGRAM
from tests.support.paths import ROOT
from tests.support.pictures import write_classes

PAGES = {page.relative_to(ROOT / "docs").as_posix(): page for page in ROOT.glob("docs/**/*.md")}
PAGES = dict(sorted({"README.md": ROOT / "README.md", **PAGES}.items()))
SAMPLE = ROOT / "examples" / "data"


def examples(name):
    """The language and code of each block that is to be run."""
    blocks = re.findall(r"^```([^\n]*)\n(.*?)^```", PAGES[name].read_text(), re.M | re.S)
    blocks = [block for block in blocks if not re.fullmatch(r"|text|\w+ notest", block[0])]
    assert {language for language, _ in blocks} <= {"python", "sh"}
    return blocks


def follow(name, folder, s3=None):
    """Without `s3`, a folder stands for the bucket: a cluster's workers have no credentials."""
    # A guide starts in an empty folder.
    if not name.startswith("guides/"):
        _lay_out_files(folder)
    _lay_out_tokenizers(folder, PAGES[name])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PATH", str(PROGRAM.parent), prepend=os.pathsep)
        if s3:
            s3.upload(SAMPLE, "raw")
            patch.setenv("AWS_CONFIG_FILE", str(_profile(folder, s3.proxy.options)))
            places = {"s3://bucket/": s3.url(""), "http://minio:9000": s3.proxy.endpoint}
        else:
            shutil.copytree(SAMPLE, folder / "bucket" / "raw")
            places = {"s3://bucket/": f"{folder}/bucket/"}
        known = re.compile("|".join(places))
        names = {"sm": sm} if name.startswith("reference/") else {}
        for language, code in examples(name):
            assert "://" not in known.sub("", code), f"no test server stands for a URL in: {code}"
            code = known.sub(lambda place: places[place[0]], code)
            if language == "sh":
                subprocess.run(["bash", "-exo", "pipefail", "-c", code], check=True)
            else:
                exec(compile(code, name, "exec"), names)
    return names


def _lay_out_files(folder):
    (folder / "examples").symlink_to(ROOT / "examples")
    shutil.copytree(SAMPLE, folder / "data")
    (folder / "dump").mkdir()
    with pa.output_stream(folder / "dump" / "a.jsonl.zst") as dump:
        dump.write(json.dumps({"id": 1, "text": "one"}).encode() + b"\n{broken\n")
    sales = b"zip,amount\n01234,5\n98765,NA\n"
    (folder / "sales").mkdir()
    (folder / "sales" / "may.csv").write_bytes(sales)
    delta.write(
        folder / "events", pa.table({"id": [1], "day": ["2024-01-02"]}), partition_by=["day"]
    )
    (folder / "rows.csv.gz").write_bytes(gzip.compress(sales))
    write_classes(folder / "photos")
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (folder / "chats.jsonl").write_text(json.dumps({"messages": chat}))


def _lay_out_tokenizers(folder, page):
    """A folder of a model's name stands for the Hub."""
    for model, name in models.MODELS.items():
        if name in page.read_text():
            shutil.copytree(models.folder(model), folder / name)


def _profile(folder, options):
    (folder / "aws-config").write_text(
        "[profile readers]\n"
        f"aws_access_key_id = {options['access_key_id']}\n"
        f"aws_secret_access_key = {options['secret_access_key']}\n"
        f"endpoint_url = {options['endpoint']}\n"
    )
    return folder / "aws-config"
