"""The process of one import. It reads its order from the command line, and reports in JSON lines."""

import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from cnntune.dataset.importing import import_dataset
from cnntune.spec.errors import CnntuneError, InputError, TooLargeError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions


class _Reporter:
    def __init__(self) -> None:
        self._sent_at = 0.0

    def send(self, **message: Any) -> None:
        try:
            print(json.dumps(message), flush=True)
        except BrokenPipeError:
            # The API is gone. No thread can watch for that, since the import forks only a process without threads.
            os.killpg(0, signal.SIGKILL)

    def progress(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._sent_at > 0.2:
            self._sent_at = time.monotonic()
            self.send(done=done, total=total)


def main() -> None:
    order, reporter = json.loads(sys.argv[1]), _Reporter()
    source = order["source"] if order["source"].startswith("builtin:") else Path(order["source"])
    options, limits = ImportOptions.model_validate(order["options"]), Limits.model_validate(order["limits"])
    try:
        info = import_dataset(source, options, Path(order["destination"]), limits, reporter.progress)
    except Exception as error:
        if not isinstance(error, CnntuneError | OSError):
            traceback.print_exc()
        faults = (error if isinstance(error, InputError) else InputError(f"The import failed: {error}")).faults
        reporter.send(faults=[fault.model_dump() for fault in faults], too_large=isinstance(error, TooLargeError))
    else:
        reporter.send(info=info.model_dump(mode="json"))


if __name__ == "__main__":
    main()
