"""The input, augmentation, schedules, metrics and advice, each on its own."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

from cnntune.spec.network.advice import advise
from cnntune.spec.sections.recipe import Augmentation, EarlyStopping, Recipe, Schedule
from cnntune.spec.wire.reports import Profile
from cnntune.worker.training import scores
from cnntune.worker.training.data import feed
from cnntune.worker.training.data.augmentation import Augmenter, strengths
from cnntune.worker.training.engines.fast.kernels import Noise
from cnntune.worker.training.engines.schedule import rate_factors, should_stop
from tests.training.trials import assign

IMAGES = np.random.default_rng(0).integers(50, 150, size=(64, 11, 11, 3), dtype=np.uint8)
SEED = tf.constant([1, 2], tf.int64)


def augment(x=IMAGES, **changes):
    augmenter = Augmenter(strengths(Augmentation(**changes)), SEED, is_image=x.ndim == 4)
    return [np.asarray(part) for part in augmenter(tf.constant(x), tf.eye(len(x)), tf.ones([len(x), 1]))]


def test_an_epoch_holds_each_sample_once_in_a_new_order(trainer, signals, monkeypatch):
    monkeypatch.setattr(feed, "_BLOCK_VALUES", 3000)
    opened = trainer._feed(assign(signals))
    source = feed.Feed(opened.data, assign(signals).plan.spec.dataset, opened.device)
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


@pytest.mark.parametrize(
    ("changes", "nearest", "farthest"), [({"shift": 0.2}, 1, 5), ({"rotation": 90}, 3, 3), ({"crop": 0.3}, 2, 6)]
)
def test_a_dot_moves_only_as_far_as_asked(changes, nearest, farthest):
    dots = np.zeros((64, 21, 21, 1), np.float32)
    dots[:, 10, 13] = 1
    moved = augment(dots, **{name: value / (2 if name == "shift" else 1) for name, value in changes.items()})[0]
    rows, columns = np.unravel_index(moved.reshape(64, -1).argmax(1), (21, 21))
    distances = np.hypot(rows - 10, columns - 10)
    assert len(set(zip(rows, columns, strict=True))) > 5
    assert (
        np.abs(distances - (nearest + farthest) / 2) <= (farthest - nearest) / 2 + 3 * ("crop" in changes) + 0.7
    ).all()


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


def test_dropout_drops_its_rate_and_keeps_the_mean():
    layers = [object(), object()]
    noise = Noise(SEED, layers, tf.unstack([0.3, 0.3]))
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


def test_early_stopping_knows_which_way_is_better():
    stopping, falling = EarlyStopping(patience=2), [0.9, 0.8, 0.7]
    assert (should_stop(stopping, "val_accuracy", falling), should_stop(stopping, "val_loss", falling)) == (True, False)


def test_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=300)
    logits = np.round(random.normal(size=(300, 4)) + np.eye(4)[labels], 3)
    probabilities = np.exp(scores.log_probabilities(logits))
    assert [scores.measure(name, logits, labels) for name in ("loss", "macro_f1", "auc")] == pytest.approx(
        [
            metrics.log_loss(labels, probabilities),
            metrics.f1_score(labels, logits.argmax(1), average="macro"),
            metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        ]
    )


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
