import os
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from cnntune.cli import main
from tests.shipping.models import PICTURES, brightness_model, deliver


@pytest.fixture
def cnntune(capfd, monkeypatch):
    """Runs a command in this process, where TensorFlow is already loaded."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["cnntune", *map(str, arguments)])
        with patch.dict(os.environ), patch("signal.signal"), patch("gc.set_threshold"):
            with pytest.raises(SystemExit) as ended:
                main.main()
            environment = dict(os.environ)
        out, err = capfd.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err, environment=environment)

    return run


@pytest.fixture(scope="session")
def light_or_dark(tmp_path_factory):
    return deliver(brightness_model(), PICTURES, tmp_path_factory.mktemp("delivered") / "best.keras")
