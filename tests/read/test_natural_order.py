"""Numbered files are read in the order of their bytes, with a warning wherever that shows."""

import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import run

WARNING = "part.10.parquet is read before part.2.parquet"


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "in").mkdir()
    for number in (1, 2, 10):
        pq.write_table(pa.table({"n": [number]}), tmp_path / "in" / f"part.{number}.parquet")
    return tmp_path / "in"


def warnings_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(it.message) for it in caught if it.category is sm.ShardmillWarning]


def numbers(dataset):
    return [row["n"] for row in dataset.iter_rows()]


def epoch(dataset, **options):
    return list(dataset.loader(batch_size=1, batch_format="numpy", **options))


def mixed_steps(dataset, **options):
    return epoch(sm.mix({"a": dataset}, weights={"a": 1}), steps=2, **options)


def test_natural_order_sorts_by_the_numbers(parts):
    found = []
    assert not warnings_of(lambda: found.extend(numbers(sm.read(parts, natural_order=True))))
    assert found == [1, 2, 10]


def test_files_that_are_named_keep_their_order_without_a_warning(parts):
    named = [parts / "part.10.parquet", parts / "part.2.parquet"]
    assert not warnings_of(lambda: numbers(sm.read(named)))


SHOWING = {
    "rows": lambda ds, _: numbers(ds),
    "write": lambda ds, out: ds.write_mds(out),
    "one row": lambda ds, _: ds[1],
    "take": lambda ds, _: ds.take([1]),
    "loader in order": lambda ds, _: epoch(ds, shuffle=False),
    "limit, then a shuffling loader": lambda ds, _: epoch(ds.limit(2)),
    "a part, shuffled": lambda ds, _: numbers(ds.split(2)[0].shuffle()),
    "mix in order": lambda ds, _: mixed_steps(ds, shuffle=False),
    "notebook": lambda ds, _: ds._repr_html_(),
    "limit, then shuffle": lambda ds, _: numbers(ds.limit(2).shuffle()),
    "distinct, then shuffle": lambda ds, _: numbers(ds.distinct("n").shuffle()),
}
HIDING = {
    "count": lambda ds, _: (ds.count(), len(ds), ds.filter("n > 1").count()),
    "schema": lambda ds, _: ds.schema,
    "index": lambda ds, out: ds.filter("n > 1").indexed(out),
    "shuffle": lambda ds, out: ds.filter("n > 1").shuffle().limit(1).write_mds(out),
    "shuffling mix": lambda ds, _: mixed_steps(ds),
    "shuffling loader": lambda ds, _: epoch(ds),
}


@pytest.mark.parametrize("use", SHOWING)
def test_a_use_that_shows_the_order_warns_once(parts, out, use):
    dataset = sm.read(parts)
    (warning,) = warnings_of(lambda: SHOWING[use](dataset, out))
    assert WARNING in warning and "natural_order=True" in warning
    assert not warnings_of(lambda: numbers(dataset))


@pytest.mark.parametrize("use", HIDING)
def test_a_use_that_hides_the_order_is_quiet(parts, out, use):
    assert not warnings_of(lambda: HIDING[use](sm.read(parts), out))


@pytest.mark.parametrize(
    "command, warns",
    [
        ("convert -o out", True),
        ("convert -o out --dry-run", True),
        ("head", True),
        ("convert -o out --shuffle", False),
        ("head --shuffle", False),
        ("info", False),
        ("info --stats", False),
        ("index -o index --where n>1", False),
    ],
)
def test_the_command_warns_only_where_the_order_shows(parts, command, warns):
    stderr = run(*command.split(), parts, cwd=parts.parent).stderr
    assert (WARNING in stderr and "--natural-order" in stderr) if warns else stderr == ""
