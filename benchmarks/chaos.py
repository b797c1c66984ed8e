"""Kills and freezes the parts of a fleet while it works, then audits what it recorded.

    python -m benchmarks.chaos [--kills 250] [--workers 8] [--seed 0]
    python -m benchmarks.chaos --real [--kills 40] [--workers 3] [--spec FILE ...]

The first uses a scripted trainer. The second trains, with backbones, folds, refits and ensembles too, and runs each
delivered model in plain Keras on its validation and test data; a spec of your own must be a classification with
`max_trials`. Both need PostgreSQL's and Redis's programs, and exit with 1 if anything was lost, doubled, left running
or overspent, or a model does not give its score. A fault takes about a second, and about five with `--real`.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle
from pathlib import Path

from sqlalchemy import func, select

from benchmarks import chaos_real
from benchmarks.chaos_faults import LEASE_SECONDS, Rampage
from benchmarks.chaos_hub import Hub
from cnntune.models.files import of_resting_search
from cnntune.models.locked import LONGEST_COUNTED_SILENCE
from cnntune.models.tables import JobRow
from cnntune.runtime.settings import Settings
from tests.fleet.audit import after_epoch, faults
from tests.fleet.nodes import Fleet
from tests.scripted import scripted_spec
from tests.servers import eventually

TIMED_SECONDS = 30
SCRIPT = "epoch_seconds=0.3 state_kb=50 slow=export slow_seconds=0.5"
BUDGETS = [{"max_trials": 8, "parallel": 2, "priority": 1}, {"max_trials": 15}, {"max_trials": 30}]


class Backlog:
    """Keeps a few searches unfinished. It submits on a thread of its own, since the API may be away."""

    def __init__(self, client, specs, size):
        self._client, self._specs, self._size = client, cycle(specs), size
        self._thread, self._submissions = ThreadPoolExecutor(1), []

    def top_up(self, unfinished):
        if unfinished < self._size and all(submission.done() for submission in self._submissions[-1:]):
            self._submissions.append(self._thread.submit(self._client.submit, next(self._specs)))

    def close(self):
        self._thread.shutdown()
        return [submission.result() for submission in self._submissions]


def timed_faults(timed):
    status = timed.status()
    if status.stop_reason != "max_minutes" or status.seconds > TIMED_SECONDS + LONGEST_COUNTED_SILENCE:
        yield f"the timed search ended by {status.stop_reason}, after {status.seconds:.1f} s"
    if {"running", "queued"} & status.trial_states.keys():
        yield "the timed search left a trial running"


def leftovers(fleet, searches):
    def jobs():
        with fleet.database.read() as session:
            return session.scalar(select(func.count()).select_from(JobRow))

    eventually(lambda: not jobs(), 30)
    for search in searches:
        named = {Path(key).name for key in of_resting_search(fleet.database, search.id) or () if key}
        # No row names a refit's weights.
        stored = {file.name for file in (fleet.store / "searches" / search.id).iterdir() if "-refit" not in file.name}
        if stored != named:
            yield f"a search left {sorted(stored - named)}, and lost {sorted(named - stored)}"
    if drafts := list((fleet.store / "scratch").iterdir()):
        yield f"drafts are left: {[draft.name for draft in drafts]}"
    for node in (*fleet.apis, *fleet.workers):
        if not node.alive or "Traceback" in node.log.read_text():
            yield f"{node.folder.name} crashed or logged a traceback:\n{node.log.read_text()[-3000:]}"


def chaos(folder, options):
    trainer = {"trainer": Settings.model_fields["trainer"].default} if options.real else {}
    hub = Hub(chaos_real.BACKBONES if options.real else ())
    variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder / "hub"), "no_proxy": "127.0.0.1"}
    with hub, Fleet(folder, variables=variables, lease_seconds=LEASE_SECONDS, give_way_seconds=2, **trainer) as fleet:
        for add in [fleet.add_api] * 2 + [fleet.add_worker] * options.workers:
            add()
        client = fleet.client()
        fleet.await_idle(client, 180)
        started, timed = time.monotonic(), []
        if options.real:
            backlog = Backlog(client, chain(options.spec, chaos_real.specs()), 2)
        else:
            backlog = Backlog(client, [scripted_spec(SCRIPT, epochs=4, **budget) for budget in BUDGETS], 4)
            timed = [client.submit(scripted_spec(SCRIPT, max_trials=None, max_minutes=TIMED_SECONDS / 60, parallel=1))]
        rampage = Rampage(fleet, options.seed, hub.under_way)
        rampage.run(options.kills, backlog.top_up)
        fault_seconds, searches = time.monotonic() - started, backlog.close()
        for search in (*searches, *timed):
            eventually(lambda search=search: search.state.ended, 600)
        fleet.await_idle(client, 180)
        trials = [trial for search in (*searches, *timed) for trial in search.trials()]
        rows = {
            "Trainer, and workers": f"{'real' if options.real else 'scripted'}, {options.workers}",
            "Searches": len(searches) + len(timed),
            "Trials, and attempts at them": f"{len(trials)} and {sum(len(trial.attempts) for trial in trials)}",
            "Kills and freezes": rampage.kills,
            **{f"{part}: {action}": count for (part, action), count in sorted(rampage.struck.items())},
            **{f"Time counted against a {TIMED_SECONDS} s budget": f"{each.status().seconds:.1f} s" for each in timed},
            "Duration of the faults, and in all": f"{fault_seconds:.0f} and {time.monotonic() - started:.0f} s",
        }
        found = list(leftovers(fleet, [*searches, *timed]))
        for search in searches:
            found += chaos_real.faults(fleet, search) if options.real else faults(search)
        return rows, found + [fault for search in timed for fault in timed_faults(search)]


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
    parser.add_argument("--real", action="store_true", help="train with TensorFlow")
    parser.add_argument("--spec", type=Path, action="append", default=[], help="with --real: one more search")
    for name in ("kills", "workers"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave every process's log")
    options = parser.parse_args()
    options.kills = options.kills or (40 if options.real else 250)
    options.workers = options.workers or (3 if options.real else 8)
    with tempfile.TemporaryDirectory(prefix="cnntune-chaos-") as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        rows, found = chaos(folder / "chaos", options)
        if not options.real:
            rows["A killed worker's trial runs again after"] = f"{recovery_seconds(folder / 'recovery'):.1f} s"
    rows["Lost, counted twice, left running, over budget or wrongly scored"] = len(found)
    print("| Chaos | |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), *found, sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
