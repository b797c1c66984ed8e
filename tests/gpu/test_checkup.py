"""How `doctor` judges the checkup's steps. `test_registry.py` runs the steps themselves."""

import json
import math

import pytest

from cnntune.cli.doctor import steps_finding
from cnntune.spec.errors import SetupError
from cnntune.worker.training.checkup import __main__ as program

ON_CPU = {"numbers": {"losses": [3.0, 4.0], "answers": [0.5]}}


def test_doctor_names_each_step_that_differs_from_the_cpus():
    answers = {"near": [0.505], "far": [0.6], "not a number": [math.nan], "too many": [0.5, 0.5]}
    on_gpu = {name: {"numbers": {"losses": [3.0, 4.0], "answers": values}} for name, values in answers.items()}
    on_cpu = dict.fromkeys(answers, ON_CPU)
    finding = steps_finding(on_gpu, on_cpu)
    assert (finding.verdict, finding.detail.splitlines()[0]) == ("fault", "these fail: far; not a number; too many")
    assert "| near | matches within 1.00% |\n| far | its answers differ by 20.0% |" in finding.detail
    assert steps_finding({"near": on_gpu["near"]}, on_cpu).verdict == "ok"
    assert "fails on the CPU" in steps_finding({"near": on_gpu["near"]}, {}).detail


def test_a_step_that_raises_or_ends_the_process_is_named(monkeypatch, tmp_path):
    def raising(error):
        def step(_):
            raise error

        return step

    steps = {
        "broken": raising(ValueError("No kernel")),
        "optional": raising(SetupError("It needs an extra.")),
        "sound": lambda _: ON_CPU["numbers"],
        "fatal": raising(SystemExit()),
    }
    monkeypatch.setattr(program, "STEPS", steps)
    with pytest.raises(SystemExit):
        program.run_steps(None, tmp_path / "outcomes.json")
    finding = steps_finding(json.loads((tmp_path / "outcomes.json").read_text()), dict.fromkeys(steps, ON_CPU))
    assert finding.detail.splitlines()[0] == "these fail: broken; fatal"
    assert "| broken | fails on the GPU: ValueError: No kernel |" in finding.detail
