"""Drives the state machine with no processes."""

import itertools
from datetime import UTC, datetime

from sqlalchemy import select, update

from cnntune.models import attempts, chores, datasets, jobs, scheduling, searches, workers
from cnntune.models.attempts import Claim, Report
from cnntune.models.queries import search_row, trial_row
from cnntune.models.tables import JobRow, SearchRow, WorkerRow
from cnntune.spec.decisions import Estimate, Resume, Start
from cnntune.spec.states import StopReason
from cnntune.spec.wire.reports import Epoch

POOL = "default"


class World:
    """Plays the API's and the workers' parts."""

    def __init__(self, database):
        self.database = database
        self.dataset = datasets.register(database, "builtin:digits", {}, "digits")
        self._counter = itertools.count(1)

    def submit(self, search_id="s", **columns):
        fixed = {"name": search_id, "request_hash": "", "spec": {}, "space": {}, "classes": []}
        given = {"objective": "val_accuracy", "pool": POOL, "dataset_id": self.dataset.id, **fixed, **columns}
        return searches.submit(self.database, SearchRow(id=search_id, **given))

    def worker(self, *, gpu=False):
        row = WorkerRow(id=f"w{next(self._counter)}", pool=POOL, gpu=gpu, device="cpu", code=[])
        workers.announce(self.database, row, 60)
        return row.id

    def job(self, search_id="s"):
        with self.database.write() as session:
            session.add(job := JobRow(search_id=search_id, pool=POOL, gpu=False, created_at=0))
        assert jobs.take(self.database, job.id, self.worker(), 60) == search_id
        return job.id

    def claim(self, take, *decision, search_id="s"):
        job = self.job(search_id)
        trial = take(self.database, job, *decision)
        return trial and Claim(job, search_id, trial.number, trial.attempt)

    def start(self, point=None, until=3, resumable=True, size=1, parent=None):
        wanted = Start({"x": point or next(self._counter)}, until, parent=parent)
        return self.claim(attempts.start, wanted, Estimate(3, 100 * size, size, resumable=resumable))

    def resume(self, number, epochs_seen, drop=()):
        return self.claim(attempts.resume, Resume(number, 3), epochs_seen, drop)

    def report(self, claim, epoch, score, loss=None, reserve=0.0):
        metrics = {"val_accuracy": score} | ({} if loss is None else {"val_loss": loss})
        news = Epoch(epoch=epoch, finished_at=datetime.now(UTC), seconds=1, metrics=metrics)
        keys = (f"{claim.number}-state", f"{claim.number}-weights")
        return attempts.report(self.database, claim, Report([news], *keys, reserve=reserve))[0]

    def train(self, *scores, state=None, **options):
        claim = self.start(until=len(scores) or 3, **options)
        for epoch, score in enumerate(scores, 1):
            self.report(claim, epoch, score)
        attempts.finish(self.database, claim, state, "why" if state else None)
        jobs.end(self.database, claim.job_id)
        return claim.number

    def lapse(self):
        with self.database.write() as session:
            session.execute(update(JobRow).values(lease_until=1.0))
        return jobs.end_lapsed(self.database)

    def complete(self, reason=StopReason.MAX_TRIALS):
        chores.rest(self.database, "s", self.search().turn, reason)
        if best := self.search().best:
            chores.set_model(self.database, "s", best, "model", None)
        chores.conclude(self.database, "s")

    def search(self):
        with self.database.read() as session:
            return search_row(session, "s")

    def trial(self, number):
        with self.database.read() as session:
            return trial_row(session, "s", number)

    def slots(self, **options):
        scheduling.refill(self.database, POOL, **options)
        with self.database.read() as session:
            return sorted(session.scalars(select(JobRow.search_id).where(JobRow.worker_id.is_(None))))
