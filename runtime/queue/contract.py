"""What a queue offers, and what it needs of a worker."""

from collections.abc import Sequence
from typing import Literal, Protocol

Jobs = Sequence[tuple[int, bool]]
"""Each job's id, and whether it needs a GPU."""


class Worker(Protocol):
    id: str
    has_gpu: bool

    def get_ready(self) -> bool:
        """Waits until a job can be done. False once the worker is to stop."""

    def do(self, job_id: int) -> str | None:
        """Returns the cause if the job failed."""

    def stop(self) -> None:
        """Safe in a signal handler."""


class JobQueue(Protocol):
    """No method raises when the queue is down."""

    name: Literal["redis", "database"]

    def push(self, jobs: Jobs) -> None: ...

    def push_missing(self, jobs: Jobs) -> None: ...

    def serve(self, worker: Worker) -> None:
        """Gives the worker jobs that suit it. Call it again whenever it returns, until the worker is to stop."""

    def is_reachable(self) -> bool: ...
