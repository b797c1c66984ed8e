import pytest

from cnntune.runtime.hardware import Share
from cnntune.worker.contract import Workspace
from tests.training.conftest import digit_arrays, signals, ten_digits, trainer, trainer_machine  # noqa: F401


@pytest.fixture
def stand_in(monkeypatch, tmp_path, trainer):  # noqa: F811
    """Makes trainers that take the GPU's path through the code, with the CPU doing the sums."""
    from tests.gpu.stand_in import stand_in_trainer

    return lambda half="bfloat16": stand_in_trainer(monkeypatch, Workspace(Share(1), tmp_path, {}), half)
