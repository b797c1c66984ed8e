"""The input, augmentation, schedules, metrics and advice, each on its own."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from cnntune.spec.network.advice import advise
from cnntune.spec.sections.recipe import Augmentation, Recipe, Schedule
from cnntune.spec.wire.reports import Profile
from cnntune.worker.training.data import feed
from cnntune.worker.training.data.augmentation import Augmenter, strengths
from cnntune.worker.training.data.partition import Partition
from cnntune.worker.training.engines.fast.dropout import Noise
from cnntune.worker.training.engines.schedule import plateau_scale, rate_factors
from tests.training.trials import assign

IMAGES = np.random.default_rng(0).integers(50, 150, size=(64, 11, 11, 3), dtype=np.uint8)
SEED = tf.constant([1, 2], tf.int64)


def augment(x=IMAGES, **changes):
    augmenter = Augmenter(strengths(Augmentation(**changes)), SEED, is_image=x.ndim == 4)
    return [np.asarray(part) for part in augmenter(tf.constant(x), tf.eye(len(x)), tf.ones([len(x), 1]))]


def test_an_epoch_holds_each_sample_once_in_a_new_order(trainer, signals, monkeypatch):
    monkeypatch.setattr(feed, "_BLOCK_VALUES", 3000)
    source = feed.Feed(Partition.of(assign(signals)), trainer.hardware)
    first, second, rest = (list(source.training(Recipe(), 17, 0, *start)) for start in ((0, 0), (1, 0), (1, 3)))
    orders = [np.concatenate([x[:, 0, 0] for x, _, _ in epoch]).tolist() for epoch in (first, second, rest)]
    assert sorted(orders[0]) == sorted(orders[1]) == sorted(source.data.x[source.split.train, 0, 0].tolist())
    assert orders[0] != orders[1]
    assert orders[2] == orders[1][3 * 17 :]
    assert [np.sum(shares) for _, _, shares in first] == pytest.approx([1] * 9)


def test_labels_are_smoothed_and_classes_balanced(trainer, ten_digits):
    source = trainer._feed(assign(ten_digits))
    ((_, targets, shares),) = source.training(Recipe(label_smoothing=0.1, class_weights="balanced"), 1000, 0, 0)
    assert np.unique(targets) == pytest.approx([0.01, 0.91])
    assert np.bincount(np.argmax(targets, 1), shares[:, 0]) == pytest.approx([0.1] * 10)


def test_about_half_the_images_are_flipped():
    x = augment(flip="horizontal")[0]
    flipped, kept = ((x == other).all((1, 2, 3)) for other in (IMAGES[:, :, ::-1], IMAGES))
    assert (flipped ^ kept).all()
    assert 16 < flipped.sum() < 48


def moved_dots(*columns, **changes):
    """Where dots in the middle row of an image end up, from its centre. Each is in a channel of its own."""
    dots = np.zeros((64, 41, 41, len(columns)), np.float32)
    for channel, column in enumerate(columns):
        dots[:, 20, 20 + column, channel] = 1
    moved, places = augment(dots, **changes)[0], np.arange(41) - 20
    return (np.einsum("nyxc,y->cn", moved, places) * 1j + np.einsum("nyxc,x->cn", moved, places)) / moved.sum((1, 2)).T


def test_a_shift_moves_as_far_as_asked():
    (places,) = moved_dots(0, shift=0.1)
    assert set(places.real) == set(places.imag) == set(range(-4, 5))


def test_a_rotation_turns_about_the_centre_as_far_as_asked():
    (places,) = moved_dots(10, rotation=30)
    assert np.abs(places) == pytest.approx(10, abs=0.1)
    assert -30.5 < np.angle(places, deg=True).min() < -25 < 25 < np.angle(places, deg=True).max() < 30.5


def test_a_crop_enlarges_as_far_as_asked_and_stays_inside():
    left, right = moved_dots(-4, 4, crop=0.3)
    zoom, middle = (right - left).real / 8, (left + right) / 2
    assert 0.99 < zoom.min() < 1.05 < 1.35 < zoom.max() < 1 / 0.7 + 0.01
    assert (np.maximum(np.abs(middle.real), np.abs(middle.imag)) < 20 * (zoom - 1) + 0.3).all()
    assert np.abs(middle).max() > 3


def test_colour_changes_keep_what_they_should():
    grey = np.array([0.299, 0.587, 0.114])
    factors = augment(brightness=0.3)[0] / IMAGES
    assert 0.7 <= factors.min() < 0.8 < 1.2 < factors.max() <= 1.3
    contrasted, saturated = augment(contrast=0.5)[0], augment(saturation=0.3)[0]
    np.testing.assert_allclose(contrasted.mean((1, 2, 3)), IMAGES.mean((1, 2, 3)), rtol=1e-4)
    np.testing.assert_allclose(saturated @ grey, IMAGES @ grey, rtol=1e-4)
    assert min(np.abs(contrasted - IMAGES).max(), np.abs(saturated - IMAGES).max()) > 10


@pytest.mark.parametrize(("name", "across"), [("time_mask", 2), ("frequency_mask", 1)])
def test_a_mask_hides_whole_bands(name, across):
    x = np.random.default_rng(0).normal(size=(64, 20, 20)).astype(np.float32)
    changed = augment(x, **{name: 0.3})[0] != x
    assert (changed.all(across) == changed.any(across)).all()
    assert changed.all(across).sum(1).max() == 6


def test_mixup_blends_labels_as_it_blends_samples():
    x, targets, _ = augment(mixup=1.0)
    np.testing.assert_allclose(x, np.tensordot(targets, IMAGES, 1), rtol=1e-4)
    assert 0.65 < targets.diagonal().mean() < 0.85


@pytest.mark.parametrize("xla", [False, True])
def test_dropout_drops_its_rate_and_keeps_the_mean(xla):
    layers = [object(), object()]
    noise = Noise(SEED, layers, tf.unstack([0.3, 0.3]), xla=xla)
    first, second = (noise.drop(layer, tf.ones([1000, 7, 9])).numpy() for layer in layers)
    assert ((first == 0).mean(), first.mean(), (first * second).mean()) == pytest.approx((0.3, 1, 1), abs=0.02)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ({"warmup_epochs": 2}, [0.25, 0.5, 0.75, 1, 1, 1]),
        ({"type": "linear", "warmup_epochs": 1, "final_fraction": 0.2}, [0.5, 1, 1, 0.8, 0.6, 0.4]),
        ({"type": "step", "decay_rate": 0.5}, [1, 1, 0.5, 0.5, 0.25, 0.25]),
        ({"type": "exponential", "decay_rate": 0.25}, [1, 0.5, 0.25, 0.125, 0.0625, 0.03125]),
    ],
)
def test_schedules(schedule, factors):
    assert rate_factors(Schedule(**schedule), np.arange(6), 2, 3) == pytest.approx(factors)


def test_a_plateau_lowers_the_rate_as_keras_does():
    gains, model = [0.1, 0.3, 0.3, 0.2, 0.305, 0.4, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1], keras.Sequential()
    model.compile(keras.optimizers.SGD(1.0))
    theirs = keras.callbacks.ReduceLROnPlateau("gain", 0.5, 2, mode="max", min_delta=0.01, min_lr=0.1)
    theirs.set_model(model)
    ours = Schedule(type="reduce_on_plateau", min_delta=0.01, final_fraction=0.1)
    for epoch, gain in enumerate(gains):
        theirs.on_epoch_end(epoch, {"gain": gain})
        assert plateau_scale(ours, gains[: epoch + 1]) == pytest.approx(float(model.optimizer.learning_rate))
    assert plateau_scale(ours, gains) == 0.1


def test_advice_names_the_cause_and_its_figure(ten_digits):
    def advice(layers, **profile):
        return " ".join(advise(Profile(**profile), assign(ten_digits, layers).plan.blueprint({}), samples=50_000))

    sound = [{"type": "Conv2D", "filters": 8, "kernel_size": 3}]
    wide = [{"type": "Conv2D", "filters": 64, "kernel_size": 1}, {"type": "Flatten"}, {"type": "Dense", "units": 512}]
    assert advice(sound, batch_size=32, samples_per_second=9000, seconds={"compute": 9, "input_wait": 1}) == ""
    assert "holds 99.7% of the" in advice(wide)
    assert "32x32 kernel" in advice([{"type": "Conv2D", "filters": 8, "kernel_size": 32, "padding": "same"}])
    assert "Input is the limit: 60%" in advice(sound, seconds={"compute": 4, "input_wait": 6})
    assert "a step of 2 takes 0.50 ms" in advice(sound, batch_size=2, samples_per_second=4000)
