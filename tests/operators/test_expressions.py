"""SQL expressions give what DuckDB gives, whether or not statistics let a scan skip rows."""

import datetime as dt
import decimal
import json
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support import delta
from tests.support.command import convert, run
from tests.support.folders import encodings_of

ROWS = 400
LONG = "x" * 70
WORDS = ["", " a ", "A_b", "a%", "a\\b", "Éß\n", "zz", f"{LONG}a", f"{LONG}b", "\U0010ffff" * 20]


@pytest.fixture(scope="module")
def table():
    rng = random.Random(0)

    def column(values, kind=None):
        drawn = sorted((rng.choice(values) for _ in range(ROWS)), key=values.index)
        holes = [
            None if rng.random() < 0.1 or 40 <= row < 60 else it for row, it in enumerate(drawn)
        ]
        return pa.array(holes, kind)

    days = [dt.date(2024, 1, 1) + dt.timedelta(9 * day) for day in range(8)]
    floats = [-2.5, -0.0, 0.0, 0.1, 0.5, float("nan"), 3.0, float("inf")]
    return pa.table(
        {
            "id": range(ROWS),
            "n": column(range(-5, 6), pa.int32()),
            "u": column([0, 1, 5, 2**63 + 1], pa.uint64()),
            "x": column(floats),
            "f": column(floats, pa.float32()),
            "p": column(
                [decimal.Decimal(it) for it in ("-1.25", "0.10", "3.00")], pa.decimal128(9, 2)
            ),
            "s": column(WORDS),
            "c": column(WORDS[::-1]).dictionary_encode(),
            "b": column([False, True]),
            "d": column(days),
            "t": column(
                [dt.datetime(2024, 1, day, 12) for day in range(1, 29)], pa.timestamp("ms")
            ),
            "m": column(
                [{"k": k, "w": w} for k, w in zip([1, None, 3, 4], WORDS[:4], strict=True)]
            ),
            "l": column([[], [1], [2, None, 3]]),
        }
    )


def condition(rng, depth=0):
    pick = rng.choice
    if depth < 2 and rng.random() < 0.5:
        left, right = condition(rng, depth + 1), condition(rng, depth + 1)
        return pick([f"({left} and {right})", f"({left} or {right})", f"not ({left})"])
    texts = [f"'{word}'" for word in WORDS]
    subjects, constants = pick(
        [
            (
                ["id", "n", "u", "m.k", "n * 2 - 1", "length(s)", "l[1]"],
                ["-1", "0", "3", "2.5", "200"],
            ),
            (["x", "f", "n / 4"], ["0", "0.1", "-2.5", "3", "cast('nan' as double)"]),
            (["p"], ["0.1", "3", "-1.25"]),
            (["s", "c", "m.w", "lower(s)", "trim(s)"], texts),
            (["d", "t"], ["'2024-01-10'", "date '2024-01-19'", "timestamp '2024-01-10 12:00:00'"]),
        ]
    )
    a, k, other = pick(subjects), pick([*constants, "null"]), pick(constants)
    sign, negation = pick(["=", "<>", "<", "<=", ">", ">="]), pick(["", "not"])
    return pick(
        [
            f"{a} {sign} {k}",
            f"{k} {sign} {a}",
            f"{a} is {negation} null",
            f"{a} {negation} between {other} and {k}",
            f"{a} {negation} in ({other}, {k})",
            f"({a} is {negation} distinct from {k})",
        ]
    )


def ids(dataset):
    return pa.table(dataset.select("id"))["id"].to_pylist()


def answer(table, query):
    # A table of DuckDB's own, since it leaves the filters on an Arrow table to pyarrow.
    database = duckdb.connect()
    database.register("arrow", table)
    database.sql("create table data as select * from arrow")
    return lambda part: [row[0] for row in database.sql(query.format(part)).fetchall()]


@pytest.mark.parametrize("statistics", ["none", "whole", "truncated"])
def test_random_conditions_keep_duckdbs_rows(table, tmp_path, statistics):
    file = tmp_path / "a.parquet"
    pq.write_table(table, file, row_group_size=20, write_statistics=statistics != "none")
    if statistics == "truncated":
        # Our own writer cuts bounds at 64 bytes, and keeps a small file's blocks as its parts.
        file = tmp_path / "parts"
        sm.from_arrow(table).write_parquet(file, max_file_size="8KiB")
        groups = [pq.read_metadata(part).row_group(0) for part in file.glob("*.parquet")]
        bounds = {group.column(6).statistics.max for group in groups}
        assert len(groups) > 1 and bounds - {None, *WORDS}
    expected, rng = answer(table, "select id from data where {} order by id"), random.Random(1)
    dataset = sm.read(file)
    for text in (condition(rng) for _ in range(300)):
        assert ids(dataset.filter(text)) == expected(text), text


VALUES = """n + 1; n - id; -n; n / 2; n // 2; n % 3; abs(n); x * 2 + f; p + 1; p * 2; length(s);
length(l); lower(s); upper(c); trim(s); ltrim(s, ' a'); contains(s, 'a'); contains(l, 2);
starts_with(s, 'x'); ends_with(c, 'b'); s like '%a_'; s like 'a\\b'; s like 'a!%' escape '!';
s ilike 'a%'; regexp_matches(s, '^[a-z]+$'); regexp_matches(s, 'A', 'i'); concat(s, '-', n);
s || c; coalesce(n, m.k, 7); coalesce(s, 'none'); case when n > 0 then 'up' when n < 0 then s end;
case n when 1 then 1.5 else x end; cast(n as varchar); cast(n / 4 as integer); try_cast(s as int);
n::double; cast(t as date); cast(d as varchar); d + 1; d - date '2024-01-01'; t + interval 1 day;
year(d); extract(month from t); m.k; m['w']; l[-1]; b is not true; not b; N; "id";
n in (1, 2, 3, 4, 5, 6, 7, 8, 9, null); s in ('1', '2', '3', '4', '5', '6', '7', '8', 'zz')"""


def test_values_are_duckdbs(table):
    expected = answer(table, "select {} from data order by id")

    def plain(values):
        return ["nan" if value != value else value for value in values]

    for text in VALUES.split(";"):
        found = pa.table(sm.from_arrow(table).with_columns(new=text))["new"].to_pylist()
        assert plain(found) == plain(expected(text)), text


def test_row_groups_and_folders_that_cannot_match_are_not_read(tmp_path):
    for day in (1, 2):
        (tmp_path / f"day={day}").mkdir()
        file = tmp_path / f"day={day}" / "a.parquet"
        pq.write_table(pa.table({"id": range(1000)}), file, row_group_size=100)
    data = bytearray(file.read_bytes())
    data[4:200] = b"\xff" * 196
    file.write_bytes(data)
    dataset = sm.read(tmp_path)
    with pytest.raises(ValueError):
        ids(dataset)
    assert ids(dataset.filter("day % 2 = 1")) == list(range(1000))
    assert ids(dataset.with_columns(n="1").filter("id >= 998")) == [998, 999] * 2
    with pytest.raises(ValueError):
        ids(dataset.with_columns(id="id + 998").filter("id >= 998"))


def test_a_delta_table_is_pruned_by_its_partitions(tmp_path):
    delta.write(tmp_path, pa.table({"id": [1, 2, 3], "p": ["a", "b", None]}), partition_by=["p"])
    next(tmp_path.glob("p=b/*.parquet")).unlink()
    assert sorted(ids(sm.read(tmp_path).filter("p = 'a' or p is null"))) == [1, 3]


def test_overflow_is_an_error_unless_the_row_is_guarded():
    dataset = sm.from_arrow(pa.table({"id": [1, 2**62], "s": ["5", "n/a"]}))
    for text in ("id * 2 > 0", "cast(id as integer) > 0", "cast(s as int) > 0"):
        with pytest.raises(ValueError, match="the expression"):
            dataset.filter(text).count()
    assert ids(dataset.filter("s <> 'n/a' and cast(s as int) > 0")) == [1]
    assert ids(dataset.filter("case when id < 9 then id * 2 else 0 end = 2")) == [1]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id > 1 and scor > 1", 'at character 12: there is no column "scor"; the columns are "id"'),
        ("id >", "expected an expression, found its end"),
        ("id = 1 2", "at character 8"),
        ('text = "en"', "text takes single quotes"),
        ("lenght(text) > 1", "the functions are"),
        ("text > 1", "string and int64 do not go together"),
        ("id + 1", "a condition"),
        ("regexp_matches(text, '(')", "no regular expression"),
        ("(" * 5000 + "id" + ")" * 5000, "more than 64 levels"),
        ("id" + " + 1" * 5000, "more than 64 levels"),
        ("cast(" * 60 + "id", "expected"),
    ],
    ids=lambda it: it[:20],
)
def test_a_mistake_is_refused_before_any_work(source, out, text, said):
    assert said in run("convert", source, "-o", out, "--where", text, status=2).stderr
    assert not out.exists()


def test_a_long_chain_of_conditions_is_no_nesting(source):
    assert sm.read(source).filter(" or ".join(f"id = {n}" for n in range(500))).count() == 500


@pytest.mark.parametrize("schema", [None, {"meta": "json"}])
def test_json_is_filtered_by_its_fields_and_stays_as_written(tmp_path, schema):
    rows = [{"meta": {"lang": "en", "n": 2}}, {"meta": {"lang": "de", "n": 2.5, "x": 1}}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = sm.read(tmp_path / "a.jsonl", schema=schema).filter("meta.lang = 'en' and meta.n > 1")
    found = list(dataset.with_columns(lang="meta.lang").iter_rows())
    assert json.dumps(found) == json.dumps([{**rows[0], "lang": "en"}])


def test_encodings_follow_the_nulls_that_are_left(tmp_path, out):
    pq.write_table(
        pa.table({"a": ["x", None], "b": [None, 1], "c": [None, 2]}), tmp_path / "a.parquet"
    )
    flags = "--with", "b=coalesce(b, 0)", "--with", "d=c + 1", "--where", "a is not null"
    convert(tmp_path / "a.parquet", out, *flags)
    assert encodings_of(out) == {"a": "str", "b": "int64", "c": "json", "d": "json"}
