import textwrap

import numpy as np
import pytest
from sklearn.datasets import load_digits

from cnntune.runtime.hardware import Share
from cnntune.worker.contract import Workspace
from cnntune.worker.training.trainer import KerasTrainer
from tests.training.trials import HEADER, pack


@pytest.fixture(scope="session")
def trainer_machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    return Workspace(Share(1), cache=folder, code={"models.py": folder / "models.py"})


@pytest.fixture(scope="session")
def trainer(trainer_machine):
    return KerasTrainer(trainer_machine)


@pytest.fixture(scope="session")
def digit_arrays():
    digits = load_digits()
    return (digits.images[:400, ..., None] * 15).astype(np.uint8), digits.target[:400]


@pytest.fixture(scope="session")
def ten_digits(tmp_path_factory, digit_arrays):
    return pack(tmp_path_factory.mktemp("digits"), *digit_arrays)


@pytest.fixture(scope="session")
def odd_or_even(tmp_path_factory, digit_arrays):
    return pack(tmp_path_factory.mktemp("parity"), digit_arrays[0], digit_arrays[1] % 2)


@pytest.fixture(scope="session")
def signals(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(200, 21, 3)).astype(np.float32)
    return pack(tmp_path_factory.mktemp("signals"), x, np.stack([x[:, :, 0].mean(1), x[:, :5, 1].sum(1)], 1))


@pytest.fixture(scope="session")
def tagged(tmp_path_factory, digit_arrays):
    x, digit = digit_arrays
    return pack(
        tmp_path_factory.mktemp("tags"), x, np.stack([digit % 2, digit > 6, digit % 3 == 0], 1).astype(np.uint8)
    )


@pytest.fixture
def code(trainer_machine):
    """Writes the user's file, `models.py`."""

    def write(source):
        trainer_machine.code["models.py"].write_text(HEADER + textwrap.dedent(source).lstrip("\n"))

    return write
