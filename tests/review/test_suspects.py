"""Doubtful labels, the learning curve, and what a search takes over from an earlier one."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.handover import Handover
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.tasks import TASKS
from cnntune.worker.contract import Assignment, Trained
from cnntune.worker.training.backbones.features import FrozenFeatures
from cnntune.worker.training.backbones.solving import solve
from tests.review.test_labels import hand_over
from tests.training.trials import SMALL_CNN, pack, train

SOLVED = {"backbone": {"name": "mobilenet_v3_small", "resolution": 64}}
TUNED = {"backbone": SOLVED["backbone"] | {"fine_tune": 2, "batch_norm": "live"}}
SAMPLES, SPOILED = 600, np.arange(0, 600, 20)


def digits():
    found = load_digits()
    return (found.images * 15).astype(np.uint8), found.target


def assigned(data, model, name, training=None, **search):
    spec = parse_spec(
        {"dataset": "d", "model": model, "training": {"mixed_precision": False, **(training or {})}, "search": search}
    )
    return Assignment(SearchPlan(spec, PackedSet.open(data).info), data, name, {}, 1)


def test_a_left_out_score_is_that_of_a_head_which_never_saw_the_sample():
    random = np.random.default_rng(0)
    x = random.normal(size=(1100, 12)).astype(np.float32)
    y = x[:, :2] + random.normal(size=(1100, 2)).astype(np.float32)
    left_out = solve(TASKS["regression"], x.__getitem__, np.arange(1100), y, np.ones(2), 0.1, left_out=1100).left_out
    without_last = Ridge(110).fit(x[:-1], y[:-1]).predict(x[-1:])
    np.testing.assert_allclose(left_out[-1:], without_last, atol=3e-3)


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
@pytest.mark.parametrize("model", [SOLVED, {"layers": SMALL_CNN}], ids=["solved", "from scratch"])
def test_spoiled_labels_come_first_on_every_side(task, model, trainer, tmp_path):
    x, true = (each[:SAMPLES] for each in digits())
    given = true.copy()
    given[SPOILED] = (true[SPOILED] + 5) % 10
    as_tags = np.column_stack([given % 2, given > 4, given % 3 == 0]).astype(np.uint8)
    ink = x.mean(axis=(1, 2)) + 0.5 + 60 * np.isin(np.arange(SAMPLES), SPOILED)
    data = pack(tmp_path, x, {"classification": given, "multilabel": as_tags, "regression": ink}[task])
    training = {"epochs": 15, "optimizer": {"learning_rate": 0.01}} if "layers" in model else {}
    assignment = assigned(data, model, tmp_path.name, training)
    winner = Trained(assignment, train(trainer, assignment).weights)
    review = trainer.review(winner, assignment if model is SOLVED else None, tmp_path / "unused.keras")
    first = review.suspects[: len(SPOILED)]
    assert np.isin([each.sample for each in first], SPOILED).mean() >= 0.7
    assert {each.side for each in first} == {"train", "val", "test"}
    if task == "classification":
        assert np.mean([each.suggested == str(true[each.sample]) for each in first]) >= 0.7
    if model is SOLVED and task != "regression":
        assert review.learning_curve.is_rising
        assert review.learning_curve.samples[-1] == len(PackedSet.open(data).split(0.2, 0.1, 0).train)


def test_more_data_computes_only_the_new_samples_features(trainer, tmp_path, monkeypatch):
    (x, y), computed, original = digits(), [], FrozenFeatures._computation
    monkeypatch.setattr(
        FrozenFeatures, "_computation", lambda self: lambda rows: (computed.extend(rows), original(self)(rows))[1]
    )
    folders = [tmp_path / name for name in ("first", "second", "apart")]
    for folder in folders:
        folder.mkdir()
    train(trainer, assigned(pack(folders[0], x[900:1100], y[900:1100]), SOLVED, "first"))
    computed.clear()
    second = assigned(pack(folders[1], x[1119:899:-1], y[1119:899:-1]), SOLVED, "second")
    [with_old] = train(trainer, second).curve
    # The 20 new samples, and the 20 that were in the first test split.
    assert 0 < len(computed) <= 40
    monkeypatch.setattr(trainer, "_workspace", replace(trainer._workspace, cache=folders[2]))
    assert train(trainer, second).curve == [pytest.approx(with_old, rel=1e-3)]


@pytest.mark.parametrize("model", [TUNED, {"layers": SMALL_CNN}], ids=["tuned blocks", "from scratch"])
def test_the_first_trial_starts_from_the_earlier_winner(model, trainer, tmp_path):
    x, y = digits()
    data = pack(tmp_path, x[:500], y[:500])
    parent = train(trainer, assigned(data, model, "parent", {"epochs": 8, "optimizer": {"learning_rate": 0.004}}))
    earlier = Handover.read(hand_over(PackedSet.open(data), handover := tmp_path / "handover.npz"))
    replace(earlier, weights=parent.weights).write(handover)
    np.savez(tmp_path / "more.npz", x=x[:550], y=y[:550])
    import_dataset(tmp_path / "more.npz", ImportOptions(sides_from=str(handover)), tmp_path / "more")
    gentle = {"epochs": 1, "optimizer": {"learning_rate": 1e-6}}
    child = assigned(tmp_path / "more", model, "child", gentle, continue_from="sha256:0", start_with=[{}])
    [taken_over] = train(trainer, replace(child, handover=handover)).curve
    [afresh] = train(trainer, assigned(tmp_path / "more", model, "afresh", gentle)).curve
    assert taken_over["val_loss"] < 0.8 * afresh["val_loss"]
