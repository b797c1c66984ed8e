"""Imports the Python files that the operator registered, as `python file.py` would find them."""

import ast
import importlib
import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from cnntune.runtime.user_packages import import_root
from cnntune.spec.errors import InputError, suggest
from cnntune.worker.contract import CodeError, Workspace
from cnntune.worker.training.sources.user_code.patches import (
    WorkStarted,
    no_arguments_or_bytecode,
    no_search_or_training,
)
from cnntune.worker.training.sources.user_code.script import Script
from cnntune.worker.training.sources.weights import contained

_Frame = traceback.FrameSummary
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_OUR_FOLDERS = (
    Path(sysconfig.get_path("stdlib")),
    *(Path(__file__).parents[4] / each for each in ("worker", "cli", "spec")),
)


class _Folder:
    """The one folder of user code on `sys.path`. Two users may each have a `models.py`, so folders take turns."""

    def __init__(self, file: Path) -> None:
        self.path = file.parent
        self._foreign = set(sys.modules)
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._modules: dict[tuple[Path, str], ModuleType] = {}
        self._roots = list(dict.fromkeys([self.path, import_root(file)]))
        sys.path[:0] = map(str, self._roots)
        importlib.invalidate_caches()

    def module(self, file: Path, target: str, given: Mapping[str, Any], field: str) -> ModuleType:
        """The whole file or, where that does not import as a library does, the part of it that `target` needs."""
        part = (file, repr((target, given)))
        if part not in self._modules:
            self._stamps[file] = _stamp(file)
            with _faults_named(file, field):
                tree = ast.parse(file.read_bytes(), file)
            script = Script(tree, target, given.keys())
            values = {name: given[name] for name in script.given}
            try:
                whole = None if script.must_be_cut else self._modules.get((file, "")) or _execute(file, tree, {}, field)
            except CodeError:
                if not script.defines_target:
                    raise
                whole = None
            if whole is not None:
                self._modules[file, ""] = whole
            self._modules[part] = whole or _execute(file, script.cut(), values, field)
            self.is_stale()
        return self._modules[part]

    def is_stale(self) -> bool:
        for name in self._own_modules():
            if file := getattr(sys.modules[name], "__file__", None):
                self._stamps.setdefault(Path(file), _stamp(Path(file)))
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())

    def leave(self) -> None:
        for name in self._own_modules():
            del sys.modules[name]
        for root in map(str, self._roots):
            if root in sys.path:
                sys.path.remove(root)

    def _own_modules(self) -> list[str]:
        new = set(sys.modules) - self._foreign
        own = [name for name in new if self._holds(name)]
        self._foreign |= new.difference(own)
        return own

    def _holds(self, name: str) -> bool:
        # Judged by the import name, since a virtual environment may lie inside the folder too.
        known = getattr(sys.modules[name], "__dict__", {})
        places = [known["__file__"]] if known.get("__file__") else known.get("__path__", ())
        top = name.partition(".")[0]
        return any(
            Path(place).is_relative_to(root / top) or Path(place).parent == root
            for place in places
            for root in self._roots
        )


_folder: _Folder | None = None


def load(workspace: Workspace, reference: str, field: str) -> Any:
    """What `file.py:name` names."""
    name, *inner = reference.rpartition(":")[2].split(".")
    return reduce(getattr, inner, load_names(workspace, reference, field, {})[name])


def load_names(workspace: Workspace, reference: str, field: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's names, among them the one that `reference` names. `given` values take the place of the file's own.

    The file is imported again only when it, or a module beside it, has changed.
    """
    global _folder
    file, name = registered_file(workspace, reference, field), reference.rpartition(":")[2].partition(".")[0]
    if _folder is not None and (_folder.path != file.parent or _folder.is_stale()):
        _folder.leave()
        _folder = None
    _folder = _folder or _Folder(file)
    try:
        module = _folder.module(file, name, given, field)
    except InputError:
        _folder.leave()
        _folder = None
        raise
    if not hasattr(module, name):
        tree = ast.parse(file.read_bytes())
        own = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        raise CodeError(f"{file.name} defines no {name}. {suggest(name, own)}", field)
    return vars(module)


def registered_file(workspace: Workspace, reference: str, field: str) -> Path:
    name = reference.rpartition(":")[0]
    if name not in workspace.code:
        raise CodeError(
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


def _execute(file: Path, tree: ast.Module, values: dict[str, Any], field: str) -> ModuleType:
    # A file called random.py must not take the place of a module that is in use.
    is_taken = getattr(sys.modules.get(file.stem), "__file__", None) != str(file) and file.stem in sys.modules
    module = ModuleType(f"_user_{file.stem}" if is_taken else file.stem)
    package = ".".join(file.parent.relative_to(import_root(file)).parts)
    vars(module).update(values, __file__=str(file), __package__=package)
    sys.modules[module.__name__] = module
    linecache.checkcache()
    with _faults_named(file, field), no_search_or_training(), no_arguments_or_bytecode(file), contained():
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _faults_named(file: Path, field: str) -> Iterator[None]:
    try:
        yield
    except WorkStarted as started:
        frames = started.frames
        frame = _innermost([frame for frame in frames if frame.name == "<module>"], file) or frames[-1]
        raise CodeError(
            f"{Path(frame.filename).name}, line {frame.lineno}, starts its own {started.work} when it is imported: "
            f'`{frame.line}`. Move that line, and what depends on it, under `if __name__ == "__main__":`.',
            field,
        ) from None
    except (Exception, SystemExit) as error:
        mend = " Install it where the worker runs." if isinstance(error, ModuleNotFoundError) else ""
        if isinstance(error, OSError) and file.is_file():
            mend = " If the model needs only a value from that line, give it by its name under `model.arguments`."
        raise CodeError(f"{file.name} cannot be imported. {explain(error, file).rstrip('.')}.{mend}", field) from error


def _innermost(frames: Iterable[_Frame], file: Path) -> _Frame | None:
    """A function that was sent to the workers lies in no registered folder, so all but libraries are the user's."""

    def is_users(name: str) -> bool:
        path = Path(name)
        if path == file or name in ("<string>", "<stdin>"):
            return True
        is_library = _LIBRARY_FOLDERS & set(path.parts) or any(map(path.is_relative_to, _OUR_FOLDERS))
        return not is_library and not name.startswith("<frozen") and not path.name.startswith("__autograph")

    return next((frame for frame in reversed(list(frames)) if is_users(frame.filename)), None)


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
