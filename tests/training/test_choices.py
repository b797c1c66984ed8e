import math

import pytest

from cnntune.spec.errors import SetupError
from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.training.device import Device, choose_gpu
from cnntune.worker.training.engines import choices
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.fast.lowering import Speedups
from cnntune.worker.training.trainer import KerasTrainer
from tests.training.trials import assign, train

CPU, GPU = Device("cpu", is_gpu=False, onednn=True), Device("gpu", is_gpu=True, onednn=False)


@pytest.mark.parametrize(
    ("samples", "fitting", "expected"), [(1_000_000, 10_000, 512), (4000, 10_000, 64), (1_000_000, 40, 32), (100, 5, 5)]
)
def test_the_batch_is_near_the_best_that_fits_and_leaves_enough_steps(samples, fitting, expected):
    assert choices.choose_batch_size(samples, fitting, lambda size: 1 + 100 / size) == expected


def test_a_measurement_is_remembered_for_a_device_and_a_size(tmp_path):
    def recall(device, flops, seconds):
        return choices.Measurements(tmp_path, device, 1000, flops).recall("step", lambda: seconds)

    assert [recall(CPU, 1000, 1), recall(CPU, 1100, 2), recall(CPU, 9000, 3), recall(GPU, 1000, math.inf)] == [
        1,
        1,
        3,
        math.inf,
    ]
    for file in tmp_path.glob("*/*.json"):
        file.write_text("{")
    assert recall(CPU, 1000, 4) == 4


def test_measuring_batch_sizes_leaves_no_mark_on_the_curve(trainer, ten_digits, monkeypatch):
    monkeypatch.setattr(choices, "_FEWEST_STEPS", 4)
    measured = train(trainer, assign(ten_digits, batch_size="auto"))
    assert measured.profile.batch_size in (16, 32, 64)
    assert measured.curve == train(trainer, assign(ten_digits, batch_size=measured.profile.batch_size)).curve
    monkeypatch.delattr(FastEngine, "_time_steps")
    assert train(trainer, assign(ten_digits, batch_size="auto")).curve == measured.curve


def test_a_gpu_takes_the_fastest_style_that_the_spec_allows():
    def seconds(speedups):
        return (0.5 if speedups.half_precision else 1) * (0.95 if speedups.xla else 1)

    assert choices.choose_speedups(Recipe(), GPU, 0, seconds) == Speedups(half_precision=True)
    assert choices.choose_speedups(Recipe(mixed_precision=False, xla=True), GPU, 0, seconds) == Speedups(xla=True)


@pytest.mark.parametrize(("has_it", "flops", "expected"), [(True, 1e8, True), (True, 1e5, False), (False, 1e8, False)])
def test_a_cpu_uses_half_precision_only_where_it_pays(monkeypatch, has_it, flops, expected):
    monkeypatch.setattr(choices, "cpu_has_bfloat16", lambda: has_it)
    assert choices.choose_speedups(Recipe(), CPU, flops, None) == Speedups(onednn=True, half_precision=expected)


def test_a_missing_gpu_is_an_error_with_its_cause(monkeypatch):
    assert (choose_gpu(1, ["first", "second"]), choose_gpu(None, ["first"])) == ("second", None)
    with pytest.raises(SetupError, match="sees only 2"):
        choose_gpu(2, ["first", "second"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SetupError, match=r"sees no GPU\. .*CUDA"):
        choose_gpu(0, [])


@pytest.mark.parametrize("augmentation", [{}, {"flip": "horizontal"}], ids=["kept on the device", "prefetched to it"])
def test_the_gpu_path_learns_the_same_with_a_cpu_standing_in(
    trainer, trainer_machine, ten_digits, monkeypatch, augmentation
):
    monkeypatch.setattr(Device, "path", "/CPU:0")
    monkeypatch.setattr("cnntune.worker.training.engines.epoch_loop.memory_in_use", lambda device: 0)
    monkeypatch.setattr("cnntune.worker.training.trainer.claim_device", lambda workspace: GPU)
    assignment = assign(ten_digits, augmentation=augmentation, mixed_precision=False)
    result = train(KerasTrainer(trainer_machine), assignment)
    assert result.curve[-1] == pytest.approx(train(trainer, assignment).curve[-1], rel=1e-3)
