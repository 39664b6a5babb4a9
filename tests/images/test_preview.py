"""What `head` and a notebook show."""

import base64
from html.parser import HTMLParser

import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.command import failure, run
from tests.support.pictures import opened, picture, saved, write_classes

HOSTILE = "</div></table><script>alert(1)</script><img src=x onerror='y'> &amp; {{ 1 }}"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.pictures = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "img":
            url = dict(attributes)["src"]
            assert url.startswith("data:image/")
            self.pictures.append(opened(base64.b64decode(url.partition(",")[2])))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def mixed(tmp_path):
    jpeg = saved(picture(640, 480))
    files = [
        jpeg,
        saved(picture(), "png"),
        saved(picture(), "gif"),
        jpeg[:9],
        jpeg[:999],
        b"x",
        None,
    ]
    sm.from_arrow(pa.table({"image": files, HOSTILE: [HOSTILE] * 7})).write_parquet(
        tmp_path / "<b>.parquet"
    )
    return tmp_path / "<b>.parquet"


def test_head_says_an_images_format_and_size(mixed):
    lines = run("head", mixed).stdout.splitlines()[1:]
    starts = [
        "<JPEG 640x480, ",
        "<PNG 120x90, ",
        "<GIF, ",
        "<damaged JPEG, ",
        "<JPEG",
        "<1 B>",
        "null",
    ]
    assert all(line.startswith(start) for line, start in zip(lines, starts, strict=True))


def test_the_page_has_thumbnails_and_all_text_stays_text(mixed, tmp_path):
    for _ in range(2):
        run("head", mixed, "--html", tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    page = Page(html)
    assert [it.size for it in page.pictures] == [(160, 120), (120, 90)]
    assert page.texts.count(HOSTILE) == 8 and not {"script", "b"} & set(page.tags)
    assert "cut short" in html and html == run("head", mixed, "--html", "-").stdout
    assert "no page" in failure("head", "--html", mixed, mixed) and sm.read(mixed).count() == 7


def test_a_notebook_shows_the_plan_the_columns_and_five_rows(tmp_path):
    write_classes(tmp_path)
    dataset = sm.read_images(tmp_path)
    page = Page(dataset.decode_images(size=32)._repr_html_())
    assert [it.size for it in page.pictures] == [(32, 32)] * 5 and "html" not in page.tags
    assert {"label", "int64", "0 (cat)"} <= set(page.texts) and "decode_images(" in "".join(
        page.texts
    )
    assert "No rows are shown" in dataset.shuffle()._repr_html_()


def test_showing_a_stream_takes_no_row_from_it(corpus):
    batches = pa.RecordBatchReader.from_batches(corpus.schema, corpus.to_batches(2))
    dataset = sm.from_arrow(batches)
    assert dataset._repr_html_() == dataset._repr_html_()
    assert pa.table(dataset).equals(corpus)
