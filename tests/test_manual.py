"""The manual names what is public, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import shardmill as sm
from command import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def test_every_public_name_is_in_the_reference():
    names = [*sm.__all__, *(name for name in dir(sm.Dataset) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"`{name}\b", REFERENCE)] == []


@pytest.mark.parametrize("command", ["convert", "info", "head", "verify", "merge-index", "clean"])
def test_every_flag_is_in_the_reference(command):
    flags = re.findall(r"^ +(?:-\w, )?(--[\w-]+)(?: <|  |$)", run(command, "-h").stdout, re.M)
    assert "--json" in flags
    assert [flag for flag in flags if f"{flag}`" not in REFERENCE] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("name", ["streaming.md", "training.md"])
def test_python_examples_run(name, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / name).read_text(), re.M | re.S)
    assert blocks
    exec("\n".join(blocks), {})
