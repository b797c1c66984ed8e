"""The objectives for imbalanced data, against scikit-learn's; thresholds; and the selection of an ensemble."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from cnntune.spec.sections.search import WantedRecall
from cnntune.worker.training.choosing import choose
from cnntune.worker.training.tasks import task_for
from cnntune.worker.training.tasks.ranking import choose_threshold, reaches
from tests.spec.plans import info_of, plan_of
from tests.training.trials import assign, train

pytestmark = pytest.mark.slow
RARE_FIRST = info_of(classes=2).model_copy(update={"classes": {"ill": 100, "well": 900}})


def noisy(classes, seed=0, samples=400):
    labels = np.random.default_rng(0).choice(classes, samples, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    return np.random.default_rng(seed + 1).normal(size=(samples, classes)) + 1.2 * np.eye(classes)[labels], labels


@pytest.mark.parametrize("info", [RARE_FIRST, info_of(classes=4)], ids=["the rarer of two", "the mean of four"])
def test_objectives_are_scikit_learns(info):
    task, (scores, labels) = task_for(info), noisy(info.outputs)
    chosen, chances, judged = scores.argmax(1), task.predictions(scores), [0] if info.outputs == 2 else range(4)
    over = {"labels": list(judged), "average": "macro"}
    expected = {
        "recall": metrics.recall_score(labels, chosen, **over),
        "precision": metrics.precision_score(labels, chosen, **over),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, chosen),
        "average_precision": np.mean([metrics.average_precision_score(labels == k, chances[:, k]) for k in judged]),
    }
    assert {name: task.measure(name, scores, labels) for name in expected} == pytest.approx(expected)


def test_a_threshold_gives_the_best_f1_or_balanced_accuracy():
    task, (scores, labels) = task_for(RARE_FIRST), noisy(2)
    chances, is_ill = task.predictions(scores)[:, 0], labels == 0
    precision, recall, _ = metrics.precision_recall_curve(is_ill, chances)
    best = task.choose_thresholds(scores, labels, "f1")
    assert metrics.f1_score(is_ill, chances >= best["ill"]) == pytest.approx(
        np.max(2 * precision * recall / (precision + recall + 1e-12))
    )
    balanced = task.choose_thresholds(scores, labels, "balanced")
    false_rate, true_rate, _ = metrics.roc_curve(is_ill, chances)
    assert metrics.balanced_accuracy_score(is_ill, chances >= balanced["ill"]) == pytest.approx(
        np.max(true_rate + 1 - false_rate) / 2
    )


@pytest.mark.parametrize("positives", [5, 15, 60, 1000])
def test_a_wanted_recall_holds_on_new_data_however_few_the_positives(positives):
    random, has = np.random.default_rng(0), np.arange(positives + 200) < positives
    chosen = [
        choose_threshold(special.expit(random.normal(3 * has - 1.5)), has, WantedRecall(recall=0.9)) for _ in range(300)
    ]
    true_recalls = special.ndtr(1.5 - special.logit(chosen))
    assert (true_recalls >= 0.9).mean() > 0.85
    assert np.median(true_recalls) < (0.92 if positives == 1000 else 0.995)


@pytest.mark.parametrize(("positives", "missed"), [(22, 0), (37, 0), (38, 1), (52, 2)])
def test_a_wanted_recall_misses_as_many_positives_as_wilks_table_allows(positives, missed):
    """For 90% of a population with 90% confidence, the three lowest values need samples of 22, 38 and 52."""
    probabilities = np.linspace(0.1, 0.9, positives + 1)
    has = np.arange(positives + 1) > 0
    threshold = choose_threshold(probabilities, has, WantedRecall(recall=0.9))
    assert np.sum(probabilities[has] < threshold) == missed


def test_a_probability_is_rounded_to_32_bits_before_it_meets_a_threshold():
    # In 32 bits, 0.7 is a little less and 0.3 a little more.
    probabilities = np.array([0.7, 0.3, 0.5])
    assert reaches(probabilities, probabilities).tolist() == [False, True, True]


def test_each_tag_gets_its_own_threshold_and_is_decided_by_it():
    task = task_for(info_of(classes=3).model_copy(update={"task": "multilabel"}))
    scores = special.logit([[0.1, 0.9, 0.6], [0.4, 0.6, 0.4]])
    labels = np.array([[0, 1, 0], [1, 0, 0]])
    thresholds = task.choose_thresholds(scores, labels, "f1")
    # Each lies halfway in log-odds between its two samples. The last tag has no positive, and stays at a half.
    assert thresholds == pytest.approx({"0": 0.2139, "1": 0.7861}, abs=1e-4)
    assert task.with_thresholds(thresholds).likeliest(scores).tolist() == [[0, 1, 1], [1, 0, 0]]


def test_an_ensembles_threshold_is_chosen_on_its_mean():
    plan = plan_of([], RARE_FIRST, search={"threshold": "f1"})
    candidates = {0: np.array([[0.6, 0.4], [0.2, 0.8]]), 1: np.array([[1.0, 0.0], [0.2, 0.8]])}
    selection = choose(candidates, np.array([0, 1]), task_for(RARE_FIRST), plan, lambda members: True)
    # The mean gives the ill sample 0.8 and the other 0.2.
    assert (selection.members, selection.thresholds) == ((0, 1), pytest.approx({"ill": 0.5}))


def test_an_ensemble_takes_those_that_help_and_keeps_to_its_limit():
    plan = plan_of([], info_of(classes=4))
    task, labels = task_for(plan.info), noisy(4)[1]
    candidates = {seed: task.predictions(3 * noisy(4, seed)[0]) for seed in (0, 2, 3, 4)}
    candidates[1] = np.roll(candidates[0], 1, axis=1)
    selection = choose(candidates, labels, task, plan, lambda members: len(members) <= 3)
    assert (selection.members[0], len(selection.members), 1 in selection.members) == (0, 3, False)
    assert selection.score == np.mean(np.sum([candidates[k] for k in selection.members], 0).argmax(1) == labels)
    assert selection.score > np.mean(candidates[0].argmax(1) == labels) + 0.05


@pytest.mark.parametrize("data", ["odd_or_even", "tagged"])
def test_both_engines_train_on_the_focal_loss_and_report_the_plain_one(trainer, request, data):
    data = request.getfixturevalue(data)
    fast, plain = (train(trainer, assign(data, focal_gamma=gamma)).curve[-1] for gamma in (2, 0))
    assert train(trainer, assign(data, focal_gamma=2, engine="keras")).curve[-1] == pytest.approx(fast, rel=2e-3)
    assert fast["loss"] < plain["loss"] / 3
    assert fast["val_loss"] > plain["val_loss"] / 2
