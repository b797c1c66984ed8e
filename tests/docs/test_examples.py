"""Runs each page's examples in order, as a reader would, on tiny data and with tiny budgets.

sh, python  are run. A block whose first line is a comment with a file's name is saved as that file instead.
yaml        is searched, with the scripted trainer.
csv         is saved as corrections.csv.
console     installs, needs Docker or is a benchmark. `test_pages.py` checks only its commands and flags.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from typer.testing import CliRunner

from cnntune.cli.main import app
from cnntune.spec.text.document import read_document
from tests.docs.pages import DOCS, PAGES, blocks, name_of
from tests.real_data import ROOT
from tests.servers import environment, program

RUNNABLE = [page for page in PAGES if {"sh", "python", "yaml"} & {language for language, _ in blocks(page)}]
NEED_NO_MODEL = {"how-to/data", "how-to/kerastuner", "how-to/search-space"}
"""Nothing uses the models of these pages' commands, so those get the scripted trainer."""
USE_FIRST_RESULTS = {"quickstart", "how-to/improve", "how-to/ship"}
IN_THIS_PROCESS = re.compile(r"cnntune (inspect|predict|evaluate|explain|export|log) ")
"""These would each spend seconds on importing TensorFlow."""
SHOWS = {
    "quickstart": [r"new-photos/1\.png\s+(daisy|rose)", r"\{'daisy': .*'rose': ", r'"path": "new-photos/1\.png"'],
    "how-to/backbones": ["completed"],
    "how-to/data": ["daisy", "completed", "Best: trial"],
    "how-to/devices": ["whole-integer LiteRT file", r'"path": "new-photos/1\.png"', r"model\.tflite"],
    "how-to/evolution": ["val_fitness"],
    "how-to/fleet": [r"grafana\s+read"],
    "how-to/improve": [r"Wrote why\.png", r"new-photos/0\.png", "[Oo]n the same"],
    "how-to/kerastuner": [r"\{'filters': \d+\}", "Best: trial"],
    "how-to/pipeline": ["'brightness': "],
    "how-to/search-space": ["The spec is valid", "first_filters"],
    "how-to/server": ["ms a sample", "downloaded/best.keras", "learning_rate", '"name":"photos"'],
    "how-to/ship": ["path,label,daisy,rose", r'"path": "new-photos/1\.png"', r"new-photos/0\.png\s+(daisy|rose)"],
    "how-to/small-or-skewed-data": ["completed"],
    "how-to/sound": [r"night\.wav\s+\S+ to \S+ seconds\s+(fox|owl)"],
    "how-to/speed": ["completed"],
    "how-to/splits": ["path,label,side,group", "completed"],
}


def make_data(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    random = np.random.default_rng(0)
    x, y = random.integers(0, 255, (62, 16, 16, 3), np.uint8), np.arange(62) % 2
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    grades, visits = ["path,label"], ["path,label,patient"]
    for index, pixels in enumerate(x):
        label = ("rose", "daisy")[y[index]]
        path = folder / ("new-photos" if index < 2 else f"photos/{label}") / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        grades.append(f"{path.relative_to(folder)},{('0', '0.67', '1.0')[index % 3]}")
        visits.append(f"{path.relative_to(folder)},{label},p{index // 4}")
    (folder / "grades.csv").write_text("\n".join(grades))
    (folder / "visits.csv").write_text("\n".join(visits))
    for index in range(40):
        label, pitch = (("owl", 400), ("fox", 1500))[index % 2]
        call = 0.5 * np.sin(2 * np.pi * pitch * random.uniform(0.8, 1.2) * np.arange(2400) / 8000)
        (folder / "calls" / label).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / "calls" / label / f"{index}.wav", call + random.normal(0, 0.02, 2400), 8000)
    soundfile.write(folder / "night.wav", np.pad(call, 8000), 8000)


class Reader:
    """Follows pages in one folder."""

    def __init__(self, folder):
        self.folder = folder
        self._shown = {}

    def follow(self, page, server, client):
        """Returns all that the page's examples printed."""
        if page not in self._shown:
            self._page, self._server, self._client = name_of(page), server, client
            self._shown[page] = "\n".join(self._take(*block) for block in blocks(page))
        return self._shown[page]

    def _environment(self, *, is_shell):
        settings = {"home": self.folder / "home", "scripted": is_shell and self._page in NEED_NO_MODEL}
        if self._page == "how-to/server":
            program("curl")
            settings |= {"url": self._server.url, "token": self._server.token}
        env = environment(**settings)
        return env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "no_proxy": "127.0.0.1"}

    def _take(self, language, text):
        if named := re.match(r"# (\w+\.(?:py|yaml))\n", text):
            (self.folder / named[1]).write_text(text)
        elif language == "csv":
            (self.folder / "corrections.csv").write_text(text)
        elif language == "yaml" and not text.startswith("services:"):
            return self._search(read_document(text))
        elif language == "python":
            return self._run(sys.executable, "-c", text)
        elif language == "sh":
            return self._shell(text)
        return ""

    def _search(self, spec):
        spec["search"] = spec.get("search", {}) | {"max_trials": 1}
        state = self._client.submit(spec).wait().state
        assert state == "completed"
        return state

    def _shell(self, script):
        script = re.sub(r"(cnntune run .*)--(minutes|trials) \d+", r"\1--minutes 0.01 --trials 1 --workers 1", script)
        if not IN_THIS_PROCESS.search(script):
            return self._run("bash", "-euo", "pipefail", "-c", script)
        return "\n".join(map(self._line, script.splitlines()))

    def _line(self, line):
        if not IN_THIS_PROCESS.match(line):
            return self._run("bash", "-c", line)
        _, *words = shlex.split(line.partition(" > ")[0], comments=True)
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def _run(self, *command):
        env = self._environment(is_shell=command[0] == "bash")
        result = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    make_data(folder)
    return Reader(folder)


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_examples_run(page, reader, scripted_server, client, monkeypatch):
    monkeypatch.chdir(reader.folder)
    if name_of(page) in USE_FIRST_RESULTS:
        reader.follow(DOCS / "quickstart.md", scripted_server, client)
    shown = reader.follow(page, scripted_server, client)
    assert [pattern for pattern in SHOWS[name_of(page)] if not re.search(pattern, shown)] == [], shown
