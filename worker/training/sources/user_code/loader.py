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
_LONGEST_MESSAGE = 500
"""How many characters of an error's text are quoted."""
_WHOLE_FILE = ""
"""In the keys of `_Folder._modules`, it marks the module that came from running all of a file."""


class _Folder:
    """The one folder of user code on `sys.path`. Two users may each have a `models.py`, so folders take turns."""

    def __init__(self, file: Path) -> None:
        self.path = file.parent
        self._foreign = set(sys.modules)
        """The names of the imported modules that do not come from this folder."""
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._modules: dict[tuple[Path, str], ModuleType] = {}
        self._roots = list(dict.fromkeys([self.path, import_root(file)]))
        sys.path[:0] = map(str, self._roots)
        importlib.invalidate_caches()

    def module(self, file: Path, target: str, given: Mapping[str, Any], field: str) -> ModuleType:
        """The whole file or, where that does not import as a library does, the part of it that `target` needs."""
        key = (file, repr((target, given)))
        if key not in self._modules:
            self._stamps[file] = _stamp(file)
            self._modules[key] = self._import(file, target, given, field)
            self._stamp_new_modules()
        return self._modules[key]

    def _import(self, file: Path, target: str, given: Mapping[str, Any], field: str) -> ModuleType:
        with _faults_named(file, field):
            tree = ast.parse(file.read_bytes(), file)
        script = Script(tree, target, given.keys())
        if not script.must_be_cut:
            try:
                if (file, _WHOLE_FILE) not in self._modules:
                    self._modules[file, _WHOLE_FILE] = _execute(file, tree, {}, field)
                return self._modules[file, _WHOLE_FILE]
            except CodeError:
                # The statement that failed may be one that `target` does not need.
                if not script.defines_target:
                    raise
        values = {name: given[name] for name in script.given}
        return _execute(file, script.cut(), values, field)

    def is_stale(self) -> bool:
        """Whether a file that was imported from this folder has changed since."""
        self._stamp_new_modules()
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())

    def _stamp_new_modules(self) -> None:
        for name in self._own_modules():
            if file := getattr(sys.modules[name], "__file__", None):
                self._stamps.setdefault(Path(file), _stamp(Path(file)))

    def leave(self) -> None:
        """Forgets this folder's modules, and takes it off `sys.path`."""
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
        attributes = getattr(sys.modules[name], "__dict__", {})
        places = attributes.get("__path__", ())
        if attributes.get("__file__"):
            places = [attributes["__file__"]]
        top = name.partition(".")[0]
        return any(
            Path(place).is_relative_to(root / top) or Path(place).parent == root
            for place in places
            for root in self._roots
        )


_folder: _Folder | None = None


def load(workspace: Workspace, reference: str, field: str) -> Any:
    """Imports and returns the object that a reference such as `file.py:name` or `file.py:Class.method` stands for."""
    name, *inner = reference.rpartition(":")[2].split(".")
    return reduce(getattr, inner, load_names(workspace, reference, field, {})[name])


def load_names(workspace: Workspace, reference: str, field: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's names, among them the one that `reference` names. `given` values take the place of the file's own.

    The file is imported again only when it, or a module beside it, has changed.
    """
    global _folder
    file = registered_file(workspace, reference, field)
    name = reference.rpartition(":")[2].partition(".")[0]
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
    """The path on this worker of the file in `reference`. `field` is the spec's key, for the error."""
    name = reference.rpartition(":")[0]
    if name not in workspace.code:
        raise CodeError(
            f"{name} is not among the files registered with this worker. {suggest(name, workspace.code)}", field
        )
    return workspace.code[name].resolve()


def explain(error: BaseException, file: Path) -> str:
    """Describes an error in one line, which begins with the place in the user's code that raised it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    frame = _innermost(traceback.extract_tb(error.__traceback__), file)
    place = f"{Path(frame.filename).name}, line {frame.lineno}" if frame else file.name
    message = " ".join(str(error).split())[:_LONGEST_MESSAGE]
    return f"{place}: {type(error).__name__}: {message}"


def _execute(file: Path, tree: ast.Module, values: dict[str, Any], field: str) -> ModuleType:
    """Runs `tree` as the module of `file`, with `values` among its global names from the start."""
    name = file.stem
    # A file called random.py must not take the place of a module that is in use.
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file):
        name = f"_user_{name}"
    module = ModuleType(name)
    package = ".".join(file.parent.relative_to(import_root(file)).parts)
    vars(module).update(values, __file__=str(file), __package__=package)
    sys.modules[module.__name__] = module
    linecache.checkcache()
    with _faults_named(file, field), no_search_or_training(), no_arguments_or_bytecode(file), contained():
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _faults_named(file: Path, field: str) -> Iterator[None]:
    """Turns whatever stops the import of `file` into a CodeError that names the line and says what to do."""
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
        mend = ""
        if isinstance(error, ModuleNotFoundError):
            mend = " Install it where the worker runs."
        elif isinstance(error, OSError) and file.is_file():
            mend = " If the model needs only a value from that line, give it by its name under `model.arguments`."
        raise CodeError(f"{file.name} cannot be imported. {explain(error, file).rstrip('.')}.{mend}", field) from error


def _innermost(frames: Iterable[_Frame], file: Path) -> _Frame | None:
    """The innermost frame that is in the user's code.

    Any file outside the libraries counts, since a function sent by `cnntune.tune` lies in no registered folder.
    """

    def is_users(name: str) -> bool:
        path = Path(name)
        if path == file or name in ("<string>", "<stdin>"):
            return True
        is_library = _LIBRARY_FOLDERS & set(path.parts) or any(map(path.is_relative_to, _OUR_FOLDERS))
        return not is_library and not name.startswith("<frozen") and not path.name.startswith("__autograph")

    return next((frame for frame in reversed(list(frames)) if is_users(frame.filename)), None)


def _stamp(file: Path) -> tuple[int, int] | None:
    """The file's modification time and size, or None if it is gone."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
