"""How busy many workers stay, and what polls and trials cost the service.

    python -m benchmarks.scale [--workers 64] [--seconds 60] [--trials 10000] [--rate 200]

Needs PostgreSQL's and Redis's programs, and about 200 MB for each worker. Everything shares this machine.
On 2 cores it takes a little over three minutes.
"""

import argparse
import gc
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

import psutil
from sqlalchemy import Text, cast, func, insert, null, select, text, true

from cnntune import Client
from cnntune.models.tables import EpochRow, SearchRow, TrialRow
from tests.fleet.nodes import Fleet
from tests.scripted import scripted_spec
from tests.servers import Server, environment

EPOCH_SECONDS = 5
POLLERS = 20
RAMP_SECONDS = 15
TRIAL_EPOCHS = 3
TRIAL_SECONDS = TRIAL_EPOCHS * EPOCH_SECONDS
"""Polls last this long. The workers change trials nearly together, so shorter polls might or might not meet that."""


def stored_search(fleet, client, trials):
    """A finished search of one real trial, and copies of it."""
    search = client.submit(scripted_spec(epochs=10, max_trials=1)).wait(60)
    numbers = func.generate_series(2, trials).table_valued("number").render_derived()
    number = numbers.c.number
    changed = {"number": number, "point_hash": cast(number, Text), "revision": number, "weights_key": null()}
    with fleet.database.write() as session:
        row = session.get(SearchRow, search.id)
        row.revision, row.trial_states = row.revision + trials, {"completed": trials}
        for table in (TrialRow.__table__, EpochRow.__table__):
            values = select(*(changed.get(column.name, column) for column in table.c))
            copies = values.select_from(table.join(numbers, true())).where(table.c.search_id == search.id)
            session.execute(insert(table).from_select(table.c.keys(), copies))
    with fleet.database.write() as session:
        session.execute(text("ANALYZE"))
    return search


def ask(fleet, connection, path):
    connection.request("GET", path, headers={"Authorization": f"Bearer {fleet.token}"})
    answer = connection.getresponse()
    body = answer.read()
    assert answer.status == 200, body


def connect(fleet):
    return closing(HTTPConnection("127.0.0.1", fleet.apis[0].port))


def poll_latencies(fleet, search, trials, rate, seconds):
    """Counted from when each poll was due, so a server that falls behind cannot hide it."""
    base = f"/v1/searches/{search.id}"
    unchanged = f"{base}/trials?after={search.status().revision}"
    paths = [base, unchanged, base, f"{base}/trials?after={trials - 2}"]
    # A full collection would stop this process's pollers for 0.1 s, which would count against the server.
    gc.freeze()
    started = time.monotonic() + 0.2

    def poller(first):
        latencies = []
        with connect(fleet) as connection:
            for index in range(first, int(rate * seconds), POLLERS):
                due = started + index / rate
                time.sleep(max(due - time.monotonic(), 0))
                ask(fleet, connection, paths[(index + index // POLLERS) % len(paths)])
                latencies.append(time.monotonic() - due)
        return latencies

    with ThreadPoolExecutor(POLLERS) as threads:
        return [latency for each in threads.map(poller, range(POLLERS)) for latency in each]


def unchanged_poll_seconds(fleet, searches):
    paths = {f"/v1/searches/{search.id}/trials?after={search.status().revision}": [] for search in searches}
    with connect(fleet) as connection:
        for _ in range(300):
            for path, times in paths.items():
                started = time.perf_counter()
                ask(fleet, connection, path)
                times.append(time.perf_counter() - started)
    return [median(times) for times in paths.values()]


def gaps_between_trials(client):
    """From a trial's last epoch to the next one's first step, on one worker, with a megabyte of weights."""
    trials = client.submit(scripted_spec("state_kb=1000", epochs=2, max_trials=60, parallel=1)).wait(120).trials()
    return [
        (second.epochs[0].finished_at - first.epochs[-1].finished_at).total_seconds() - second.epochs[0].seconds
        for first, second in pairwise(trials)
    ]


def busy_share(search, workers, start, end):
    epochs = [epoch.finished_at.timestamp() for trial in search.trials() for epoch in trial.epochs]
    return sum(max(min(at, end) - max(at - EPOCH_SECONDS, start), 0) for at in epochs) / workers / (end - start)


def milliseconds(times):
    return f"median {median(times) * 1000:.1f} ms, p99 {quantiles(times, n=100, method='inclusive')[98] * 1000:.1f} ms"


def add_workers(fleet, client, count):
    while (missing := count - len(fleet.workers)) > 0:
        for _ in range(min(missing, 8)):
            fleet.add_worker()
        fleet.await_idle(client, 240)


def lower_priority(workers):
    """Leaves the workers only the processor time that nothing else wants, as if they had machines of their own."""
    for node in workers:
        # Linux may share time among sessions first, and each node is one. Only root may change over ten a second.
        if (session := Path(f"/proc/{node.process.pid}/autogroup")).exists():
            session.write_text("19")
            time.sleep(0.1 if os.geteuid() else 0)
        os.setpriority(os.PRIO_PGRP, node.process.pid, 19)


def measure(folder, options):
    server = Server(folder / "local", "--workers", "1", env=environment(scripted=True))
    with server, Client(server.url, progress=False) as client:
        yield "Between two trials, SQLite", milliseconds(gaps_between_trials(client))
    with Fleet(folder / "fleet") as fleet:
        fleet.add_api()
        client = fleet.client()
        add_workers(fleet, client, 1)
        yield "Between two trials, PostgreSQL without fsync", milliseconds(gaps_between_trials(client))
        small, large = stored_search(fleet, client, 100), stored_search(fleet, client, options.trials)
        for count, cost in zip((100, options.trials), unchanged_poll_seconds(fleet, (small, large)), strict=True):
            yield f"An unchanged poll at {count:,} trials", f"{cost * 1000:.2f} ms"
        polls = f"{options.rate} polls a second at {options.trials:,} trials"
        yield polls, milliseconds(poll_latencies(fleet, large, options.trials, options.rate, 10))

        add_workers(fleet, client, options.workers)
        script = f"epoch_seconds={EPOCH_SECONDS}"
        search = client.submit(scripted_spec(script, epochs=TRIAL_EPOCHS, units=100_000, max_trials=100_000))
        start, _ = time.time(), psutil.cpu_percent()
        time.sleep(options.seconds)
        end, processor = time.time(), psutil.cpu_percent()
        beside_workers = poll_latencies(fleet, large, options.trials, options.rate, TRIAL_SECONDS)
        lower_priority(fleet.workers)
        ahead_of_workers = poll_latencies(fleet, large, options.trials, options.rate, TRIAL_SECONDS)
        search.cancel()
        for since, delay in (("its submission", 0), (f"{RAMP_SECONDS} s in", RAMP_SECONDS)):
            busy = busy_share(search, options.workers, start + delay, end)
            yield f"{options.workers} workers in one search, from {since}", f"{busy:.1%} busy"
        yield f"This machine's {psutil.cpu_count()} cores meanwhile", f"{processor:.0f}% busy"
        yield f"{polls}, beside those workers", milliseconds(beside_workers)
        yield "The same, with the workers at the lowest priority", milliseconds(ahead_of_workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in (("workers", 64), ("seconds", 60), ("trials", 10_000), ("rate", 200)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    print("| Scale | |\n|---|---|")
    with tempfile.TemporaryDirectory(prefix="cnntune-scale-") as folder:
        for name, value in measure(Path(folder), options):
            print(f"| {name} | {value} |", flush=True)


if __name__ == "__main__":
    main()
