"""Child processes that never outlive their parent: each watches a pipe that only the parent holds open."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any


def start_module(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Runs a module in a new Python process. `options` are those of `Popen`."""
    # -P keeps the working folder off the import path: users have a `models.py` or a `random.py` of their own.
    return subprocess.Popen([sys.executable, "-P", "-m", module, *arguments], **{"stdin": subprocess.PIPE, **options})


def when_parent_leaves(action: Callable[[], object]) -> None:
    """In a child: calls `action` on another thread once standard input, the parent's pipe, is closed."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        action()

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def stop(process: "subprocess.Popen[bytes]", patience: float) -> None:
    """Asks a child to end by closing its pipe, and kills it if it has not after `patience` seconds."""
    if process.stdin:
        process.stdin.close()
    try:
        process.wait(patience)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
