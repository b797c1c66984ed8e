"""What `make` and the lock file give a machine with a card, or with a Python that is too new."""

import os
import re
import subprocess
import sys

import pytest

from tests.gpu.driver import TWO_CARDS, install_driver
from tests.real_data import ROOT
from tests.servers import program


def make(tmp_path, *arguments, path=os.environ["PATH"]):
    command = [program("make"), f"VENV={tmp_path / 'venv'}", *arguments]
    return subprocess.run(command, cwd=ROOT, env={"PATH": path}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("cards", "arguments", "extra"),
    [(TWO_CARDS, [], "gpu"), (TWO_CARDS, ["GPU=0"], "worker"), (("", ""), [], "worker")],
)
def test_make_installs_cuda_where_there_is_a_card(tmp_path, cards, arguments, extra):
    planned = make(tmp_path, "--dry-run", "install", *arguments, path=install_driver(tmp_path, cards)).stdout
    assert re.findall(r"--editable '\.\[(\w+)\]'", planned) == [extra]


def test_a_python_that_the_lock_does_not_cover_is_named(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = (3, 15); $2"\n')
    python.chmod(0o755)
    result = make(tmp_path, "install", f"PYTHON={python}")
    assert "needs Python 3.11 to 3.14, and this is 3.15" in result.stderr
    assert not (tmp_path / "venv").exists()


def test_the_lock_holds_a_cudnn_that_still_takes_the_v100():
    assert re.search(r"^nvidia-cudnn-cu12==9\.10\.", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
