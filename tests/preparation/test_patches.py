"""The patches of libraries. Each test fails if a patched name, or the library's use of it, changes."""

import inspect
import sys
from pathlib import Path

import keras
import keras_tuner
import pytest
import tensorflow as tf

from cnntune.worker.training.sources.user_code import patches


@pytest.mark.parametrize("tuner", ["RandomSearch", "GridSearch", "BayesianOptimization", "Hyperband"])
def test_a_tuner_is_stopped_before_it_deletes_earlier_results(tmp_path, tuner):
    earlier = tmp_path / "project" / "oracle.json"
    earlier.parent.mkdir()
    earlier.write_text("{}")
    with patches.no_search_or_training(), pytest.raises(patches.WorkStarted, match="search"):
        getattr(keras_tuner, tuner)(lambda hp: None, "loss", directory=tmp_path, project_name="project", overwrite=True)
    assert earlier.read_text() == "{}"


@pytest.mark.parametrize("method", ["fit", "train_on_batch"])
def test_training_is_stopped_only_inside_the_block(method):
    original = getattr(keras.Sequential, method)
    with patches.no_search_or_training(), pytest.raises(patches.WorkStarted, match="training"):
        getattr(keras.Sequential(), method)([0], [0])
    assert getattr(keras.Sequential, method) is original


def test_a_file_sees_no_arguments_and_leaves_no_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["trainer", "--threads"])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    with patches.no_arguments_or_bytecode(Path("mine.py")):
        assert (sys.argv, sys.dont_write_bytecode) == (["mine.py"], True)
    assert (sys.argv, sys.dont_write_bytecode) == (["trainer", "--threads"], False)


def test_a_map_is_parallel_unless_it_says_otherwise():
    parameters = list(inspect.signature(tf.data.Dataset.map).parameters)
    assert parameters[1:3] == ["map_func", "num_parallel_calls"]
    assert "synchronous" in parameters

    def kind_of_map(**options):
        return type(tf.data.Dataset.range(3).map(tf.identity, **options))

    serial, parallel = kind_of_map(), kind_of_map(num_parallel_calls=2)
    assert serial is not parallel
    with patches.parallel_maps(2):
        assert kind_of_map() is parallel
        assert kind_of_map(synchronous=True) is serial
    with patches.parallel_maps(1):
        assert kind_of_map() is serial


def test_the_private_names_that_trial_parameters_builds_on():
    stock = keras_tuner.HyperParameters()
    used = (
        "_exists",
        "_get_name",
        "_hps",
        "_space",
        "_conditions",
        "_conditions_are_active",
        "_maybe_conditional_scope",
    )
    assert [name for name in used if not hasattr(stock, name)] == []
    stock._retrieve = lambda declared: f"asked for {declared.name}"
    assert [stock.Int("a", 1, 2), stock.Float("b", 0, 1), stock.Boolean("c")] == [f"asked for {name}" for name in "abc"]
