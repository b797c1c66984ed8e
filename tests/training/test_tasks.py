import keras
import numpy as np
import pytest
from sklearn import metrics

from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import InputError
from cnntune.worker.training.tasks import task_for
from tests.training.trials import SMALL_CNN, assign, split_arrays, train


def test_metrics_of_classes_agree_with_scikit_learn(ten_digits):
    task, random = task_for(PackedSet.open(ten_digits).info), np.random.default_rng(0)
    labels = random.integers(10, size=300)
    logits = np.round(random.normal(size=(300, 10)) + np.eye(10)[labels], 3)
    probabilities = task.predictions(logits)
    assert [task.measure(name, logits, labels) for name in ("loss", "macro_f1", "auc")] == pytest.approx(
        [
            metrics.log_loss(labels, probabilities),
            metrics.f1_score(labels, logits.argmax(1), average="macro"),
            metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        ]
    )


def test_metrics_of_tags_agree_with_scikit_learn_despite_ties(tagged):
    task, random = task_for(PackedSet.open(tagged).info), np.random.default_rng(0)
    labels = (random.uniform(size=(300, 3)) < [0.5, 0.2, 0.05]).astype(np.float32)
    logits = np.round(random.normal(size=(300, 3)) + labels - 0.5, 1)
    expected = {
        "loss": metrics.log_loss(labels.ravel(), task.predictions(logits).ravel()),
        "accuracy": 1 - metrics.hamming_loss(labels, logits > 0),
        "average_precision": metrics.average_precision_score(labels, logits),
        "auc": metrics.roc_auc_score(labels, logits),
        "macro_f1": metrics.f1_score(labels, logits > 0, average="macro"),
        "micro_f1": metrics.f1_score(labels, logits > 0, average="micro"),
        "recall": metrics.recall_score(labels, logits > 0, average="macro"),
        "precision": metrics.precision_score(labels, logits > 0, average="macro"),
        "balanced_accuracy": np.mean(list(map(metrics.balanced_accuracy_score, labels.T, logits.T > 0))),
    }
    assert {name: task.measure(name, logits, labels) for name in task.metrics} == pytest.approx(expected)


@pytest.mark.parametrize("source", ["layers", "logits"])
def test_a_model_of_tags_gives_each_its_own_probability_and_report(trainer, tagged, code, tmp_path, source):
    code("""
        def logits(hp, num_classes):
            model = Sequential([Flatten(), Dense(num_classes)])
            model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True), metrics=["accuracy"])
            return model
    """)
    assignment = assign(tagged, hypermodel="models.py:logits" if source == "logits" else None)
    report = trainer.export(assignment, train(trainer, assignment).weights, tmp_path / "best.keras", evaluate=True)
    x, y = split_arrays(tagged, "test")
    probabilities = keras.saving.load_model(tmp_path / "best.keras").predict_on_batch(x)
    assert report.metrics["loss"] == pytest.approx(metrics.log_loss(y.ravel(), probabilities.ravel()), rel=1e-4)
    assert report.score == pytest.approx(metrics.average_precision_score(y, probabilities))
    assert report.interval[0] < report.score < report.interval[1]
    assert [tag.average_precision for tag in report.classes] == pytest.approx(
        metrics.average_precision_score(y, probabilities, average=None)
    )
    assert [tag.recall for tag in report.classes] == pytest.approx(
        metrics.recall_score(y, probabilities > 0.5, average=None)
    )
    assert len(report.mistakes) == ((probabilities > 0.5) != y).any(1).sum() > 0


def test_what_needs_one_class_for_each_sample_is_refused_for_tags(trainer, tagged):
    with pytest.raises(InputError, match="sigmoid, not a softmax"):
        train(trainer, assign(tagged, [*SMALL_CNN, {"type": "Dense", "units": 3, "activation": "softmax"}]))
    with pytest.raises(InputError, match=r"training\.class_weights"):
        train(trainer, assign(tagged, class_weights="balanced"))
