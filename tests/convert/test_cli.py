"""The command, as a person or a scheduler meets it."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys

import pytest

import shardmill as sm
from tests.support.command import convert, failure, run, started
from tests.support.folders import files_of, index_of, save, shards_of
from tests.support.paths import EXAMPLES
from tests.support.servers import Throttle
from tests.support.tables import DOCUMENT_ENCODINGS, assert_same, parquet_file

EXAMPLE = EXAMPLES / "data"


@pytest.fixture(scope="module")
def dataset(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    sm.read_parquet(source).write_mds(folder, shard_size=100_000, compression="zstd")
    return folder


def test_example_converts_with_a_one_line_summary(tmp_path):
    done = run("convert", EXAMPLE, "-o", "out", cwd=tmp_path)
    (summary,) = done.stdout.splitlines()
    assert "1,000 rows" in summary and done.stderr == ""
    assert sorted(files_of(tmp_path / "out")) == ["index.json", "shard.00000.mds"]


def test_json_report_describes_what_was_written(source, corpus, out):
    report = convert(source, out, "--shard-size", "100KiB")
    shards = shards_of(files_of(out))
    assert report.pop("seconds") > 0
    assert report == {
        "rows": len(corpus),
        "bytes": sum(map(len, shards)),
        "files": len(shards),
        "retries": 0,
        "skipped_rows": 0,
        "resumed_rows": 0,
    }
    assert index_of(out)["shards"][0]["size_limit"] == 100 << 10


def test_defaults_are_no_compression_one_hash_and_64_mib(source, out):
    convert(source, out)
    (shard,) = index_of(out)["shards"]
    assert (shard["compression"], shard["hashes"]) == (None, ["xxh3_64"])
    assert shard["size_limit"] == 64 << 20


def test_select_and_limit_cut_the_input(source, corpus, out):
    convert(source, out, "--select", "text,id", "--limit", 450)
    assert_same(sm.read_mds(out), corpus.select(["text", "id"]).slice(0, 450))


def test_dry_run_shows_each_encoding_and_writes_nothing(source, out):
    shown = run("convert", source, "-o", out, "--dry-run", "--encoding", "id=uint16").stdout
    for name, encoding in {**DOCUMENT_ENCODINGS, "id": "uint16"}.items():
        assert re.search(rf"^\s*{name}\b.*\b{encoding}\s*$", shown, re.MULTILINE)
    assert not out.exists()


@pytest.mark.parametrize("held", ["notes.txt", "deep/er/.hidden", "index.json"])
def test_destination_that_holds_anything_is_refused(source, out, held):
    save({held: b"mine"}, out)
    assert str(out) in failure("convert", source, "-o", out)
    with pytest.raises(FileExistsError):
        sm.read_parquet(source).write_mds(out)
    assert files_of(out) == {held: b"mine"}


def test_info_describes_a_dataset(dataset, corpus):
    shown = run("info", dataset).stdout
    assert all(part in shown for part in ("1,200", "zstd", "tokens", "ndarray:int32"))
    info = json.loads(run("info", dataset, "--json").stdout)
    assert info["rows"] == len(corpus)
    assert {column["name"]: column["encoding"] for column in info["columns"]} == DOCUMENT_ENCODINGS


def test_info_describes_parquet(source, corpus):
    info = json.loads(run("info", source, "--json").stdout)
    assert (info["rows"], info["files"]) == (len(corpus), 3)
    assert [column["name"] for column in info["columns"]] == corpus.column_names


def test_head_prints_one_object_per_row(dataset, source, corpus):
    for path in (dataset, source):
        rows = list(map(json.loads, run("head", path, "-n", 3, "--json").stdout.splitlines()))
        assert [row["text"] for row in rows] == corpus["text"][:3].to_pylist()
        assert [row["tokens"] for row in rows] == corpus["tokens"][:3].to_pylist()


def test_control_characters_in_data_never_reach_the_terminal(tmp_path, out):
    file = parquet_file(tmp_path, {"a\x1b[2J": ["b\x1b[31m\x07\x9b"]})
    for arguments in (["head", file], ["info", file], ["convert", file, "-o", out, "--dry-run"]):
        shown = run(*arguments).stdout
        assert "[2J" in shown and not set(shown) & set("\x1b\x07\x9b")


def test_closed_pipe_is_no_error(dataset):
    with started("head", dataset, "-n", 1200, "--json") as process:
        assert process.stdout.readline().startswith("{")
        process.stdout.close()
        assert process.stderr.read() == ""
        assert process.wait() == 0


def test_terminal_gets_a_progress_bar_with_rate_and_time_left(source, s3):
    s3.proxy.inject(Throttle(200_000), path=r"\.mds", times=None)
    ours, theirs = pty.openpty()
    arguments = ["convert", source, "-o", s3.url("out"), "--shard-size", "200kB"]
    with started(*arguments, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        # Linux ends a terminal with an error instead of an empty read.
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert process.wait() == 0
        assert "\x1b" not in process.stdout.read()
    assert b"/s" in shown and b"left" in shown


def test_module_runs_the_same_command():
    line = [sys.executable, "-m", "shardmill", "--version"]
    assert subprocess.check_output(line, text=True) == run("--version").stdout
    assert run("--version").stdout == f"shardmill {sm.__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("mer", "merge-index"),
        ("convert data --sha", "--shard-size"),
        ("convert data --nulls d", "drop"),
        ("merge-index out --an", "--anonymous"),
    ],
)
def test_bash_completes_commands_flags_and_values(typed, offered):
    press_tab = """
        COMP_WORDS=(shardmill "$@") COMP_CWORD=$#
        [[ $(complete -p shardmill) =~ -F\\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" shardmill "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[@]}"
    """
    line = ["bash", "-c", run("completions", "bash").stdout + press_tab, "bash", *typed.split()]
    assert subprocess.check_output(line, text=True).split() == [offered]


@pytest.mark.parametrize("shell", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_get_the_flags(shell):
    assert "shard-size" in run("completions", shell).stdout


@pytest.mark.parametrize(
    "flags",
    [
        ["--frobnicate"],
        ["--overwrite", "--resume"],
        ["--shard-size", "big"],
        ["--threads", "0"],
        ["--nulls", "maybe"],
        ["--encoding", "text"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(source, out, flags):
    done = run("convert", source, "-o", out, *flags, status=2)
    assert flags[0] in done.stderr and done.stdout == "" and not out.exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--compression", "lzma"], "zstd"),
        (["--compression", "zstd:23"], "22"),
        (["--hash", "crc"], "xxh3_64"),
        (["--shard-size", "4GiB"], "4 GiB"),
        (["--memory", "1MiB"], "MiB or more"),
        (["--storage-option", "region"], "KEY=VALUE"),
    ],
    ids=str,
)
def test_impossible_setting_is_refused_with_what_is_possible(source, out, flags, said):
    assert said in run("convert", source, "-o", out, *flags, status=2).stderr
    assert not out.exists()
