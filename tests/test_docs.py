"""Every relative link in the docs leads to a file, and to a heading in it."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = [found[at + 1] for at, token in enumerate(found) if token.type == "heading_open"]
    texts = ["".join(part.content for part in title.children) for title in titles]
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in texts}


def broken_links(page):
    parts = [part for token in tokens(page) for part in token.children or []]
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_found(tmp_path):
    (tmp_path / "b.md").write_text("## What `make` does, today\n```sh\n# comment\n```\n")
    (tmp_path / "a.md").write_text(
        "# A\n[1](#a) [2](b.md#what-make-does-today) [3](https://example.org/x)\n"
        "[4](#b) ![5](gone.png)\n\n| x |\n|---|\n| [6](b.md#comment) |\n"
    )
    assert list(broken_links(tmp_path / "a.md")) == ["#b", "gone.png", "b.md#comment"]
