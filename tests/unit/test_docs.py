"""Links in the Markdown files, and the pages that the source names, lead somewhere."""

import re

import pytest

from support import CHECKOUT

FOLDERS = ("docs", "benchmarks", "examples", "integrations", "psij_ext", "scripts", "testbed", "tests")
SOURCE_SUFFIXES = (".py", ".sh", ".json", ".rb", ".R", ".mjs")
FILES = sorted([*CHECKOUT.glob("*.md"), *(path for folder in FOLDERS for path in (CHECKOUT / folder).rglob("*.*"))])


def _prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def _anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", _prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def _resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in _anchors(target))


@pytest.mark.parametrize("name", [str(path.relative_to(CHECKOUT)) for path in FILES if path.suffix == ".md"])
def test_each_relative_link_resolves(name):
    page = CHECKOUT / name
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", _prose(page))
    assert [link for link in links if not _resolves(page, link)] == []


def test_each_page_that_the_source_names_exists():
    named = [
        (str(path.relative_to(CHECKOUT)), page)
        for path in FILES
        if path.suffix in SOURCE_SUFFIXES and CHECKOUT / "tests/data" not in path.parents
        for page in re.findall(r"\bdocs/[\w-]+\.md", path.read_text())
    ]
    assert named
    assert [(source, page) for source, page in named if not (CHECKOUT / page).exists()] == []
