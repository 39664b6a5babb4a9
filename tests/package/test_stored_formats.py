"""What an earlier release has stored stays readable. Never rewrite these fixtures."""

import datetime as dt
import json
import shutil
from decimal import Decimal

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import failure, run
from tests.support.folders import files_of, index_of, save
from tests.support.paths import FIXTURES
from tests.support.tables import assert_same

VERSION_1 = FIXTURES / "v1"
ROWS = pa.table(
    {
        "flag": [True, False],
        "price": [Decimal("1.10"), Decimal("-2.25")],
        "at": pa.array(
            [dt.datetime(2024, 2, 29), dt.datetime(1969, 1, 1)], pa.timestamp("us", "UTC")
        ),
        "tokens": pa.array([[1, 2], []], pa.list_(pa.int32())),
        "note": ["é", None],
    }
)


def test_version_1_dataset_keeps_its_types():
    assert_same(sm.read_mds(VERSION_1 / "dataset"), ROWS)
    run("verify", VERSION_1 / "dataset")


@pytest.mark.parametrize("job", ["unfinished", "unfinished-cluster"])
def test_version_1_job_is_recognised_and_cleaned(source, out, job):
    shutil.copytree(VERSION_1 / job, out)
    assert "unfinished work of another job" in failure("convert", source, "-o", out, "--resume")
    run("clean", out)
    assert files_of(out) == {}


@pytest.mark.parametrize(("folder", "generation"), [("parts", 1), ("unfinished-parts", 2)])
def test_version_1_parts_are_recognised_and_replaced(out, folder, generation):
    shutil.copytree(VERSION_1 / folder, out)
    sm.from_arrow(ROWS).write_jsonl(out, max_file_size="1MiB", overwrite=True)
    assert list(files_of(out)) == ["_SUCCESS", f"part-000000-{generation}.jsonl"]


def test_version_1_unfinished_parts_are_neither_read_nor_called_clean(out):
    before = files_of(shutil.copytree(VERSION_1 / "unfinished-parts", out))
    assert "unfinished" in failure("head", out)
    assert "--overwrite" in failure("clean", out)
    assert files_of(out) == before


def test_parts_of_a_later_version_ask_for_an_upgrade(out):
    save({"_SUCCESS": b'{"shardmill": 2}'}, out)
    with pytest.raises(sm.ShardmillError, match="upgrade"):
        sm.from_arrow(ROWS).write_jsonl(out, max_file_size="1MiB", overwrite=True)


def test_dataset_of_a_later_version_asks_for_an_upgrade(out):
    index = index_of(shutil.copytree(VERSION_1 / "dataset", out))
    index["shardmill"]["version"] = 2
    (out / "index.json").write_text(json.dumps(index))
    with pytest.raises(sm.ShardmillError, match="upgrade"):
        sm.read_mds(out)
