"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from tokenizers import Tokenizer

import shardmill as sm
from tests.support.manual import PAGES, examples, follow

# test_ray_manual.py and test_spark.py run these, where there is a cluster.
ON_CLUSTERS = {"reference/ray.md", "reference/training.md", "reference/spark.md", "guides/spark.md"}


def learns_only_the_answer(names, _):
    return names["tokenizer"].decode(names["learnt"]).strip() == "It is 0.<|im_end|>"


def has_each_day_once(_, folder):
    tokenizer = Tokenizer.from_file(str(folder / "openai-community/gpt2/tokenizer.json"))
    rows = sm.read(folder / "tokens").iter_rows()
    text = tokenizer.decode([token for row in rows for token in row["tokens"]])
    return all(text.count(f"Report 7 of 2025-01-0{day}") == 1 for day in (1, 2, 3))


# What a guide tells its reader to expect, given its variables and its folder.
OUTCOMES = {
    "guides/chat.md": learns_only_the_answer,
    "guides/images.md": lambda names, _: (len(names["train"]), len(names["val"])) == (64, 16),
    "guides/own-reader.md": lambda names, _: names["audio"].shape == (32, 16_000),
    "guides/pretraining.md": lambda names, _: steps_taken(names["optimizer"]) == {10},
    "guides/slurm.md": has_each_day_once,
}


def steps_taken(optimizer):
    return {int(state["step"]) for state in optimizer.state.values()}


def links_of(page):
    return re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=list(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("name", sorted(filter(examples, PAGES.keys() - ON_CLUSTERS)))
def test_examples_run(name, tmp_path, s3):
    names = follow(name, tmp_path, s3)
    if name in OUTCOMES:
        assert OUTCOMES[name](names, tmp_path)


def test_every_page_can_be_reached_from_the_readme():
    indexes = [PAGES["README.md"], PAGES["reference/README.md"]]
    links = ((page, path) for page in indexes for path, _ in links_of(page))
    assert {(page.parent / path).resolve() for page, path in links} >= set(PAGES.values())
