"""What passes between a trainer and its supervisor during a job."""

import math
import time
from collections.abc import Callable

_SIGN_SECONDS = 0.5
"""The least time between two signs of life, so that `show_life` is cheap enough for a training loop."""


class SupervisorLink:
    """The trainer's end of its line to the supervisor: signs of life go out, and requests to stop come in."""

    def __init__(self, send_sign_of_life: Callable[[], None]) -> None:
        self._send = send_sign_of_life
        self._sent_at = 0.0
        self.leave_by = math.inf

    def request_stop(self, seconds: float) -> None:
        """Asks the job to end. The trainer may go on for so many seconds, to reach a checkpoint."""
        self.leave_by = time.monotonic() + seconds

    def clear_stop(self) -> None:
        self.leave_by = math.inf

    @property
    def stop_requested(self) -> bool:
        return self.leave_by < math.inf

    def show_life(self) -> None:
        """Tells the supervisor that the trainer is not hung."""
        now = time.monotonic()
        if now - self._sent_at > _SIGN_SECONDS:
            self._sent_at = now
            self._send()
