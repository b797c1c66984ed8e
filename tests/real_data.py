"""Real data sets, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("CNNTUNE_TEST_DATA", ROOT.parent / "shared" / "data"))
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def real_data(name):
    path = FASHION_MNIST if name == "fashion-mnist" else DATA / name
    if not path.exists():
        pytest.skip(f"{path} is absent; see docs/contributing.md")
    return path
