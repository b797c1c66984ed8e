"""Kills and freezes the parts of a fleet while it works, then audits what it recorded.

    python -m benchmarks.chaos [--trials 500] [--workers 8] [--faults 130] [--seed 0]

Needs PostgreSQL's and Redis's programs. Exits with 1 if anything was lost, doubled, left running or overspent.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sqlalchemy import func, select

from cnntune.models.files import KEPT_MODELS
from cnntune.models.locked import LONGEST_COUNTED_SILENCE
from cnntune.models.tables import JobRow, SearchRow
from cnntune.spec.errors import UnavailableError
from tests.fleet.audit import after_epoch, faults
from tests.fleet.nodes import Fleet
from tests.scripted import scripted_spec
from tests.servers import eventually

LEASE_SECONDS = 3
TIMED_SECONDS = 30
SCRIPT = "epoch_seconds=0.3 state_kb=50"
MIX = {
    ("worker", "kill"): 4, ("worker", "freeze"): 4, ("worker", "terminate"): 1,
    ("Redis", "kill"): 1, ("Redis", "freeze"): 1, ("Redis", "flush"): 1,
    ("PostgreSQL", "kill"): 1, ("PostgreSQL", "freeze"): 1, ("API", "kill"): 1, ("API", "freeze"): 1,
}  # fmt: skip


def inflict(fleet, target, action, seconds):
    """Returns when the target is running again."""
    if action == "freeze":
        target.send(signal.SIGSTOP)
        time.sleep(seconds)
        target.send(signal.SIGCONT)
    elif action == "flush":
        fleet.redis.flushall()
    else:
        if target is fleet.postgres:
            target.stop()
        else:
            target.send(signal.SIGTERM if action == "terminate" else signal.SIGKILL)
            target.process.wait()
        time.sleep(seconds / 4)
        target.start()
        if target is fleet.redis_node:
            target.await_port()
        elif target in fleet.apis:
            eventually(lambda: serving(target))


def serving(api):
    """An API that starts while the database is away exits, and compose would start it again."""
    if not api.alive:
        api.start()
    return "is serving" in api.output


def completed(fleet, search_ids):
    with suppress(UnavailableError), fleet.database.read() as session:
        counts = session.scalars(select(SearchRow.trial_states).where(SearchRow.id.in_(search_ids)))
        return sum(count.get("completed", 0) for count in counts)
    return 0


def rampage(fleet, search_ids, options):
    """Faults overlap, and are spread over the trials. Only those that struck unfinished work are counted."""
    chance, struck, latest = random.Random(options.seed), Counter(), {}
    targets = {"worker": fleet.workers, "Redis": [fleet.redis_node], "PostgreSQL": [fleet.postgres], "API": fleet.apis}
    with ThreadPoolExecutor(32) as threads:
        for index in range(options.faults):
            [(part, action)] = chance.choices(list(MIX), list(MIX.values()))
            target, seconds = chance.choice(targets[part]), chance.uniform(0.3, LEASE_SECONDS * 1.7)
            due = 0.8 * options.trials * index / options.faults
            eventually(lambda due=due: completed(fleet, search_ids) >= due, 120)
            if target in latest:
                latest[target].result()
            struck[part, action] += completed(fleet, search_ids) < options.trials
            latest[target] = threads.submit(inflict, fleet, target, action, seconds)
        for fault in latest.values():
            fault.result()
    return struck


def audit(fleet, searches, timed):
    def jobs():
        with fleet.database.read() as session:
            return session.scalar(select(func.count()).select_from(JobRow))

    found = [fault for search in searches for fault in faults(search)]
    status = timed.status()
    if status.stop_reason != "max_minutes" or status.seconds > TIMED_SECONDS + LONGEST_COUNTED_SILENCE:
        found.append(f"the timed search ended by {status.stop_reason}, after {status.seconds:.1f} s")
    if {"running", "queued"} & status.trial_states.keys():
        found.append("the timed search left a trial running")
    eventually(lambda: not jobs(), 30)
    for search in (*searches, timed):
        if len(files := list((fleet.store / "searches" / search.id).iterdir())) > KEPT_MODELS + 1:
            found.append(f"a search left {len(files)} files")
    for node in (*fleet.apis, *fleet.workers):
        if not node.alive or "Traceback" in node.log.read_text():
            found.append(f"{node.folder.name} crashed or logged a traceback:\n{node.log.read_text()[-3000:]}")
    return found


def chaos(folder, options):
    with Fleet(folder, lease_seconds=LEASE_SECONDS, give_way_seconds=2) as fleet:
        for add in [fleet.add_api] * 2 + [fleet.add_worker] * options.workers:
            add()
        client = fleet.client()
        fleet.await_idle(client, 180)
        started, small = time.monotonic(), options.trials // 10
        budgets = [{"max_trials": small, "parallel": 2, "priority": 1}, {"max_trials": small * 3}]
        budgets.append({"max_trials": options.trials - small * 4})
        searches = [client.submit(scripted_spec(SCRIPT, epochs=4, units=5000, **budget)) for budget in budgets]
        timed = client.submit(scripted_spec(SCRIPT, max_trials=None, max_minutes=TIMED_SECONDS / 60, parallel=1))
        struck = rampage(fleet, [search.id for search in searches], options)
        eventually(lambda: all(search.state.ended for search in (*searches, timed)), 240)
        trials = [trial for search in searches for trial in search.trials()]
        rows = {
            "Trials completed": f"{sum(trial.state == 'completed' for trial in trials)} of {options.trials}",
            "Workers": options.workers,
            "Kills and freezes": sum(count for (_, action), count in struck.items() if action in ("kill", "freeze")),
            **{f"{part}: {action}": count for (part, action), count in sorted(struck.items())},
            "Attempts": sum(len(trial.attempts) for trial in trials),
            f"Time counted by a search with a {TIMED_SECONDS} s budget": f"{timed.status().seconds:.1f} s",
            "Duration": f"{time.monotonic() - started:.0f} s",
        }
        return rows, audit(fleet, searches, timed)


def recovery_seconds(folder):
    """From SIGKILL to the trial's next attempt, with default settings."""
    with Fleet(folder) as fleet:
        for add in (fleet.add_api, fleet.add_worker, fleet.add_worker):
            add()
        client = fleet.client()
        fleet.await_idle(client)
        search = client.submit(scripted_spec("epoch_seconds=0.5", epochs=20, max_trials=1))
        fleet.worker(after_epoch(search).attempts[0].worker).kill()
        killed_at = time.time()
        return eventually(lambda: search.trial(1).attempts[1:])[0].started_at.timestamp() - killed_at


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in (("trials", 500), ("workers", 8), ("faults", 130), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave every process's log")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="cnntune-chaos-") as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        rows, found = chaos(folder / "chaos", options)
        rows["A killed worker's trial runs again after"] = f"{recovery_seconds(folder / 'recovery'):.1f} s"
    rows["Lost, counted twice, left running or over budget"] = len(found)
    print("| Chaos | |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), *found, sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
