"""The log of fall-backs: a speed-up raised an error, and the trial goes on in a slower way.

Every handler that hides such an error reports it here. The log keeps the cause, and the tests fail on any entry that
they do not expect, since the results alone would not show that a speed-up is broken.
"""

import logging

log = logging.getLogger(__name__)


def log_fallback(speedup: object, error: Exception) -> None:
    log.warning("The trial goes on without %s, which failed.", speedup, exc_info=error)
