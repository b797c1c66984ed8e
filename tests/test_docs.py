"""The manual's examples, run or parsed."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

from cnntune.cli.main import app
from cnntune.spec.network.layers import LAYERS
from cnntune.spec.sections.search import SearchOptions, parse_spec
from cnntune.spec.text.document import read_document
from tests.real_data import ROOT
from tests.servers import environment, program

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, *pages):
    fences = (re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE) for page in pages)
    return [block for found in fences for block in found]


@pytest.fixture
def shell(tmp_path):
    """Runs a block in a folder that holds what the examples name."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    random = np.random.default_rng(0)
    for index in range(30):
        path = tmp_path / ("new-photos" if index < 2 else f"photos/{'daisy' if index % 2 else 'rose'}") / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (16, 16, 3), np.uint8)).save(path)

    def run(language, block, **settings):
        env = environment(home=tmp_path / "home", **settings)
        env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "no_proxy": "127.0.0.1"}
        command = ["bash", "-euo", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
        result = subprocess.run([*command, block], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=200)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


SPECS = [block for block in blocks("yaml", *PAGES) if not block.startswith("services:")]


@pytest.mark.parametrize("block", SPECS, ids=lambda block: block[:20])
def test_every_yaml_example_is_a_spec(block):
    assert parse_spec({"dataset": "data", **read_document(block)}).dataset.source


@pytest.mark.parametrize("language", ["sh", "python"])
def test_the_examples_against_a_server(language, shell, client, scripted_server):
    program("curl")
    examples = blocks(language, ROOT / "docs" / "interfaces.md")
    before = len(client.searches())
    for block in examples:
        shell(language, block, url=client.url, **({"token": scripted_server.token} if "curl" in block else {}))
    assert [search.state for search in client.searches()][: -before or None] == ["completed"] * len(examples) != []


def test_the_pipeline_example(shell):
    assert "'brightness': " in shell("python", *blocks("python", ROOT / "docs" / "pipelines.md"))


def test_the_quickstart(shell):
    page = ROOT / "docs" / "quickstart.md"
    first, second = (re.sub(r"--minutes \d+", "--minutes 0.01 --workers 1", block) for block in blocks("sh", page))
    assert re.search(r"new-photos/1\.png\s+(daisy|rose)", shell("sh", first))
    assert "[[" in shell("python", *blocks("python", page))
    assert "Best: trial" in shell("sh", second, scripted=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_flags_and_links_exist(page):
    text = page.read_text()
    code = "\n".join([*blocks("(?:sh|console)", page), *re.findall(r"`([^`\n]+)`", text)])
    for line in re.findall(r"(?:^|\$ |\$\()cnntune ([a-z][^)\n#|]*)", code, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert flags <= {"--help", *(name for parameter in command.params for name in parameter.opts)}, line
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_every_layer_and_search_key():
    text = (ROOT / "docs" / "spec.md").read_text()
    assert [name for name in (*LAYERS, *SearchOptions.model_fields) if f"`{name}`" not in text] == []
