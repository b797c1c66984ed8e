"""How folds are drawn, and how a trial's fits train as one."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.folds import draw_folds
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.jobs import fits
from tests.training.trials import Recorder, assign, train


def scans(folder, own=False, **options):
    """20 patients with 6 scans each. Every fourth patient is ill, and the table's folds keep patients whole."""
    random = np.random.default_rng(0)
    lines = ["path,label,patient,fold"] if own else ["path,label,patient"]
    (folder / "scans").mkdir()
    for n in range(120):
        Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8)).save(folder / "scans" / f"{n}.png")
        fold = f",{n // 6 % 3}" if own else ""
        lines.append(f"{n}.png,{'ill' if n // 6 % 4 == 0 else 'well'},p{n // 6}{fold}")
    (folder / "scans" / "labels.csv").write_text("\n".join(lines))
    import_dataset(folder / "scans", ImportOptions(**options), folder / "packed")
    data = PackedSet.open(folder / "packed")
    return data, data.split(0.2, 0.1, 0), np.array([int(data.source(i).split(".")[0]) // 6 for i in range(120)])


@pytest.mark.parametrize("options", [{}, {"group_by": "patient"}, {"group_by": "none"}])
def test_folds_share_out_all_but_the_test_split_and_each_class(tmp_path, options):
    is_grouped = options.get("group_by") != "none"
    data, split, patients = scans(tmp_path, **options)
    folds = draw_folds(data.folder, split, 4, 0)
    assert sorted(np.concatenate([*folds, split.test])) == list(range(120))
    ill = [int((data.y[fold] == 0).sum()) for fold in folds]
    assert max(ill) - min(ill) <= (6 if is_grouped else 1)
    assert min(ill) > 0
    assert (sum(len(set(patients[rows])) for rows in (*folds, split.test)) == 20) == is_grouped


def test_the_datas_own_folds_are_kept(tmp_path):
    data, split, patients = scans(tmp_path, own=True)
    folds = draw_folds(data.folder, split, "own", 0)
    assert len(folds) > 1
    assert all(len(set(patients[fold] % 3)) == 1 for fold in folds)


def test_folds_that_cannot_be_drawn_are_refused(tmp_path):
    data, split, _ = scans(tmp_path, group_by="patient")
    with pytest.raises(InputError, match="20 folds need as many separate groups"):
        draw_folds(data.folder, split, 20, 0)
    with pytest.raises(InputError, match="no fold column"):
        draw_folds(data.folder, split, "own", 0)


def folded(assignment, folds=3, repeats=1):
    document = assignment.plan.spec.document()
    document["dataset"]["folds"], document["search"]["repeats"] = folds, repeats
    return replace(assignment, plan=SearchPlan(parse_spec(document), assignment.plan.info))


def train_fits(trainer, assignment, state=None, pause_after=None, resumable=True):
    recorder = Recorder(pause_after)
    recorder.finished = fits.train(trainer, assignment, state, recorder, resumable=resumable)
    return recorder


@pytest.mark.parametrize(("engine", "folds", "repeats"), [("fast", 3, 2), ("keras", 2, 1), ("fast", None, 2)])
def test_a_score_is_the_mean_of_models_that_each_train_as_if_alone(trainer, ten_digits, engine, folds, repeats):
    assignment = folded(assign(ten_digits, epochs=3, engine=engine), folds, repeats)
    alone = [train(trainer, each) for each in fits.assignments(assignment)]
    losses = np.array([[epoch["val_loss"] for epoch in each.curve] for each in alone])
    assert len(set(losses[:, -1])) == (folds or 1) * repeats

    first = train_fits(trainer, assignment, pause_after=1)
    rest = train_fits(trainer, assignment, first.state)
    assert (first.finished, rest.finished) == (False, True)
    assert [epoch["val_loss"] for epoch in first.curve + rest.curve] == pytest.approx(losses.mean(0), rel=1e-5)
    spread = np.std([each.curve[-1]["val_accuracy"] for each in alone], ddof=1)
    assert rest.curve[-1]["val_accuracy_spread"] == pytest.approx(spread)
    for kept, own in zip(fits.trained(assignment, rest.weights), alone[: folds or 1], strict=True):
        for name, array in own.weights.items():
            np.testing.assert_allclose(kept.weights[name], array, atol=1e-5)


def test_folds_stop_early_together(trainer, ten_digits):
    stopping = {"early_stopping": {"patience": 2, "min_delta": 0.9}}
    result = train_fits(trainer, folded(assign(ten_digits, epochs=9, **stopping)))
    assert (len(result.curve), result.finished) == (3, True)


def test_fits_that_cannot_be_resumed_run_whole(trainer, ten_digits):
    assignment = folded(assign(ten_digits, epochs=3), 2)
    assert train_fits(trainer, assignment, resumable=False).curve == train_fits(trainer, assignment).curve


def test_no_fit_and_no_refit_trains_on_the_test_split(trainer, ten_digits):
    assignment = folded(assign(ten_digits))
    splits = [trainer._feed(each).split for each in (*fits.assignments(assignment), replace(assignment, refit=True))]
    for split in splits:
        assert list(split.test) == list(splits[0].test)
        assert not set(split.test) & {*split.train, *split.validation}
    assert all(not set(split.train) & set(split.validation) for split in splits[:-1])
    assert len(splits[-1].train) + len(splits[-1].test) == 400
