"""Chooses the faults of `benchmarks.chaos`, and inflicts them."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import func, select

from cnntune.models.tables import ACTIVE_STATES, EpochRow, JobRow, SearchRow
from cnntune.spec.errors import UnavailableError
from tests.servers import eventually

LEASE_SECONDS = 3
MIX = {
    ("worker", "kill"): 5, ("worker", "freeze"): 7, ("worker", "terminate"): 1,
    ("Redis", "kill"): 1, ("Redis", "freeze"): 1, ("Redis", "flush"): 1,
    ("PostgreSQL", "kill"): 1, ("PostgreSQL", "freeze"): 1, ("API", "kill"): 1, ("API", "freeze"): 1,
}  # fmt: skip
EPOCHS_A_FAULT = 2
"""Faults wait for this much progress, so that they strike work and not a fleet that is still getting up."""
STALL_SECONDS = 180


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


class Rampage:
    """Faults overlap. Each search's first export is struck, as are downloads; a worker only while it holds a job."""

    def __init__(self, fleet, seed, download_under_way):
        self._download_under_way = download_under_way
        self.struck = Counter()
        self._fleet, self._chance = fleet, random.Random(seed)
        self._latest, self._exports = {}, set()
        self._next = self._draw()

    @property
    def kills(self):
        return sum(count for (_, action), count in self.struck.items() if action in ("kill", "freeze"))

    def run(self, kills, keep_busy):
        """`keep_busy` is told how many searches are unfinished, and may submit more."""
        due, struck_at = EPOCHS_A_FAULT, time.monotonic()
        with ThreadPoolExecutor(32) as self._threads:
            while self.kills < kills:
                assert time.monotonic() - struck_at < STALL_SECONDS, "the fleet has stalled"
                time.sleep(0.05)
                try:
                    epochs, unfinished, jobs = self._look()
                except UnavailableError:
                    continue
                keep_busy(unfinished)
                is_aimed = self._strike_a_download() or self._strike_an_export(jobs)
                if is_aimed or (epochs >= due and self._strike_at_random(jobs)):
                    due, struck_at = epochs + EPOCHS_A_FAULT, time.monotonic()
            for fault in self._latest.values():
                fault.result()

    def _look(self):
        with self._fleet.database.read() as session:
            epochs = session.scalar(select(func.count()).select_from(EpochRow))
            unfinished = session.scalar(select(func.count()).where(SearchRow.state.in_(ACTIVE_STATES)))
            taken = select(JobRow, SearchRow).join(SearchRow).where(JobRow.worker_id.is_not(None))
            jobs = session.execute(taken).all()
        nodes = {node.worker_id: node for node in self._fleet.workers if self._is_spared(node)}
        held = [(nodes[job.worker_id], job, _phase(job, search)) for job, search in jobs if job.worker_id in nodes]
        return epochs, unfinished, held

    def _strike_a_download(self):
        if not self._download_under_way.is_set():
            return False
        self._download_under_way.clear()
        return self._strike(self._fleet.apis[0], "API, downloading weights", "kill")

    def _strike_an_export(self, jobs):
        for node, job, phase in jobs:
            if phase.startswith("exporting") and job.search_id not in self._exports:
                self._exports.add(job.search_id)
                return self._strike(node, f"worker, {phase}", self._chance.choice(["kill", "freeze"]))
        return False

    def _strike_at_random(self, jobs):
        fleet, (part, action) = self._fleet, self._next
        if part == "worker":
            targets = [(node, f"worker, {phase}") for node, _, phase in jobs]
        else:
            nodes = {"Redis": [fleet.redis_node], "PostgreSQL": [fleet.postgres], "API": fleet.apis}[part]
            targets = [(node, part) for node in nodes if self._is_spared(node)]
        if not targets:
            return False
        self._next = self._draw()
        return self._strike(*self._chance.choice(targets), action)

    def _strike(self, target, name, action):
        if target in self._latest:
            self._latest[target].result()
        seconds = self._chance.uniform(0.3, LEASE_SECONDS * 1.7)
        self._latest[target] = self._threads.submit(inflict, self._fleet, target, action, seconds)
        self.struck[name, action] += 1
        return True

    def _is_spared(self, target):
        return target not in self._latest or self._latest[target].done()

    def _draw(self):
        return self._chance.choices(list(MIX), list(MIX.values()))[0]


def _phase(job, search):
    # A scripted search's name is its script.
    kind = "" if "=" in search.name else f" ({search.name})"
    if job.chore:
        return f"exporting{kind}" if search.stop_reason else "reading a hypermodel"
    return "deciding" if job.trial_number is None else f"in a trial{kind}"
