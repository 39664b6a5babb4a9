"""Megatron's own reader finds the rows in the pair that is written."""

import json
import subprocess
import sys

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import models
from tests.support.command import convert, run

# Importing the package would bring in all of Megatron, so its reader's module is loaded alone.
READER = """
import json, sys, types
for name in ("megatron", "megatron.core", "megatron.core.datasets"):
    sys.modules[name] = module = types.ModuleType(name)
    module.__path__ = [sys.argv[1] + "/" + name.replace(".", "/")]
sys.modules["megatron.core.utils"] = types.SimpleNamespace(log_single_rank=lambda *_: None)
from megatron.core.datasets.indexed_dataset import IndexedDataset
rows = IndexedDataset(sys.argv[2])
assert list(rows.document_indices) == list(range(len(rows) + 1))
print(json.dumps([str(rows[0].dtype), [rows[row].tolist() for row in range(len(rows))]]))
"""


@pytest.fixture
def tokens(source):
    return sm.read(source, columns=["text"]).tokenize(models.folder("gpt2"))


@pytest.mark.parametrize("kind", ["uint16", "int32"])
def test_megatron_reads_the_pair(source, tokens, tmp_path, kind):
    if not (package := models.CACHE / "megatron").exists():
        pytest.skip("megatron-core is not installed; see docs/contributing.md")
    flags = "--select", "text", "--tokenize", models.folder("gpt2"), "--token-type", kind
    convert(source, tmp_path / "a", "--to", "megatron", *flags)
    read = subprocess.check_output([sys.executable, "-c", READER, package, tmp_path / "a"])
    assert json.loads(read.splitlines()[-1]) == [kind, pa.table(tokens)["tokens"].to_pylist()]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.bin", "a.idx"]


def test_every_way_of_running_gives_the_same_pair(tokens, tmp_path, executor):
    tokens.write_megatron(tmp_path / "a")
    tokens.write_megatron(tmp_path / "b", executor="ray")
    assert tokens.write_megatron(tmp_path / "c", part=(1, 2)).missing_parts == (0,)
    assert not (tmp_path / "c.idx").exists()
    tokens.write_megatron(tmp_path / "c", part=(0, 2))
    assert tokens.write_megatron(tmp_path / "d", resume=True).resumed_rows == 0
    assert tokens.write_megatron(tmp_path / "d", resume=True).resumed_rows == 1200
    for extension in ("bin", "idx"):
        assert len({(tmp_path / f"{name}.{extension}").read_bytes() for name in "abcd"}) == 1


def test_a_pair_is_replaced_only_when_asked_and_only_by_a_whole_one(tokens, tmp_path):
    tokens.write_megatron(prefix := tmp_path / "a")
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    for options in ({}, {"resume": True}):
        with pytest.raises(FileExistsError):
            tokens.pack(8).write_megatron(prefix, **options)
    with pytest.raises(ValueError, match="no nulls"):
        sm.from_arrow(pa.table({"tokens": [[1], None]})).write_megatron(prefix, overwrite=True)
    late = sm.from_arrow(pa.table({"n": range(20_000)})).map_batches(
        lambda batch: batch if batch["n"][0] else {"tokens": batch["n"][:, None]}, batch_size=15_000
    )
    with pytest.raises(ValueError, match="some batches lack it"):
        late.write_megatron(prefix, overwrite=True)
    tokens.pack(8).write_megatron(prefix, overwrite=True, part=(0, 2))
    with pytest.raises(FileExistsError, match="running or was stopped"):
        tokens.write_megatron(prefix)
    run("clean", prefix)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert tokens.pack(8).write_megatron(prefix, overwrite=True).rows > 1200
