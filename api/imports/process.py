"""The process of one import. It reads its arguments as JSON from the command line, and reports in JSON lines."""

import json
import os
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from cnntune.runtime.disk import is_disk_full
from cnntune.runtime.hardware import usable_cores
from cnntune.spec.errors import CnntuneError, Fault, InputError, TooLargeError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions

_DYING_SECONDS = 0.2
"""The time that killed processes get to stop writing, before their folder is deleted."""
_PROGRESS_SECONDS = 0.2
"""The least time between two reports of progress, each of which the API writes to the database."""


class _Reporter:
    def __init__(self) -> None:
        self._sent_at = 0.0

    def send(self, **message: Any) -> None:
        print(json.dumps(message), flush=True)

    def progress(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._sent_at > _PROGRESS_SECONDS:
            self._sent_at = time.monotonic()
            self.send(done=done, total=total)


def _end_with_the_api(draft: Path) -> None:
    """Forks a watcher that kills the import, and deletes its draft, when the API closes standard input.

    A thread would not do, since the import forks its own helpers only from a process without threads.
    """
    if os.fork():
        return
    os.close(sys.stdout.fileno())
    while os.read(sys.stdin.fileno(), 4096):
        pass
    group = os.getpgrp()
    os.setpgid(0, 0)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    time.sleep(_DYING_SECONDS)
    shutil.rmtree(draft, ignore_errors=True)
    os._exit(0)


def main() -> None:
    arguments = json.loads(sys.argv[1])
    reporter = _Reporter()
    _end_with_the_api(Path(arguments["destination"]).parent)
    # Imported after the fork, since NumPy starts threads.
    from cnntune.dataset.importing import import_dataset

    source = arguments["source"]
    if not source.startswith("builtin:"):
        source = Path(source)
    options = ImportOptions.model_validate(arguments["options"])
    limits = Limits.model_validate(arguments["limits"])
    destination = Path(arguments["destination"])
    sibling = arguments["sibling"] and Path(arguments["sibling"])
    try:
        info = import_dataset(
            source, options, destination, limits, reporter.progress, cores=usable_cores(), sibling=sibling
        )
    except Exception as error:
        if not isinstance(error, CnntuneError | OSError):
            traceback.print_exc()
        faults = [Fault(field="", message=f"The import failed: {error}")]
        if isinstance(error, InputError):
            faults = error.faults
        kind = {"too_large": isinstance(error, TooLargeError), "disk_full": is_disk_full(error)}
        reporter.send(faults=[fault.model_dump() for fault in faults], **kind)
    else:
        reporter.send(info=info.model_dump(mode="json"))


if __name__ == "__main__":
    main()
