"""The manual's pages, and the code blocks in them."""

import re

from tests.real_data import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
