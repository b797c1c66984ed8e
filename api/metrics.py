"""The Prometheus metrics."""

from collections import Counter
from collections.abc import Mapping, Sequence

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from cnntune.api.service import Service
from cnntune.models import listings
from cnntune.spec.states import SearchState, TrialState
from cnntune.spec.wire.payloads import WorkerStatus

CONTENT_TYPE = CONTENT_TYPE_LATEST


def exposition(service: Service, workers: Sequence[WorkerStatus]) -> bytes:
    """The gauges, in Prometheus' text format."""
    with service.database.read() as session:
        searches = listings.state_counts(session)
        waiting, longest_wait = listings.backlog(session)
    registry = CollectorRegistry()

    def by_state(name: str, states: Sequence[str], counts: Mapping[str, int]) -> None:
        gauge = Gauge(f"cnntune_{name}", f"The number of {name}, by state.", ["state"], registry=registry)
        for state in states:
            gauge.labels(state).set(counts.get(state, 0))

    by_state("searches", list(SearchState), Counter(state for state, _ in searches))
    by_state("trials", list(TrialState), sum((Counter(trials) for _, trials in searches), Counter()))
    by_state("workers", ("starting", "idle", "busy"), Counter(worker.state for worker in workers))
    for name, meaning, value in (
        ("queued_jobs", "Jobs that no worker has taken.", waiting),
        ("oldest_queued_job_seconds", "How long the oldest of them has waited.", longest_wait),
        ("queue_reachable", "1 if the queue answers.", service.queue.is_reachable()),
        ("samples_per_second", "Training throughput.", sum(worker.samples_per_second or 0 for worker in workers)),
    ):
        Gauge(f"cnntune_{name}", meaning, registry=registry).set(value)
    return generate_latest(registry)
