"""Files that are not what they seem, or can be read in two ways, are never changed silently."""

import gzip
import json
import struct

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as sm
from tests.support.command import convert, failure, run
from tests.support.formats import tar

pytestmark = pytest.mark.filterwarnings("error::shardmill.ShardmillWarning")

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 1469\n"
ROWS = [{"n": number, "s": f'é "]}} {number}'} for number in range(3)]


@pytest.fixture
def file(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return save


def rows_of(dataset):
    return list(dataset.iter_rows())


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.txt", "a.parquet", "a.arrow", "a.tar"])
def test_a_git_lfs_pointer_is_named(file, name):
    assert f"{name}: it is a Git LFS pointer" in failure("head", file(name, POINTER))


def test_git_lfs_pointers_are_named_in_a_dataset_and_among_binary_files(out, file):
    convert(file("a.csv", "n\n1\n"), out)
    for name in ("shard.00000.mds", "index.json"):
        (out / name).write_text(POINTER)
        assert f"{name}: it is a Git LFS pointer" in failure("head", out)
    assert "Git LFS" in run("head", file("a.jpg", POINTER), "--from", "binary").stderr


@pytest.mark.parametrize("name", ["part-0.snappy", "part-0.txt", "part-0"])
def test_hadoops_snappy_is_not_read_as_text(file, name):
    text = b"some words\n" * 50
    block = pa.compress(text, "snappy", asbytes=True)
    path = file(name, struct.pack(">II", len(text), len(block)) + block)
    assert "snappy" in failure("head", path, "--from", "text").replace(name, "")


def test_a_compression_that_is_not_read_is_named(file):
    path = file("a.json.deflate", b"x\x9c\x03\x00\x00\x00\x00\x01")
    for flags in ([], ["--from", "jsonl"]):
        assert "compressed with deflate" in failure("head", path, *flags)


def test_zeros_after_gzip_members_are_padding_and_other_bytes_are_damage(file):
    member = gzip.compress(b'{"n": 1}\n')
    assert sm.read(file("a.jsonl.gz", member + bytes(70_000) + member + b"\0")).count() == 2
    assert "damaged" in failure("head", file("a.jsonl.gz", member + b"\0\0junk"))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_rows_under_a_key_are_read_with_field(file, indent, encoding):
    wrapped = {"info": {"data": [1], "x": "]"}, "data": ROWS, "after": [{"n": 9}]}
    path = file("a.json", json.dumps(wrapped, indent=indent, ensure_ascii=False).encode(encoding))
    assert rows_of(sm.read_jsonl(path, field="data")) == ROWS
    assert '3 objects under "data" are the rows, pass --field data' in run("head", path).stderr
    assert 'no key "rows" among ["info", "data", "after"]' in failure(
        "head", path, "--field", "rows"
    )


def test_field_reads_every_object_of_a_file_however_it_is_divided(file):
    pages = [
        {"page": page, "data": [{"n": 9 * page + n} for n in range(9)]} for page in range(2000)
    ]
    text = "\n".join(map(json.dumps, pages))
    parts = sm.read_jsonl(file("a.jsonl", text), field="data").split(5)
    assert [row["n"] for part in parts for row in part.iter_rows()] == list(range(18_000))
    assert "line 2000: the file ends" in failure(
        "convert", file("a.jsonl", text[:-1]), "--field", "data", "-o", "-", "--to", "csv"
    )
    assert "holds no list" in failure("head", file("a.jsonl", text), "--field", "page")
    assert (
        "takes no JSON field"
        in run("head", file("a.csv", "n\n1\n"), "--field", "n", status=2).stderr
    )


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_one_object_that_holds_a_table_is_reported(file, orient):
    text = pd.DataFrame(ROWS).to_json(orient=orient)
    with pytest.warns(sm.ShardmillWarning, match="a.json: it is one JSON object"):
        assert sm.read(file("a.json", text)).count() == 1
    assert sm.read(file("a.jsonl", text)).count() == 1


def test_valid_utf8_is_never_changed_and_no_split_changes_a_result(file):
    padding = b"plain words on a line\n" * 20_000
    path = file(
        "a.txt", padding + b"d\xe9j\xe0\n" + padding + "café\n".encode() + padding + b"\xff\n"
    )
    for parts in (1, 2, 7):
        with pytest.warns(sm.ShardmillWarning, match="Windows-1252"):
            found = [row["text"] for part in sm.read(path).split(parts) for row in part.iter_rows()]
        assert [text for text in found if not text.isascii()] == ["déjà", "café", "ÿ"]
    path = file("a.txt", "café\n".encode() + b"\xff a \xfe\n" + padding + b"\xe9\n")
    assert "line 2: the byte 0xff" in failure("head", path)
    with pytest.raises(ValueError, match="line 20003: the byte 0xe9"):
        sm.read(path).split(2)[1].count()


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("cp1251", "Съешь ещё этих мягких французских булок"),
        ("shift_jis", "吾輩は猫である。名前はまだ無い。"),
        ("gbk", "北京是中华人民共和国的首都"),
        ("cp1252", "Die Straße ist „groß“, São João très tôt"),
    ],
)
def test_another_encoding_is_detected_and_named(file, encoding, line):
    with pytest.warns(sm.ShardmillWarning, match="was read as"):
        assert (
            rows_of(sm.read(file("a.txt", f"{line}\n".encode(encoding) * 20)))
            == [{"text": line}] * 20
        )


@pytest.mark.parametrize(
    "names",
    [["0.jpg", "1.jpg", "0.txt", "1.txt"], ["0.jpg", "0.txt", "1.jpg", "2.jpg", "2.txt", "1.txt"]],
)
def test_a_tar_whose_samples_lie_apart_is_refused(file, names, out):
    path = file("a.tar", tar([(name, b"x") for name in names]))
    assert "lie apart" in failure("convert", path, "-o", out, "--bad-rows", "skip")
    assert sm.read(file("a.tar", tar([(name, b"x") for name in sorted(names)]) * 2)).count() in (
        4,
        6,
    )


@pytest.mark.parametrize("keys", [("img.001", "img.002"), ("a.x", "b.y"), ("a.cat", "a.dog")])
def test_a_tar_whose_keys_hold_dots_is_reported(file, keys):
    path = file("a.tar", tar([(f"{key}.{kind}", b"x") for key in keys for kind in ("jpg", "txt")]))
    assert "first dot" in run("head", path).stderr


@pytest.mark.parametrize("ids", [range(100, 400), range(9, -900, -3)])
def test_a_named_range_index_is_a_column(tmp_path, ids):
    frame = pd.DataFrame(
        {"text": "x"}, index=pd.RangeIndex(ids.start, ids.stop, ids.step, name="id")
    )
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=70)
    dataset = sm.read(tmp_path / "a.parquet")
    assert [
        row["id"] for part in dataset.select("id").split(4) for row in part.iter_rows()
    ] == list(ids)
    assert rows_of(sm.from_arrow(frame)) == rows_of(dataset)
    dataset.write_parquet(tmp_path / "b.parquet")
    assert pd.read_parquet(tmp_path / "b.parquet").equals(frame)
    frame.to_feather(tmp_path / "a.feather")
    assert 'index "id"' in run("head", tmp_path / "a.feather").stderr


def test_an_index_that_outlived_its_rows_is_not_made_up(tmp_path):
    table = pa.table(pd.DataFrame({"text": "x"}, index=pd.RangeIndex(5, name="id")))
    pq.write_table(table.slice(2), tmp_path / "a.parquet")
    with pytest.warns(sm.ShardmillWarning, match='index "id"'):
        assert sm.read(tmp_path / "a.parquet").schema.names == ["text"]


def nested(levels, wrap):
    array = pa.array([1])
    for _ in range(levels):
        array = (
            pa.ListArray.from_arrays([0, 1], array)
            if wrap == "list"
            else pa.StructArray.from_arrays([array], ["a"])
        )
    return pa.table({"deep": array})


@pytest.mark.parametrize("wrap", ["list", "struct"])
def test_nesting_is_read_up_to_the_limit_and_refused_beyond(tmp_path, wrap):
    for levels in (60, 61, 1000):
        pq.write_table(nested(levels, wrap), tmp_path / f"{levels}.parquet", store_schema=False)
    for name in ("mds", "a.parquet", "a.arrow"):
        convert(tmp_path / "60.parquet", tmp_path / name)
        assert (
            run("head", "--json", tmp_path / name).stdout
            == run("head", "--json", tmp_path / "60.parquet").stdout
        )
    for levels in (61, 1000):
        assert "deeper than 60 levels" in failure("head", tmp_path / f"{levels}.parquet")
    with pytest.raises(ValueError, match="deeper than 60 levels"):
        sm.from_arrow(nested(61, wrap)).write_parquet(tmp_path / "b.parquet")


def test_an_encrypted_column_is_refused_although_the_footer_is_plain(tmp_path):
    from pyarrow.parquet import encryption

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, _):
            return key.hex()

    table = pa.table({"open": range(100_000), "secret": range(100_000)})
    chosen = encryption.EncryptionConfiguration(
        "f", column_keys={"c": ["secret"]}, plaintext_footer=True
    )
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), chosen)
    pq.write_table(table, tmp_path / "a.parquet", encryption_properties=properties)
    for name in ("b.parquet", "mds"):
        assert '"secret": it is encrypted' in failure(
            "convert", tmp_path / "a.parquet", "-o", tmp_path / name
        )
    convert(tmp_path / "a.parquet", tmp_path / "b.parquet", "--select", "open")
    assert pq.read_table(tmp_path / "b.parquet") == table.select(["open"])


def test_a_dictionary_offset_of_zero_stands_for_none(tmp_path):
    table = pa.table({"n": range(5)})
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False, write_statistics=False)
    data = (tmp_path / "a.parquet").read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    # In Thrift, field 11 goes between field 9, which is the data page's offset, and field 13.
    footer = data[start:-8].replace(b"\x26\x08\x49", b"\x26\x08\x26\x00\x29")
    (tmp_path / "a.parquet").write_bytes(
        data[:start] + footer + struct.pack("<I4s", len(footer), b"PAR1")
    )
    assert (
        pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(0).dictionary_page_offset == 0
    )
    assert pa.table(sm.read(tmp_path / "a.parquet")) == table


@pytest.mark.parametrize("cell", ["£3.99", "½ cup", "3 m³", "„Fuß“ weiß", "été\xa0»", "————"])
@pytest.mark.parametrize("count", [1, 500])
def test_windows_1252_with_few_letters_is_not_taken_for_another_encoding(file, cell, count):
    path = file(
        "a.csv",
        "name,note\nJosé,x\n".encode("cp1252") + f"An item,{cell}\n".encode("cp1252") * count,
    )
    with pytest.warns(sm.ShardmillWarning, match="Windows-1252"):
        assert {row["note"] for row in sm.read(path).iter_rows()} == {"x", cell}


@pytest.mark.parametrize("opening", [b"\xa35\n", "Съешь ещё этих мягких булок\n".encode("cp1251")])
def test_a_line_of_utf8_among_others_is_not_changed(file, opening):
    with pytest.warns(sm.ShardmillWarning, match="was read as"):
        assert rows_of(sm.read(file("a.txt", opening * 30 + "café\n".encode())))[-1] == {
            "text": "café"
        }
    assert "line 31: the byte 0xa0" in failure(
        "head", "-n", 99, file("a.txt", b"\xa35\n" * 30 + "café ".encode() + b"\xa0")
    )


def test_quotes_that_swallow_rows_across_a_blank_line_are_named(file):
    path = file("a.tsv", 'id\ttext\n1\t"Hello\n\n2\tplain\n3\tsize 5"\n4\tok\n')
    with pytest.warns(sm.ShardmillWarning, match="quote=None"):
        sm.read(path).count()
    short = file("b.tsv", 'id\ta\tb\n1\t"Hello\tx\n2\ty\tbye"\n3\tx\t0\n')
    assert "--quote none" in failure("head", short)


@pytest.mark.parametrize("header", [",0,1", "country,2019,2020"])
def test_numbered_columns_are_a_header(file, header):
    assert sm.read(file("a.csv", f"{header}\nx,5,7\ny,6,9\n")).count() == 2


def test_points_beside_decimal_commas_are_named_in_a_semicolon_file(file):
    with pytest.warns(sm.ShardmillWarning, match='"b" is read as text, because its points'):
        rows = list(sm.read(file("a.csv", "a;b\n12,5;1.500\n3,25;2.750\n")).iter_rows())
    assert rows[0] == {"a": 12.5, "b": "1.500"}


@pytest.mark.parametrize("name", ["cp932", "cp936", "cp949", "cp950", "cp874", "mac_roman"])
def test_pythons_names_of_encodings_are_known(file, name):
    text = {"cp874": "ไทย", "mac_roman": "café"}.get(name, "日本")
    rows = sm.read_text(file("a.txt", text.encode(name)), text_encoding=name).iter_rows()
    assert list(rows) == [{"text": text}]


@pytest.mark.parametrize("field", [None, "hits"])
def test_rows_two_keys_down_are_read_with_the_field_that_is_advised(file, field):
    whole = {"took": 1, "hits": {"max": {"hits": 1}, "hits": ROWS, "total": "}"}, "end": []}
    path = file("a.json", json.dumps(whole, indent=1))
    with pytest.warns(sm.ShardmillWarning, match='field="hits.hits"'):
        assert sm.read_jsonl(path, field=field).count() == 1
    assert list(sm.read_jsonl(path, field="hits.hits").iter_rows()) == ROWS
    dotted = file("b.json", json.dumps({"a": 1, "a.b": ROWS}))
    assert list(sm.read_jsonl(dotted, field="a.b").iter_rows()) == ROWS
