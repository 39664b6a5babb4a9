"""`write_webdataset`: the real package reads it, and so does shardmill, with the same rows."""

import io
import json
import tarfile

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import run
from tests.support.paths import FIXTURES
from tests.support.pictures import write_classes
from tests.support.schemas import random_table


def samples(folder, decodes=True):
    import webdataset

    shards = webdataset.WebDataset(list(map(str, sorted(folder.glob("*.tar")))), shardshuffle=False)
    return list(shards.decode("pil") if decodes else shards)


def test_the_real_package_decodes_images_labels_and_text(tmp_path, out):
    paths = write_classes(tmp_path / "photos")
    dataset = sm.read_images(tmp_path / "photos")
    report = dataset.write_webdataset(out, max_file_size="32KiB")
    assert report.files > 2 and max(it.stat().st_size for it in out.iterdir()) <= 32 << 10
    read = samples(out)
    assert [row["path.txt"] for row in read] == list(map(str, paths))
    assert (read[9]["__key__"], read[9]["label.cls"]) == ("000000009", 1)
    assert read[9]["image.jpg"].size == (60, 90)
    assert pa.table(sm.read(out)).drop_columns("__key__").equals(pa.table(dataset))
    assert sm.read(out).schema.field("label").metadata == dataset.schema.field("label").metadata


@pytest.mark.parametrize("seed", range(40))
def test_any_table_comes_back(out, seed):
    table = random_table(seed)
    table = table.append_column("Row/Number", pa.array(range(len(table)), pa.int32()))
    sm.from_arrow(table).write_webdataset(out)
    back = pa.table(sm.read(out)).drop_columns("__key__")
    assert (
        repr(back.to_pylist()) == repr(table.to_pylist())
        and back.schema.types == table.schema.types
    )
    assert len(table) == 0 or len(samples(out, decodes=False)) == len(table)


def test_an_archive_keeps_its_names_and_bytes(tmp_path, out):
    files = {"a/1.jpg": b"\xff", "a/1.cls": b"3", "a/1.meta.json": b'{"k":[1.0]}'}
    files |= {"é" * 90 + ".jpg": b"", "é" * 90 + ".txt": "\n ü".encode()}
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    run("convert", tmp_path / "in.tar", "-o", tmp_path / "one.tar")
    run("convert", tmp_path / "in.tar", "-o", out, "--to", "webdataset")
    for path in (tmp_path / "one.tar", out / "part-000000.tar"):
        with tarfile.open(path) as archive:
            assert {it.name: archive.extractfile(it).read() for it in archive} == files
    assert "plain" in run("convert", out, "-o", tmp_path / "a.tar.gz", status=2).stderr


def test_tasks_give_ordered_rows_with_keys_that_never_repeat(source, corpus, tmp_path, executor):
    executor.TASK_BYTES = 100_000
    dataset = sm.read(source)
    dataset.write_webdataset(tmp_path / "ray", executor="ray")
    for part in (2, 0, 1):
        dataset.write_webdataset(tmp_path / "parts", part=(part, 3))
    for folder in (tmp_path / "ray", tmp_path / "parts"):
        read = samples(folder)
        assert [row["id.cls"] for row in read] == corpus["id"].to_pylist()
        assert len({row["__key__"] for row in read}) == len(corpus)
        assert read[7]["tokens.json"] == corpus["tokens"][7].as_py()


def test_a_stopped_job_goes_on_to_the_same_files(source, tmp_path, out):
    def write(folder, fatal=None):
        def step(batch):
            if fatal in batch["id"].to_pylist():
                raise OSError("stopped")
            return pa.concat_batches([batch.select(["id"])] * 12)

        rows = sm.read(source, threads=1).map_batches(
            step, batch_size=50, batch_format="arrow", version="1"
        )
        return rows.write_webdataset(folder, max_file_size="1MiB", resume=True)

    with pytest.raises(OSError, match="stopped"):
        write(out, 1150)
    assert write(out).resumed_rows > 0 and write(tmp_path / "whole")
    ours, whole = (
        [it.read_bytes() for it in sorted(at.glob("*.tar"))] for at in (out, tmp_path / "whole")
    )
    assert ours == whole


@pytest.mark.parametrize("keys", [["a.b"], ["a", "a"], [None], [""], ["../a"], ["/a"], ["a/"]])
def test_a_key_that_would_lose_a_row_is_refused(out, keys):
    with pytest.raises(ValueError, match=f"row {len(keys)}.*__key__"):
        sm.from_arrow(pa.table({"__key__": keys, "x": [1] * len(keys)})).write_webdataset(out)
    assert not list(out.glob("*.tar"))


@pytest.mark.parametrize(
    ("columns", "cause"), [({"x": [1, None]}, "row 2.*null"), ({"a": [1], "A": [2]}, "rename one")]
)
def test_a_row_or_a_column_that_would_vanish_is_refused(out, columns, cause):
    with pytest.raises(ValueError, match=cause):
        sm.from_arrow(pa.table(columns)).write_webdataset(out)


def test_version_1_is_read():
    folder = FIXTURES / "v1" / "webdataset"
    dataset = sm.read(folder / "part-000000.tar")
    assert list(dataset.iter_rows()) == json.loads((folder / "rows.json").read_text())
    assert dataset.schema.field("Id").type == pa.int16()


def test_a_name_in_tar_is_one_archive_and_a_key_may_return_with_other_nulls(tmp_path):
    table = pa.table({"__key__": ["a", "b", "a"], "i": [1, 2, None], "j": [None, 1, 2]})
    sm.from_arrow(table).write_webdataset(path := tmp_path / "all.tar")
    assert path.is_file() and pa.table(sm.read(path)).to_pylist() == table.to_pylist()
