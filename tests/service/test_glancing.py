"""Glances through the whole service."""

import numpy as np
import pytest

from tests.scripted import scripted_spec


@pytest.fixture(scope="module")
def pictures():
    """Large enough to be shrunk. The class is which half is the brighter."""
    labels = np.arange(100) % 2
    x = np.random.default_rng(0).integers(100, size=(100, 96, 96, 1), dtype=np.uint8)
    x[labels == 0, :48] += 100
    x[labels == 1, 48:] += 100
    return x, labels


def timed(script):
    spec = scripted_spec(script, algorithm="auto", max_trials=None, max_minutes=0.05, parallel=1)
    spec["model"]["layers"].insert(0, {"type": "Flatten"})
    return spec


def test_a_glance_never_wins_however_well_it_scores(client, pictures):
    search = client.submit(timed("epoch_seconds=0.05"), dataset=pictures).wait(60)
    glanced = [trial for trial in search.trials() if trial.profile and trial.profile.glance]
    assert {trial.profile.glance.score for trial in glanced} == {1}
    assert search.best.score < 1
    assert all((trial.score is None) == (not trial.epochs) for trial in glanced)


def test_a_glance_that_fails_gives_way_to_a_real_epoch(client, pictures):
    search = client.submit(timed("fault=error fault_glance=1"), dataset=pictures).wait(60)
    assert not any(trial.state.broken for trial in search.trials())
    assert search.trial(1).epochs
    assert "No glance could be taken" in search.trial(1).log


def test_glances_follow_the_budget_as_it_is_extended(client, pictures):
    search = client.submit(timed("epoch_seconds=0.05"), dataset=pictures).wait(60)
    before = search.trials()
    assert any(trial.profile and trial.profile.glance for trial in before)
    search.extend(max_trials=len(before) + 3, lift=["max_minutes"])
    added = search.wait(60).trials()[len(before) :]
    assert [(trial.profile.glance, bool(trial.epochs)) for trial in added] == [(None, True)] * 3


def test_a_crash_in_a_glance_costs_only_that_glance(client, pictures, tmp_path):
    spec = timed(f"epoch_seconds=0.05 fault=crash fault_glance=1 fault_once={tmp_path / 'crashed'}")
    spec["search"]["max_minutes"] = 0.1
    search = client.submit(spec, dataset=pictures).wait(60)
    assert "Attempt 1 ended" in search.trial(1).log
    assert not any(trial.state.broken for trial in search.trials())
    assert search.trial(search.best.number).epochs


def test_a_trial_trains_after_its_glance_as_it_would_without(real_client, pictures):
    layers = [{"type": "AveragePooling2D", "pool_size": 8}, {"type": "Flatten"}, {"type": "Dropout", "rate": 0.2}]
    spec = {"model": {"layers": layers}, "training": {"epochs": 2}}
    after, plain = (
        real_client.submit(spec | {"search": {"seed": 1, **budget}}, dataset=pictures).wait(120).trials()[0]
        for budget in ({"max_minutes": 5}, {"max_trials": 1})
    )
    assert after.profile.glance
    assert not plain.profile.glance
    assert len(after.epochs) == 2
    assert [epoch.metrics for epoch in after.epochs] == [epoch.metrics for epoch in plain.epochs]
