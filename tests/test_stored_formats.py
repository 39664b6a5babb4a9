"""What an earlier release has stored stays readable. Never rewrite these fixtures."""

import datetime as dt
import json
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import shardmill as sm
from command import failure, run
from folders import files_of, index_of
from tables import assert_same

VERSION_1 = Path(__file__).with_name("fixtures") / "v1"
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


def test_version_1_job_is_recognised_and_cleaned(source, out):
    shutil.copytree(VERSION_1 / "unfinished", out)
    assert "unfinished work of another job" in failure("convert", source, "-o", out, "--resume")
    run("clean", out)
    assert files_of(out) == {}


def test_dataset_of_a_later_version_asks_for_an_upgrade(out):
    index = index_of(shutil.copytree(VERSION_1 / "dataset", out))
    index["shardmill"]["version"] = 2
    (out / "index.json").write_text(json.dumps(index))
    with pytest.raises(sm.ShardmillError, match="upgrade"):
        sm.read_mds(out)
