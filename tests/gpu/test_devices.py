"""Real processes: a driver whose cards TensorFlow cannot use, two logical devices, and any real card."""

import json
import subprocess
import sys

import pytest

from tests.gpu.driver import install_driver
from tests.real_data import ROOT
from tests.scripted import scripted_spec
from tests.servers import CNNTUNE, environment

ON_TWO_DEVICES = """
import json, pathlib, sys, pytest
import cnntune.worker.training, tensorflow as tf
from tensorflow.python.eager import context
from cnntune.runtime.hardware import Share
from cnntune.worker.contract import Workspace
from tests.gpu.stand_in import stand_in_trainer
from tests.training.trials import assign, train

tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
data, crossings = pathlib.Path(sys.argv[1]), {}
trainer = stand_in_trainer(pytest.MonkeyPatch(), Workspace(Share(1), data.parent, {}), path="/CPU:1")
for engine in ("keras", "fast"):
    context.enable_graph_collection()
    with tf.device("/CPU:1"):
        train(trainer, assign(data, epochs=1, engine=engine, mixed_precision=False, xla=False))
    steps = [each.partition_graphs for each in context.export_run_metadata().function_graphs if "Conv2DBackprop" in str(each.partition_graphs)]
    nodes = {node.name: node for parts in steps for part in parts for node in part.node}
    crossings[engine] = {
        "sent": sorted({tf.as_dtype(node.attr["T"].type).name for node in nodes.values() if node.op.endswith("Send")}),
        "variables": sorted({node.device[-5:] for node in nodes.values() if node.op in ("ReadVariableOp", "ResourceGather")}),
        "gathers bytes": any(node.op == "ResourceGather" and node.attr["dtype"].type == tf.uint8 for node in nodes.values()),
    }
print(json.dumps(crossings))
"""  # noqa: E501


def cnntune(folder, *arguments, **env):
    env = environment(scripted=bool(env.get("SCRIPTED_GPU_FAULT")), home=folder / "home") | env
    return subprocess.run([*CNNTUNE, *arguments], cwd=folder, env=env, capture_output=True, text=True, timeout=900)


@pytest.fixture
def broken_driver(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return {"PATH": install_driver(tmp_path)}


def test_a_detected_gpu_that_cannot_be_used_costs_one_line(tmp_path, broken_driver):
    (tmp_path / "spec.json").write_text(json.dumps(scripted_spec()))
    env = broken_driver | {"SCRIPTED_GPU_FAULT": "The CUDA libraries are not installed."}
    result = cnntune(tmp_path, "run", "spec.json", **env)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("warning: Training on the CPU. The CUDA libraries are not installed.") == 1
    assert "CUDA" not in cnntune(tmp_path, "run", "spec.json", "--cpu", "--fresh", **env).stderr
    asked = cnntune(tmp_path, "worker", "--gpu", "0", **env)
    assert asked.returncode != 0
    assert "The CUDA libraries are not installed." in asked.stderr


def test_doctor_finds_the_gpu_that_run_would_and_says_why_it_is_of_no_use(tmp_path, broken_driver):
    result = cnntune(tmp_path, "doctor", **broken_driver)
    [line] = [line for line in result.stdout.splitlines() if line.startswith("fault")]
    assert result.returncode == 1
    assert "TensorFlow sees no GPU." in line
    assert "samples/s" in result.stdout


def test_neither_samples_nor_weights_cross_between_devices_in_a_step(ten_digits):
    command = [sys.executable, "-c", ON_TWO_DEVICES, ten_digits]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    for engine, found in json.loads(result.stdout).items():
        # `fit` gets its batch of indices wrapped in a variant.
        assert {"int64", "variant"} & set(found["sent"]), f"{engine} was sent no indices"
        assert "uint8" not in found["sent"]
        assert (found["variables"], found["gathers bytes"]) == (["CPU:1"], True)


@pytest.mark.gpu
def test_the_engines_and_the_steps_agree_on_a_real_card(tmp_path):
    from cnntune.worker.training.checkup.steps import STEPS

    result = cnntune(tmp_path, "doctor")
    rows = [line for line in result.stdout.splitlines() if line.startswith("| ")][1:]
    assert result.returncode == 0, result.stdout
    engines, steps = rows[:12], rows[13:]
    assert all(row.endswith("| matches |") for row in engines), result.stdout
    assert len(steps) == len(STEPS)
    assert all("| matches within" in row for row in steps), result.stdout


@pytest.mark.gpu
def test_the_demo_on_a_real_card(tmp_path):
    result = cnntune(tmp_path, "run", ROOT / "examples" / "digits.yaml")
    assert result.returncode == 0, result.stderr
    assert "Training on the CPU" not in result.stderr
    assert json.loads((tmp_path / "cnntune-out" / "search.json").read_text())["test"]["score"] > 0.95
