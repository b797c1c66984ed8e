"""Imports the Python files that the operator registered, as `python file.py` would find them."""

import importlib
import linecache
import random
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import keras
import numpy as np
from keras_tuner.src.engine.base_tuner import BaseTuner

from cnntune.spec.errors import InputError, suggest
from cnntune.worker.contract import Workspace

_Frame = traceback.FrameSummary
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


class _Folder:
    """The one folder of user code on `sys.path`. Two users may each have a `models.py`, so folders take turns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._foreign = set(sys.modules)
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._files: dict[Path, ModuleType] = {}
        sys.path.insert(0, str(path))
        importlib.invalidate_caches()

    def module(self, file: Path, field: str) -> ModuleType:
        if file not in self._files:
            self._stamps[file] = _stamp(file)
            self._files[file] = _execute(file, field)
            self.is_stale()
        return self._files[file]

    def is_stale(self) -> bool:
        for name in self._own_modules():
            if file := getattr(sys.modules[name], "__file__", None):
                self._stamps.setdefault(Path(file), _stamp(Path(file)))
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())

    def leave(self) -> None:
        for name in self._own_modules():
            del sys.modules[name]
        if str(self.path) in sys.path:
            sys.path.remove(str(self.path))

    def _own_modules(self) -> list[str]:
        new = set(sys.modules) - self._foreign
        own = [name for name in new if self._holds(name)]
        self._foreign |= new.difference(own)
        return own

    def _holds(self, name: str) -> bool:
        # Judged by the import name, since a virtual environment may lie inside the folder too.
        known = getattr(sys.modules[name], "__dict__", {})
        places = [known["__file__"]] if known.get("__file__") else known.get("__path__", ())
        root = self.path / name.partition(".")[0]
        return any(Path(place).is_relative_to(root) or Path(place).parent == self.path for place in places)


_folder: _Folder | None = None


def load(workspace: Workspace, reference: str, field: str) -> Any:
    """What `file.py:name` names. The file is imported again only when it, or a module beside it, has changed."""
    global _folder
    file = registered_file(workspace, reference, field)
    if _folder is not None and (_folder.path != file.parent or _folder.is_stale()):
        _folder.leave()
        _folder = None
    _folder = _folder or _Folder(file.parent)
    try:
        module = _folder.module(file, field)
    except InputError:
        _folder.leave()
        _folder = None
        raise
    name = reference.rpartition(":")[2]
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise InputError(f"{file.name} defines no {name}. {suggest(name, own)}", field)
    return getattr(module, name)


def registered_file(workspace: Workspace, reference: str, field: str) -> Path:
    name = reference.rpartition(":")[0]
    if name not in workspace.code:
        raise InputError(
            f"{name} is not among the files registered with this worker. {suggest(name, workspace.code)}", field
        )
    return workspace.code[name].resolve()


def explain(error: BaseException, file: Path) -> str:
    """The error in one passage, after the line of the user's code that raised it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    frame = _innermost(traceback.extract_tb(error.__traceback__), file)
    place = f"{Path(frame.filename).name}, line {frame.lineno}" if frame else file.name
    return f"{place}: {type(error).__name__}: {' '.join(str(error).split())[:500]}"


class _Started(BaseException):
    """Not an Exception, so that the file's own `except Exception` does not swallow it."""


def _execute(file: Path, field: str) -> ModuleType:
    # A file called random.py must not take the place of a module that is in use.
    module = ModuleType(file.stem if file.stem not in sys.modules else f"_user_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    linecache.checkcache()
    try:
        with _as_a_library(file):
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except _Started as started:
        what, frames = started.args
        frame = _innermost([frame for frame in frames if frame.name == "<module>"], file) or frames[-1]
        raise InputError(
            f"{Path(frame.filename).name}, line {frame.lineno}, starts its own {what} when it is imported: "
            f'`{frame.line}`. Move that line, and what depends on it, under `if __name__ == "__main__":`.',
            field,
        ) from None
    except (Exception, SystemExit) as error:
        mend = " Install it where the worker runs." if isinstance(error, ModuleNotFoundError) else ""
        raise InputError(f"{file.name} cannot be imported. {explain(error, file).rstrip('.')}.{mend}", field) from error
    return module


@contextmanager
def _as_a_library(file: Path) -> Iterator[None]:
    def stop(what: str) -> Callable[..., NoReturn]:
        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise _Started(what, traceback.extract_stack()[:-1])

        return refuse

    with ExitStack() as stack:
        # A tuner is stopped as it is made: with `overwrite=True`, its constructor deletes the user's earlier results.
        stack.enter_context(patch.object(BaseTuner, "__init__", stop("search")))
        stack.enter_context(patch.object(keras.Model, "fit", stop("training")))
        stack.enter_context(patch.object(keras.Model, "train_on_batch", stop("training")))
        stack.enter_context(patch.object(sys, "argv", [str(file)]))
        # Bytecode is dated to the second, so it could hide an edit.
        stack.enter_context(patch.object(sys, "dont_write_bytecode", True))
        # A file that sets a seed must not make the trial that first imports it differ from the others.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield


def _innermost(frames: Iterable[_Frame], file: Path) -> _Frame | None:
    def is_users(path: Path) -> bool:
        return path.is_relative_to(file.parent) and not _LIBRARY_FOLDERS & set(path.relative_to(file.parent).parts)

    return next((frame for frame in reversed(list(frames)) if is_users(Path(frame.filename))), None)


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
