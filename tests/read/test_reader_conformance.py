"""What every input format promises."""

import json
import subprocess

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import command_line, convert, run
from tests.support.formats import CODECS, FORMATS, sample_rows

ROWS = sample_rows(120)
SEQUENTIAL = [name for name, form in FORMATS.items() if form.sequential]


@pytest.fixture(params=FORMATS)
def form(request):
    return FORMATS[request.param]


def rows_of(dataset):
    return pa.table(dataset).to_pylist()


def test_a_folder_gives_its_rows_in_order_and_survives_mds(form, tmp_path, out):
    for part in range(3):
        form.save(ROWS[40 * part : 40 * part + 40], tmp_path / "in", f"part-{part}")
    for name in ("_SUCCESS", ".part-0.crc"):
        (tmp_path / "in" / name).write_text("x")
    (tmp_path / "in" / f"empty.{form.extension}").touch()
    dataset = sm.read(tmp_path / "in")
    assert (rows_of(dataset), dataset.count()) == (form.expected(ROWS), 120)
    assert convert(tmp_path / "in", out)["rows"] == 120
    assert rows_of(sm.read(out)) == form.expected(ROWS)


def test_blocks_of_a_large_file_do_not_depend_on_threads_or_memory(form, tmp_path):
    rows = sample_rows(300, width=40_000)
    file = form.save(rows, tmp_path)
    narrow, wide = (
        list(pa.RecordBatchReader.from_stream(sm.read(file, **resources)))
        for resources in ({"threads": 1, "memory": "16MiB"}, {"threads": 5})
    )
    assert narrow == wide and len(wide) > 2
    assert pa.Table.from_batches(wide).to_pylist() == form.expected(rows)


@pytest.mark.parametrize("parts", [2, 7, 50])
def test_the_parts_of_one_file_give_each_row_once(form, tmp_path, parts):
    rows = sample_rows(400, width=2000)
    pieces = [rows_of(part) for part in sm.read(form.save(rows, tmp_path)).split(parts)]
    assert sum(pieces, []) == form.expected(rows)
    assert max(map(len, pieces)) < 300


def test_select_and_limit(form, tmp_path):
    name = list(form.read_back(ROWS[0]))[-1]
    dataset = sm.read(form.save(ROWS, tmp_path), columns=[name]).limit(50)
    assert rows_of(dataset) == [{name: row[name]} for row in form.expected(ROWS[:50])]


def test_folders_and_the_file_become_columns(form, tmp_path, tmp_path_factory):
    files = [form.save(ROWS[:2], tmp_path / f"year={year}") for year in (2023, 2024)]
    dataset = sm.read(tmp_path, file_column="file")
    assert rows_of(dataset) == [
        {**row, "year": year, "file": str(file)}
        for year, file in zip((2023, 2024), files, strict=True)
        for row in form.expected(ROWS[:2])
    ]
    joined = tmp_path_factory.mktemp("out") / "all.parquet"
    dataset.write_parquet(joined)
    assert rows_of(sm.read(joined)) == rows_of(dataset)
    assert rows_of(dataset.select("year")) == [{"year": 2023}] * 2 + [{"year": 2024}] * 2


def test_remote_files_read_like_local_ones(form, s3):
    for part in range(3):
        s3.put(f"in/{part}.{form.extension}", form.write(ROWS[40 * part : 40 * part + 40]))
    assert rows_of(sm.read(s3.url("in"))) == form.expected(ROWS)


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"text"}))
def test_a_file_that_is_cut_short_is_an_error_that_names_it(name, tmp_path):
    file = FORMATS[name].save(sample_rows(100, width=3000), tmp_path)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2 | 1])
    with pytest.raises(sm.ShardmillError, match=file.name):
        sm.read(file).count()


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("name", SEQUENTIAL)
def test_every_member_of_a_compressed_file_is_read(name, codec, tmp_path):
    form, compress = FORMATS[name], CODECS[codec]
    data, file = form.write(ROWS), tmp_path / f"rows.{form.extension}.{codec}"
    file.write_bytes(compress(data[:1001]) + compress(data[1001:]))
    assert sum(map(rows_of, sm.read(file).split(2)), []) == form.expected(ROWS)


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_data_that_is_cut_short_is_an_error_even_when_skipping(codec, tmp_path):
    file = tmp_path / f"rows.jsonl.{codec}"
    file.write_bytes(CODECS[codec](FORMATS["jsonl"].write(ROWS))[:-5])
    with pytest.raises(ValueError, match=r"rows.jsonl.*damaged or cut short"):
        sm.read(file, bad_rows="skip").count()


@pytest.mark.parametrize("name", SEQUENTIAL)
def test_standard_input_reads_like_a_file(name):
    form = FORMATS[name]
    line = command_line("head", "-", "--from", form.name, "-n", 999, "--json")
    data = CODECS["gz"](form.write(ROWS))
    printed = subprocess.run(line, input=data, stdout=subprocess.PIPE, check=True).stdout
    assert [json.loads(row) for row in printed.splitlines()] == form.expected(ROWS)


def test_a_pipe_longer_than_the_sample_loses_no_row(out):
    rows = sample_rows(1000, width=20_000)
    assert convert("-", out, input=FORMATS["jsonl"].write(rows).decode())["rows"] == 1000
    assert rows_of(sm.read(out)) == rows


def test_a_limit_stops_reading_an_endless_pipe():
    with subprocess.Popen(["yes", json.dumps({"a": "x" * 999})], stdout=subprocess.PIPE) as endless:
        printed = run("head", "-", "-n", 3, "--json", stdin=endless.stdout).stdout
        endless.kill()
    assert len(printed.splitlines()) == 3
