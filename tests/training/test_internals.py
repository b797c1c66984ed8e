"""The private names of TensorFlow and Keras still do what `worker/training/internals` takes them to do."""

import os
import random

import keras
import keras_tuner
import pytest
import tensorflow as tf
from keras import layers

from cnntune.worker.training.internals import keras as in_keras
from cnntune.worker.training.internals import tensorflow as in_tensorflow
from cnntune.worker.training.internals.keras_tuner import supply_scikit_learn

# A trainer has to set TensorFlow up before its first operation.
pytestmark = pytest.mark.usefixtures("trainer")


def test_onednn_is_on_where_it_was_asked_for_and_its_pooling_can_be_named():
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "1":
        pytest.skip("oneDNN is used on x86 alone")
    assert in_tensorflow.uses_onednn()

    @tf.function(autograph=False)
    def pooled(x):
        settings = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
        settings |= {"data_format": "NHWC", "explicit_paddings": [], "workspace_enabled": True}
        return in_tensorflow.onednn_operation("_MklNativeMaxPool", input=x, **settings)[0]

    assert pooled(tf.reshape(tf.range(4.0), [1, 2, 2, 1])).numpy().item() == 3


def test_a_gradient_can_be_hidden_and_replaced():
    x = tf.constant(3.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        with in_tensorflow.off_the_tape():
            hidden, replaced = x * x, x * x
        in_tensorflow.with_gradient(replaced, [x], lambda gradient: [gradient * 7])
    assert tape.gradient(hidden, x) is None
    assert tape.gradient(replaced, x) == 7


def test_an_operations_gradient_can_be_replaced_for_a_while():
    def slope():
        x = tf.constant(3.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            square = tf.square(x)
        return tape.gradient(square, x)

    with in_tensorflow.replaced_gradient("Square", lambda usual, operation, gradient: usual(operation, gradient) + 1):
        assert slope() == 7
    assert slope() == 6


def test_an_iterator_advances_on_this_thread():
    iterator = iter(tf.data.Dataset.from_tensor_slices(([1, 2], [3, 4])))
    batches = [in_tensorflow.next_on_this_thread(iterator) for _ in range(2)]
    assert [list(map(int, batch)) for batch in batches] == [[1, 3], [2, 4]]


def test_a_models_nodes_are_its_calls_in_order():
    first, twice = layers.ReLU(), layers.Identity()
    sequential = keras.Sequential([keras.Input([2]), first, layers.Flatten()])
    assert [node.operation for node in in_keras.nodes_of(sequential)] == sequential.layers

    x = keras.Input([2])
    model = keras.Model(x, twice(twice(first(x)), training=False))
    nodes = in_keras.nodes_of(model)
    assert [node.operation for node in nodes] == [first, twice, twice]
    assert [node.arguments.kwargs for node in nodes] == [{}, {}, {"training": False}]
    assert nodes[0].arguments.args[0] is x
    assert list(nodes[1].arguments.fill_in({id(nodes[0].outputs[0]): "value"})[0]) == ["value"]


def test_layers_lie_in_their_families():
    members = {
        "activations": layers.PReLU,
        "convolutional": layers.SeparableConv2D,
        "merging": layers.Concatenate,
        "normalization": layers.GroupNormalization,
        "pooling": layers.AveragePooling2D,
        "regularization": layers.GaussianNoise,
        "reshaping": layers.ZeroPadding2D,
    }
    for family, member in members.items():
        assert in_keras.is_in_family(member, family)
        assert not in_keras.is_in_family(layers.Lambda, family)


@pytest.mark.parametrize("argument", ["var_list", "var_names"])
def test_an_exclusion_from_weight_decay_is_seen(argument):
    optimizer = keras.optimizers.AdamW()
    assert not in_keras.excludes_from_weight_decay(optimizer)
    excluded = {"var_list": [keras.Variable(0.0)], "var_names": ["bias"]}
    optimizer.exclude_from_weight_decay(**{argument: excluded[argument]})
    assert in_keras.excludes_from_weight_decay(optimizer)


@pytest.mark.parametrize("activation", [keras.activations.softmax, keras.activations.sigmoid])
def test_probabilities_keep_their_logits(activation):
    logits = tf.constant([[1.0, 2.0]])
    assert in_keras.logits_behind(activation(logits)) is logits
    assert in_keras.logits_behind(logits) is None


def test_unseeded_draws_start_again():
    def draw():
        random.seed(0)
        return float(keras.random.uniform([]))

    state = random.getstate()
    in_keras.reset_global_seed_generator()
    first, second = draw(), draw()
    in_keras.reset_global_seed_generator()
    assert draw() == first != second
    random.setstate(state)


def test_a_name_loses_its_number():
    keras.metrics.TruePositives()
    assert keras.metrics.TruePositives().name != "true_positives"
    in_keras.reset_name_counter(keras.metrics.TruePositives)
    assert keras.metrics.TruePositives().name == "true_positives"


def test_the_bayesian_oracle_finds_scikit_learn_though_it_was_hidden_as_keras_tuner_loaded(monkeypatch):
    monkeypatch.setattr("keras_tuner.src.tuners.bayesian.sklearn", None)
    with pytest.raises(ImportError):
        keras_tuner.oracles.BayesianOptimizationOracle("val_loss")
    supply_scikit_learn()
    assert keras_tuner.oracles.BayesianOptimizationOracle("val_loss").gpr.fit([[0], [1]], [0, 1])
