"""Searches in unusual states, written straight into the database."""

import math

import pytest
from playwright.sync_api import expect

from cnntune.models.tables import WorkerRow
from cnntune.spec.states import SearchState, TrialState
from tests.dashboard.steps import card, follow, listed_trials, plot, press, traces
from tests.seeding import LONG_AGO, SPEC, evaluation, trial

pytestmark = pytest.mark.slow


@pytest.fixture
def visit(page, scripted_server):
    return lambda link: page.goto(f"{scripted_server.url}/#/{link}")


def sweep():
    """The best rate is 0.018, and all above 3 diverge."""
    rates = [10 ** (-3 + 9 * index / 29) for index in range(30)]
    scores = [0.99164 - abs(math.log10(rate / rates[4])) / 10 if rate < 3 else None for rate in rates]
    return [trial(number, *each) for number, each in enumerate(zip(scores, rates, strict=True), 1)]


def test_broken_trials_are_drawn_and_their_range_is_named(page, visit, seeder):
    visit(f"searches/{seeder.search(sweep())}/parameters")
    expect(card(page, "Ranges").locator(".notice")).to_have_text(
        ["All 18 trials with rate of 5.3 or more diverged. Stay below that."]
    )
    assert traces(page, "Score against rate")[-1]["customdata"] == list(range(13, 31))
    assert traces(page, "Parallel coordinates")[0]["x"].count(None) == 18


def test_filters_find_what_is_shown_and_what_is_old(page, visit, seeder):
    trials = sweep()
    trials[1] |= {"parameter_count": 63_210, "state": TrialState.STOPPED, "stopped_by": "user"}
    trials[2] |= {"state": TrialState.STOPPED, "stopped_by": "policy"}
    seeder.search(trials, name="100% oldest", created_at=1.0)
    for _ in range(51):
        seeder.search()
    visit("searches")
    page.get_by_label("Filter the searches").fill("OLDEST 100%")
    expect(page.locator("tbody tr")).to_have_count(1)
    follow(page, "100% oldest")
    for text, number in (("0.9916", 5), ("score=0.9916", 5), ("63.2K", 2), ("63210", 2), ("user", 2), ("dropped", 3)):
        page.get_by_label("Filter the trials").fill(text)
        expect(listed_trials(page)).to_have_text([str(number)])
    expect(page.locator(".leaderboard .badge")).to_have_text("dropped by the policy")
    page.get_by_label("Filter the trials").fill("")
    press(page, "Next page")
    page.reload()
    expect(listed_trials(page)).to_have_count(5)


@pytest.mark.parametrize("clocked", [True, False], ids=["today", "0.1.0"])
def test_downtime_is_not_drawn_as_training_nor_is_the_time_since_a_report(page, seeder, client, tmp_path, clocked):
    crashed, running = trial(1, 0.5), trial(2, 0.6, state=TrialState.RUNNING)
    crashed["attempts"][0]["finished_at"] += 3600
    running["attempts"] = [{"worker": "w", "started_at": LONG_AGO + 3700, "clock_start": 2}]
    for attempt in () if clocked else (*crashed["attempts"], *running["attempts"]):
        attempt |= {"clock_start": None, "clock_end": None}
    search = client.search(seeder.search([crashed, running], state=SearchState.PAUSED, stop_reason=None))
    page.goto(search.download_report(tmp_path / "report.html").as_uri())
    records, *dots = traces(page, "Best score against time")
    used = search.status().seconds
    assert records["x"][-1] == used == max(time for each in dots for time in each["x"])
    follow(page, "Speed")
    assert sum(minutes for bars in traces(page, "Timeline") for minutes in bars["x"]) * 60 == pytest.approx(used)


def test_the_searchs_own_direction_ranks_its_trials(page, visit, seeder, client):
    spec = client.check(SPEC).spec
    spec["search"] |= {"objective": "val_accuracy_gap", "direction": "min"}
    profile = {"engine": "keras", "engine_reason": "It has a <b>layer</b>.", "input_scaling": "As they are."}
    trials = [trial(1, 0.3), trial(2, 0.1, profile={**profile, "warnings": ["Mind the gap."]}), trial(3, 0.2)]
    visit(f"searches/{seeder.search(trials, objective='val_accuracy_gap', spec=spec)}")
    expect(listed_trials(page)).to_have_text(["2", "3", "1"])
    assert traces(page, "Best score against time")[0]["y"] == [0.3, 0.1, 0.1]
    follow(page, "2")
    expect(page.locator(".notice.plain")).to_have_text("Engine: keras · It has a <b>layer</b>.Input: As they are.")
    expect(page.locator("div.notice.warning")).to_have_text("Mind the gap.")


def test_an_emptied_limit_is_lifted(page, visit, seeder):
    paused = {"state": SearchState.PAUSED, "stop_reason": None}
    visit(f"searches/{seeder.search([trial(1, 0.5)], max_trials=5, max_minutes=9, **paused)}")
    expect(page.locator(".stats")).to_contain_text("of 9 min")
    press(page, "Extend")
    page.get_by_label("Minutes in all").fill("")
    press(page, "Extend the search")
    expect(page.locator(".stat strong").nth(2)).to_have_text("1 of 10")
    expect(page.locator(".stat strong").nth(3)).to_have_text("2.0 s")


def test_the_winner_of_a_thousand_classes_or_of_tags(page, visit, seeder):
    classes = [f"kind {index}" for index in range(1000)]
    visit(f"searches/{seeder.search([trial(1, 0.9)], evaluation(classes), classes=classes)}/winner")
    expect(plot(page, "Confusion matrix").locator(".ytick").first).to_have_text("kind 7")
    assert traces(page, "Confusion matrix")[0]["text"][0][:2] == ["3", "5"]
    expect(card(page, "Commonest confusions").locator("td")).to_have_text(["kind 7", "kind 3", "5 of 8"])
    expect(card(page, "Worst mistakes")).to_contain_text("=7/a.png")
    page.get_by_label("Find a class").fill("999")
    expect(card(page, "Classes").locator("td").first).to_have_text("kind 999")

    tags = evaluation(classes[:8]) | {"confusion_cells": []}
    for index, report in enumerate(tags["classes"]):
        report["average_precision"] = 0.9 - index / 10
    visit(f"searches/{seeder.search([trial(1, 0.9)], tags, classes=classes[:8])}/winner")
    expect(card(page, "Tags").locator("tbody tr").first.locator("td").nth(1)).to_have_text("0.200")
    expect(card(page, "Confusion matrix")).to_have_count(0)


def test_spreads_ties_and_what_was_delivered_are_shown(page, visit, seeder):
    classes = [f"kind {index}" for index in range(8)]
    curve = {"name": "kind 7", "roc": [[0, 0], [0.1, 0.8], [1, 1]], "precision_recall": [[0.8, 0.9], [1, 0.2]]}
    test = evaluation(classes) | {"curves": [curve], "warnings": ["It rests on <few> samples."]}
    delivery = {"members": [{"trial": 1, "epoch": 1}], "parameter_count": 650, "summary": ["Trained again."]}
    trials = [trial(number, score, spread=0.021) for number, score in enumerate((0.9, 0.88, 0.5), 1)]
    search_id = seeder.search(trials, test, classes=classes, samples=100, delivery=delivery)
    visit(f"searches/{search_id}")
    rows = card(page, "Leaderboard").locator("tbody tr")
    expect(rows.nth(1)).to_contain_text("≈")
    expect(rows.nth(1)).to_contain_text("± 0.021")
    expect(rows.nth(2)).not_to_contain_text("≈")
    visit(f"searches/{search_id}/winner")
    for text in ("Trained again.", "It rests on <few> samples."):
        expect(page.get_by_text(text)).to_be_visible()
    expect(plot(page, "ROC curve").locator(".scatterlayer .trace").first).to_be_attached()
    assert [0, 0.8, 1] in [each["y"] for each in traces(page, "ROC curve")]


def test_a_silent_worker_is_not_called_busy_and_a_phone_has_no_toolbar(page, visit, seeder):
    times = {"started_at": LONG_AGO, "seen_at": LONG_AGO, "lease_until": 1e10}
    with seeder.database.write() as session:
        session.add(WorkerRow(id="vanished", pool="seeded", gpu=False, device="cpu", code=[], **times))
    try:
        visit("workers")
        expect(page.locator("tr", has_text="vanished").locator(".badge")).to_have_text("not answering")
    finally:
        with seeder.database.write() as session:
            session.delete(session.get(WorkerRow, "vanished"))
    visit(f"searches/{seeder.search([trial(1, 0.5)])}")
    expect(plot(page, "Best score against time").locator(".modebar")).to_have_count(1)
    page.set_viewport_size({"width": 390, "height": 800})
    expect(plot(page, "Best score against time").locator(".modebar")).to_have_count(0)


def test_an_unfinished_trial_shows_the_time_that_it_took(page, visit, seeder):
    cut = trial(1, state=TrialState.STOPPED, stopped_by="budget", seconds=0.0)
    cut["attempts"][0]["clock_end"] = 25
    visit(f"searches/{seeder.search([cut], seconds=25.0)}")
    expect(page.locator(".leaderboard tbody")).to_contain_text("25 s")


def test_extending_to_the_same_number_of_trials_gives_a_reason(page, visit, seeder):
    visit(f"searches/{seeder.search([trial(1, 0.5)], max_trials=1)}")
    press(page, "Extend")
    page.get_by_label("Trials in all").fill("1")
    press(page, "Extend the search")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has had its 1 trial.")


def test_a_search_with_no_limit_has_no_share_done_and_equal_sizes_no_range(page, visit, seeder):
    visit(f"searches/{seeder.search([trial(1, 0.5)], state=SearchState.RUNNING, stop_reason=None)}")
    expect(page.locator("main")).to_contain_text("no limit")
    assert "%" not in page.title()
    follow(page, "Clone")
    expect(card(page, "Check")).to_contain_text("Models have 650 weights")


def test_the_error_of_an_outage_goes_when_the_server_is_back(page, visit, seeder):
    visit(f"searches/{seeder.search([trial(1, 0.5)])}")
    expect(listed_trials(page)).to_have_count(1)
    page.route("**/v1/**", lambda route: route.abort())
    press(page, "↓ CSV")
    expect(page.locator(".notice.outage")).to_be_visible()
    expect(page.locator(".banner")).to_contain_text("The server is away")
    page.unroute("**/v1/**")
    expect(page.locator(".notice.outage")).to_have_count(0)
