import math

import pytest

from cnntune.runtime.hardware import Share
from cnntune.spec.errors import SetupError
from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import Workspace
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.data.partition import Partition
from cnntune.worker.training.device import Device, choose_gpu
from cnntune.worker.training.engines import choices
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.fast.lowering import Speedups
from cnntune.worker.training.engines.measurements import Measurements
from tests.training.trials import SMALL_CNN, assign, train

CPU, GPU = Device("cpu", is_gpu=False, onednn=True), Device("gpu", is_gpu=True, onednn=False)


@pytest.mark.parametrize(
    ("samples", "fitting", "expected"), [(1_000_000, 10_000, 512), (4000, 10_000, 64), (1_000_000, 40, 32), (100, 5, 5)]
)
def test_the_batch_is_near_the_best_that_fits_and_leaves_enough_steps(samples, fitting, expected):
    assert choices.choose_batch_size(samples, fitting, lambda size: 1 + 100 / size) == expected


def test_a_measurement_is_remembered_for_all_that_decides_it(trainer, ten_digits, tmp_path):
    def recall(seconds, layers=SMALL_CNN, device=CPU, **training):
        assignment = assign(ten_digits, layers, **training)
        setup = TrialSetup(
            assignment, None, Feed(Partition.of(assignment), device), Workspace(Share(1), tmp_path, {}), None
        )
        return Measurements.of(setup).recall("step", lambda: seconds)

    def with_units(units):
        return [*SMALL_CNN[:-1], {"type": "Dense", "units": units}]

    assert [recall(1), recall(2, with_units(15)), recall(3, with_units(400))] == [1, 1, 3]
    assert recall(5, [*SMALL_CNN, {"type": "Dropout", "rate": 0.5}]) == 5
    assert [recall(6, optimizer="SGD"), recall(math.inf, device=GPU), recall(7, device=GPU)] == [6, math.inf, math.inf]
    for file in tmp_path.glob("*/*.json"):
        file.write_text("{")
    assert recall(4) == 4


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
