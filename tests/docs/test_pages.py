"""What the manual names exists, and its generated tables are up to date."""

import re
import runpy
import shlex

import pytest
import typer

from cnntune.cli.main import app
from tests.docs.pages import DOCS, PAGES, blocks, name_of


def anchors(page):
    """As GitHub makes them of the headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_flags_exist(page):
    scripts = [text for language, text in blocks(page) if language in ("sh", "console")]
    code = "\n".join([*scripts, *re.findall(r"`([^`\n]+)`", page.read_text())])
    for line in re.findall(r"(?:^|\$ |\$\()cnntune ([a-z][^)\n#|]*)", code, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert flags <= {"--help", *(name for parameter in command.params for name in parameter.opts)}, line


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name_of(page)}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in DOCS.rglob("*.md") if f"docs/{name_of(page)}.md" not in readme] == []


def test_the_generated_tables_are_up_to_date():
    regenerated = runpy.run_path(str(DOCS / "generate.py"))["regenerated"]
    stale = [name_of(page) for page in DOCS.glob("reference/*.md") if regenerated(page.read_text()) != page.read_text()]
    assert stale == [], "Run `make docs`."
