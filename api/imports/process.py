"""The process of one import. It reads its order from the command line, and reports in JSON lines."""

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
from cnntune.spec.errors import CnntuneError, InputError, TooLargeError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions

_DYING_SECONDS = 0.2


class _Reporter:
    def __init__(self) -> None:
        self._sent_at = 0.0

    def send(self, **message: Any) -> None:
        print(json.dumps(message), flush=True)

    def progress(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._sent_at > 0.2:
            self._sent_at = time.monotonic()
            self.send(done=done, total=total)


def _end_with_the_api(draft: Path) -> None:
    """Forks a watcher. A thread would not do, since the import forks only a process without threads."""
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
    order, reporter = json.loads(sys.argv[1]), _Reporter()
    _end_with_the_api(Path(order["destination"]).parent)
    # Only now: NumPy starts threads.
    from cnntune.dataset.importing import import_dataset

    source = order["source"] if order["source"].startswith("builtin:") else Path(order["source"])
    options, limits = ImportOptions.model_validate(order["options"]), Limits.model_validate(order["limits"])
    destination, sibling = Path(order["destination"]), order["sibling"] and Path(order["sibling"])
    try:
        info = import_dataset(
            source, options, destination, limits, reporter.progress, cores=usable_cores(), sibling=sibling
        )
    except Exception as error:
        if not isinstance(error, CnntuneError | OSError):
            traceback.print_exc()
        faults = (error if isinstance(error, InputError) else InputError(f"The import failed: {error}")).faults
        kind = {"too_large": isinstance(error, TooLargeError), "disk_full": is_disk_full(error)}
        reporter.send(faults=[fault.model_dump() for fault in faults], **kind)
    else:
        reporter.send(info=info.model_dump(mode="json"))


if __name__ == "__main__":
    main()
