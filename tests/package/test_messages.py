"""Messages name settings as data, which the command words as flags and Python as arguments."""

import inspect
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support import rust
from tests.support.command import failure, run

FLAGS = rust.CRATES / "cli" / "src" / "flags.rs"
ARGUMENTS = rust.CRATES / "python" / "src" / "arguments.rs"


@pytest.fixture(scope="module")
def sources():
    files = (rust.sources(folder) for folder in rust.CRATES.glob("*/src"))
    return {file: text for texts in files for file, text in texts.items()}


def spellings(sources, table):
    """How `table` starts to spell each setting that some message names."""
    others = (rust.code(text) for file, text in sources.items() if file not in (FLAGS, ARGUMENTS))
    named = set(re.findall(r"\bSetting::(\w+)", "".join(others)))
    arms = re.findall(r'Setting::(\w+)[^=]*=>[^"]*"([\w-]+=?)', sources[table].split("\n}\n")[0])
    assert len(named) > 20 and named <= {setting for setting, _ in arms}
    return {spelling for setting, spelling in arms if setting in named}


def test_every_setting_is_a_flag_that_exists(sources):
    flags = set(re.findall(r"--[a-z-]+", run("convert", "--help").stdout))
    # Only a Python function has a version. The others start "shardmill index" and "-o or --index".
    assert spellings(sources, FLAGS) - flags <= {"version=", "shardmill", "-o"}


def test_every_setting_is_an_argument_that_exists(sources):
    dataset = sm.Dataset
    takers = [sm.read, sm.read_csv, sm.read_jsonl]
    takers += [dataset.map_batches, dataset.write_mds, dataset.write_csv]
    takers += [dataset.tokenize, dataset.tokenize_chat, dataset.pack, dataset.shuffle]
    takers += [dataset.indexed]
    arguments = {f"{name}=" for taker in takers for name in inspect.signature(taker).parameters}
    arguments |= {"text_encoding=", "skip_lines="}
    # Python's writers each name their format, and "another encoding" is plain English.
    # The last four are methods.
    assert spellings(sources, ARGUMENTS) - arguments <= {
        "--to",
        "encoding",
        "filter",
        "tokenize",
        "tokenize_chat",
        "indexed",
    }


def test_only_the_command_spells_a_flag(sources):
    spelled = [
        (file.name, literal)
        for file, text in sources.items()
        if not file.is_relative_to(rust.CRATES / "cli") and file != ARGUMENTS
        for literal in rust.strings(text)
        if re.search(r"--[a-z]", literal)
    ]
    # These two are passed to the `databricks` command.
    assert spelled == [("config.rs", "--host"), ("config.rs", "--profile")]


def test_data_that_looks_like_a_flag_stays_as_it_is(tmp_path, out):
    file = tmp_path / "a --resume b.csv"
    file.write_text("n\ncp --overwrite\n")
    place = f'{file} line 2, column "n": "cp --overwrite"'
    said = failure("convert", file, "-o", out, "--schema", "n=int64")
    assert place in said and said.endswith("fix the row, or pass --bad-rows skip\n")
    with pytest.raises(ValueError, match=f'{re.escape(place)}.* or pass bad_rows="skip"$'):
        sm.read_csv(file, schema=pa.schema({"n": pa.int64()})).count()


def test_a_remedy_keeps_its_values(tmp_path, out):
    file = tmp_path / "a.jsonl"
    file.write_text('{"a b": 1}\n{"a b": null}\n')
    remedy = "which {} forbids; pass {} to keep it, {} to leave such rows out, or {}"
    flags = "--nulls error", "--encoding 'a b=json'", "--nulls drop", "--fill 'a b=VALUE'"
    assert remedy.format(*flags) in failure("convert", file, "-o", out, "--nulls", "error")
    arguments = 'nulls="error"', 'encodings={"a b": "json"}', 'nulls="drop"', 'fill={"a b": VALUE}'
    with pytest.raises(ValueError, match=re.escape(remedy.format(*arguments))):
        sm.read(file).write_mds(out, nulls="error")


def test_a_warning_is_worded_like_an_error(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("1,2\n3,4\n")
    assert "pass --no-header if it is one" in run("head", file).stderr
    with pytest.warns(sm.ShardmillWarning, match="pass header=False if it is one"):
        sm.read(file).count()


def test_a_decoders_panic_is_an_internal_error_that_names_the_file(tmp_path, out, monkeypatch):
    monkeypatch.delenv("RUST_BACKTRACE", raising=False)
    file = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": ["a", None, "bc"] * 5}), file, compression="none")
    sound = file.read_bytes()

    def error_with_a_zero(at):
        file.write_bytes(sound[:at] + b"\0" + sound[at + 1 :])
        try:
            list(sm.read(file).iter_rows())
        except ValueError as error:
            return error

    # arrow-rs panics on a page that claims fewer bytes than its levels take.
    error = next(e for e in map(error_with_a_zero, range(80)) if isinstance(e, RuntimeError))
    said = f"{file}: the data cannot be processed"
    assert isinstance(error, sm.ShardmillError) and str(error).startswith(said)
    assert said in failure("convert", file, "-o", out)
