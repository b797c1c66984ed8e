"""Small delivered models, and files for them."""

import numpy as np
from PIL import Image

from cnntune.runtime.model_file import add_card
from cnntune.spec.sections.audio import AudioInfo, Spectrogram
from cnntune.spec.sections.dataset import DatasetInfo, Scaling
from cnntune.spec.wire.model_card import ModelCard

SIDE = 8
PICTURES = DatasetInfo(
    kind="images",
    task="classification",
    samples=20,
    classes={"dark": 10, "light": 10},
    outputs=2,
    shape=(SIDE, SIDE, 1),
    dtype="uint8",
    scaling=Scaling(scale=1 / 255),
)
TAGS = PICTURES.model_copy(update={"task": "multilabel", "classes": {"top": 9, "bottom": 9}})
NUMBERS = PICTURES.model_copy(update={"task": "regression", "classes": {}})
CLIPS = DatasetInfo(
    kind="audio",
    task="classification",
    samples=20,
    classes={"low": 10, "high": 10},
    outputs=2,
    shape=(11, 64, 1),
    audio=AudioInfo(sample_rate=4000, length=528, spectrogram=Spectrogram(frame=128, hop=40, mel_bands=64)),
)


def card(info, **more):
    return ModelCard(search_id="abc", trial=1, data=info, **more)


def deliver(network, info, path, **more):
    """Writes the network with its card, as a search would. `more` goes into the card."""
    from cnntune.worker.training.export.saving import finished, write_model

    write_model(finished(network, info), path)
    add_card(path, card(info, **more))
    return path


def brightness_model(task="classification"):
    """With b the mean pixel from -1 to 1: softmax(-2b, 2b), or else 2b of the top and of the bottom half."""
    import keras

    activation = {"classification": "softmax", "multilabel": "sigmoid", "regression": None}[task]
    head = keras.layers.Dense(2, activation, use_bias=False)
    model = keras.Sequential(
        [keras.Input(PICTURES.shape), keras.layers.Rescaling(1 / 127.5, -1), keras.layers.Flatten(), head]
    )
    pixels = SIDE * SIDE
    halves = np.repeat(np.eye(2), pixels // 2, axis=0) * 4
    whole = np.tile([-2, 2], (pixels, 1))
    kernel = whole if task == "classification" else halves
    head.set_weights([kernel / pixels])
    return model


def small_cnn(info, seed=0):
    """With the kinds of layer that templates and backbones have, and weights that make its answers vary."""
    import keras
    from keras import layers

    def drawn(offset):
        return keras.initializers.HeNormal(seed + offset)

    inputs = keras.Input(info.shape)
    if info.audio is None:
        x = layers.Rescaling(1 / 128, -1)(inputs)
    else:
        x = layers.Normalization(mean=-8, variance=16)(inputs)
    x = layers.Conv2D(32, 3, strides=2, padding="same", kernel_initializer=drawn(1))(layers.RandomFlip()(x))
    x = layers.Conv2D(32, 1, groups=2, kernel_initializer=drawn(7))(x)
    x = layers.Activation("hard_silu")(layers.BatchNormalization()(x))
    y = layers.LayerNormalization()(layers.DepthwiseConv2D(3, padding="same", depthwise_initializer=drawn(2))(x))
    x = layers.GlobalAveragePooling2D()(x + layers.Dense(32, "gelu", kernel_initializer=drawn(3))(y))
    x = layers.Dense(1024, "relu", kernel_initializer=drawn(4))(layers.Dropout(0.5)(x))
    x = layers.Dense(32, "relu", kernel_initializer=drawn(5))(x)
    return keras.Model(inputs, layers.Dense(info.outputs, "softmax", kernel_initializer=drawn(6))(x))


def picture(path, top, bottom=None):
    """Writes a grey picture with one shade in its top half, and by default the same in its bottom half."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if bottom is None:
        bottom = top
    halves = np.array([top, bottom], np.uint8)
    Image.fromarray(np.repeat(halves, SIDE * SIDE // 2).reshape(SIDE, SIDE)).save(path, "PNG")
    return path


def sigmoid(value):
    return 1 / (1 + np.exp(-value))


def low_or_high_model():
    """For `CLIPS`: whether the lower or the upper half of the bands is louder."""
    import keras

    head = keras.layers.Dense(2, "softmax", use_bias=False)
    network = keras.Sequential([keras.Input(CLIPS.shape), keras.layers.Flatten(), head])
    is_high = np.broadcast_to(np.arange(64) >= 32, CLIPS.shape[:2]).ravel()
    head.set_weights([np.stack([~is_high, is_high], axis=1) / 10])
    return network
