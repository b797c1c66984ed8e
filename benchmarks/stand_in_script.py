"""An ordinary KerasTuner script, for `stand_in.py`: 5 random trials of 3 epochs on Fashion-MNIST."""

import keras
import keras_tuner
from keras import layers


def build(hp):
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for number, most_filters in enumerate((128, 64), 1):
        filters = hp.Int(f"filters_{number}", 32, most_filters, step=16)
        model.add(layers.Conv2D(filters, hp.Choice(f"kernel_{number}", [3, 5]), activation="relu"))
    model.add(layers.Flatten())
    model.add(layers.Dense(hp.Int("units", 32, 128, step=16), activation="relu"))
    model.add(layers.Dense(10, activation="softmax"))
    optimizer = keras.optimizers.Adam(hp.Choice("learning_rate", [1e-2, 1e-3]))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


if __name__ == "__main__":
    (images, labels), _ = keras.datasets.fashion_mnist.load_data()
    tuner = keras_tuner.RandomSearch(build, objective="val_accuracy", max_trials=5, seed=0)
    tuner.search(images[..., None] / 255, labels, epochs=3, validation_split=0.1)
