"""Whichever engine a random Keras model is given to, it trains as `fit` trains it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from cnntune.worker.training.sources.weights import weights_of
from tests.training.test_against_fit import assert_same
from tests.training.trials import assign, build, train

# Smooth throughout, so that no rounding can send a gradient another way.
RANDOM_MODELS = """
from random import Random

def conv(draw):
    options = draw.choice([{}, {"kernel_regularizer": "l2"}, {"use_bias": False}, {"trainable": False}])
    return Conv2D(3, draw.choice([1, 3]), padding="same", activation=draw.choice([None, "tanh", "gelu"]), **options)

def functional(draw, blocks):
    inner = Input((None, None, 3))
    return keras.Model(inner, draw.choice(blocks[:5])(draw, conv(draw)(inner), blocks))

class Gate(keras.Layer):
    def call(self, x, training=False):
        return x * (0.5 if training else 0.8)

def shared(draw, x, _):
    layer = draw.choice([conv(draw), BatchNormalization(momentum=0.5)])
    return layer(ops.tanh(layer(x)))

UNDERSTOOD = [
    lambda draw, x, _: conv(draw)(x),
    lambda draw, x, _: BatchNormalization(momentum=0.5, trainable=draw.random() < 0.7)(x),
    lambda draw, x, _: Add()([x, DepthwiseConv2D(3, padding="same", activity_regularizer="l2")(x)]),
    lambda draw, x, _: x * ops.sigmoid(ops.mean(x, axis=(1, 2), keepdims=True)) + 0.1,
    lambda draw, x, _: conv(draw)(Concatenate()([x, ops.flip(x, axis=2)])),
    lambda draw, x, _: Sequential([conv(draw), LayerNormalization(), Activation("silu")])(x),
    lambda draw, x, blocks: functional(draw, blocks)(x),
]
FOREIGN = [
    shared,
    lambda draw, x, _: Sequential([conv(draw), BatchNormalization(momentum=0.5)])(x, training=False),
    lambda draw, x, _: BatchNormalization(momentum=0.5)(x, training=True),
    lambda draw, x, _: Gate()(x),
    lambda draw, x, _: Sequential([Lambda(lambda t: t * t)])(x),
]

def build(hp, seed):
    draw = Random(seed)
    blocks = draw.sample(UNDERSTOOD, 3) + ([FOREIGN[seed // 2 % len(FOREIGN)]] if seed % 2 else [])
    draw.shuffle(blocks)
    inputs = Input((8, 8, 1))
    x = Conv2D(3, 3, strides=2)(inputs / 255)
    for block in blocks:
        x = block(draw, x, UNDERSTOOD)
    logits, sparse = draw.random() < 0.5, draw.random() < 0.5
    model = keras.Model(inputs, Dense(10, None if logits else "softmax")(Flatten()(x)))
    loss = keras.losses.SparseCategoricalCrossentropy if sparse else keras.losses.CategoricalCrossentropy
    SGD, Adam = keras.optimizers.SGD, keras.optimizers.Adam
    optimizer = draw.choice([SGD(0.05, 0.9), SGD(0.1, clipnorm=0.1), Adam(epsilon=1e-3)])
    model.compile(optimizer, loss(from_logits=logits), metrics=["accuracy"])
    return model
"""


@pytest.mark.parametrize("seed", range(10))
def test_curve_and_weights_match(trainer, code, ten_digits, seed):
    code(RANDOM_MODELS)
    assignment = assign(ten_digits, hypermodel="models.py:build", model={"arguments": {"seed": seed}}, batch_size=70)
    result = train(trainer, assignment)
    engine = "keras" if seed % 2 else "fast"

    feed, recipe, model = trainer._feed(assignment), assignment.plan.recipe({}), build(trainer, assignment).model
    batches = [batch for epoch in (0, 1) for batch in feed.training(recipe, 70, assignment.seed, epoch)]
    x, targets = (np.concatenate([batch[part] for batch in batches]) for part in (0, 1))
    x_val, y_val = feed.data.x[feed.split.validation], feed.labels(feed.split.validation)
    is_sparse = isinstance(model.loss, keras.losses.SparseCategoricalCrossentropy)
    y, y_val = (targets.argmax(1), y_val) if is_sparse else (targets, np.eye(10)[y_val])
    history = model.fit(
        tf.data.Dataset.from_tensor_slices((x, y)).batch(70).repeat(),
        epochs=2,
        steps_per_epoch=len(batches) // 2,
        validation_data=(x_val, y_val),
        validation_batch_size=len(x_val),
        shuffle=False,
        verbose=0,
    )
    assert_same(result, engine, history.history, weights_of(model))
