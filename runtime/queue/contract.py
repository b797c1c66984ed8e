"""What a queue offers, and what it needs of a worker."""

from collections.abc import Sequence
from typing import Literal, Protocol

Jobs = Sequence[tuple[int, bool]]
"""Each job's id, and whether it needs a GPU."""


class Worker(Protocol):
    """What a queue gives its jobs to. The supervisor is one."""

    id: str
    has_gpu: bool

    def get_ready(self) -> bool:
        """Waits until a job can be done. False once the worker is to stop."""

    def do(self, job_id: int) -> str | None:
        """Does the job. Returns the cause if it failed."""

    def stop(self) -> None:
        """Asks the worker to stop. It is safe in a signal handler."""


class JobQueue(Protocol):
    """Carries the ids of jobs to workers. No method raises when the queue is down."""

    name: Literal["redis", "database"]

    def push(self, jobs: Jobs) -> None:
        """Queues new jobs."""

    def push_missing(self, jobs: Jobs) -> None:
        """Queues those of the jobs that the queue does not hold, such as after Redis has lost them."""

    def serve(self, worker: Worker) -> None:
        """Gives the worker jobs that suit it. Call it again whenever it returns, until the worker is to stop."""

    def is_reachable(self) -> bool: ...
