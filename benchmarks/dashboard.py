"""How quickly the dashboard opens and answers, on a search of many trials.

    python -m benchmarks.dashboard [--trials 5000] [--repeats 5]

The trials are made up and written straight to the database. The server and the browser are real.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path
from random import Random

from playwright.sync_api import sync_playwright
from sqlalchemy import insert

from cnntune import Client
from cnntune.models.database import Database
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.settings import Settings
from cnntune.spec.language.space import Space
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.wire.payloads import Best
from cnntune.spec.wire.reports import Profile
from tests.dashboard.chromium import launch
from tests.servers import Server, environment

EPOCHS = 30
WORKERS = 8
BLOCK = [
    {"type": "Conv2D", "filters": {"values": [16, 32, 64]}, "kernel_size": {"values": [3, 5]}, "padding": "same"},
    {"type": "Dropout", "rate": {"min": 0, "max": 0.5}},
]
OPTIMIZER = {"type": "Adam", "learning_rate": {"min": 1e-4, "max": 0.1, "log": True}}
SPEC = {
    "dataset": "builtin:digits",
    "model": {"layers": [{"repeat": {"min": 1, "max": 3}, "layers": BLOCK}]},
    "training": {"epochs": EPOCHS, "optimizer": OPTIMIZER},
}
DRAWN = "count => document.querySelectorAll('.plot:has(.xtick)').length >= count"
PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
GO = "link => new Promise(done => { addEventListener('hashchange', () => done()); location.hash = link; })"


def made_up_trial(search_id, number, space, random):
    params = space.sample(random)
    level, epochs = random.uniform(0.5, 0.98), random.choice([3, 10, EPOCHS])
    curve = [level * (1 - 0.7**epoch) + random.gauss(0, 0.005) for epoch in range(1, epochs + 1)]
    started = 1.7e9 + number // WORKERS * EPOCHS
    parts = ("input_wait", "compute", "callbacks", "tracing", "validation", "checkpoints")
    profile = Profile(seconds={part: random.random() for part in parts}, inference_ms=random.random())
    return {
        "search_id": search_id,
        "number": number,
        "params": params,
        "point_hash": str(number),
        "parameter_count": int(10 ** random.uniform(3, 6)),
        "flops": int(10 ** random.uniform(5, 8)),
        "max_epochs": EPOCHS,
        "until_epoch": epochs,
        "note": {},
        "state": TrialState.COMPLETED if epochs == EPOCHS else TrialState.STOPPED,
        "revision": number,
        "attempts": [{"worker": f"worker-{number % WORKERS}", "started_at": started, "finished_at": started + epochs}],
        "curve": curve,
        "seconds": float(epochs),
        "score": max(curve),
        "best_epoch": curve.index(max(curve)) + 1,
        "profile": profile.model_dump(mode="json"),
    }


def fill_search(home, search_id, count):
    database, random = Database(Settings.load(home=home).database), Random(0)
    with database.write() as session:
        search = session.get_one(SearchRow, search_id)
        space = Space.model_validate(search.space)
        trials = [made_up_trial(search_id, number, space, random) for number in range(1, count + 1)]
        session.execute(insert(TrialRow), trials)
        best = max(trials, key=lambda trial: trial["score"])
        search.best = Best.model_validate({**best, "epoch": 1})
        search.state, search.stop_reason = SearchState.COMPLETED, StopReason.MAX_TRIALS
        search.trial_states = dict(Counter(trial["state"].value for trial in trials))
        search.revision = search.max_trials = count
    database.close()


def visit(browser, address, seconds):
    context = browser.new_context(viewport={"width": 1360, "height": 900})
    page = context.new_page()

    @contextmanager
    def timed(step, charts=0):
        started = time.perf_counter()
        yield
        page.wait_for_function(DRAWN, arg=charts)
        page.evaluate(PAINTED)
        seconds[step].append(time.perf_counter() - started)

    for step in ("Open, with an empty cache", "Open again"):
        page.goto("about:blank")
        with timed(f"{step}: leaderboard and both charts", charts=2):
            page.goto(address, wait_until="commit")
            page.wait_for_function("() => document.querySelector('.leaderboard td')")
    with timed("Sort the leaderboard"):
        page.evaluate("document.querySelector('.leaderboard th:last-child button').click()")
    with timed("Filter the leaderboard"):
        page.locator(".leaderboard input[type=search]").fill("completed score>0.9")
    for tab in ("Parameters", "Score and cost", "Speed"):
        link = page.get_by_role("link", name=tab, exact=True).get_attribute("href")
        with timed(f"Go to {tab}", charts=1):
            page.evaluate(GO, link)
    context.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    seconds = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as home,
        Server(home, "--workers", "0", env=environment()) as server,
        Client(server.url, progress=False) as client,
        sync_playwright() as playwright,
    ):
        search = client.submit(SPEC)
        fill_search(Path(home), search.id, arguments.trials)
        browser = launch(playwright)
        for _ in range(arguments.repeats):
            started = time.perf_counter()
            search.download_report(Path(home, "report.html"))
            seconds["Download report.html"].append(time.perf_counter() - started)
            visit(browser, server.link(f"searches/{search.id}"), seconds)
    print(f"| {arguments.trials:,} trials | Median, s | Slowest, s |\n|---|--:|--:|")
    for step, times in seconds.items():
        print(f"| {step} | {statistics.median(times):.2f} | {max(times):.2f} |")


if __name__ == "__main__":
    main()
