"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from tests.support.manual import PAGES, examples, follow

# test_ray_manual.py and test_spark.py run these, where there is a cluster.
ON_CLUSTERS = {"ray.md", "spark.md", "training.md"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=list(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("name", sorted(filter(examples, PAGES.keys() - ON_CLUSTERS)))
def test_examples_run(name, tmp_path, s3):
    follow(name, tmp_path, s3)
