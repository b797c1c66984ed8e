"""Turns a function or a HyperModel that lives in this process into a file that its own workers can import."""

import hashlib
import io
import marshal
import sys
import threading
from importlib import import_module
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from cnntune.spec.errors import InputError

_SOURCE = '''"""The {name} that was given to cnntune. Importing this runs its code, as with any Python file."""

import sys
from pathlib import Path

import cloudpickle

# {digest}
sys.path.extend(folder for folder in {folders!r} if folder not in sys.path)
{name} = cloudpickle.loads(Path(__file__).with_suffix(".pickle").read_bytes())
'''
_LOCK = type(threading.Lock())
_KEPT_DATASET_ATTRIBUTES = ("class_names", "file_paths", "element_spec")


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # `from tensorflow import keras` gives a stand-in for the module, which cloudpickle does not know.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return import_module, (value.__name__,)
        # cloudpickle would drop the file's name, which errors need. Version 2 gives the same bytes in every run.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value, 2),)
        # A build function often reads `generator.num_classes` or `train_ds.class_names`. Such a generator holds a lock,
        # and neither a lock nor a `tf.data.Dataset` can be pickled.
        if isinstance(value, _LOCK):
            return _new_lock, ()
        if hasattr(type(value), "as_numpy_iterator"):
            attributes = {name: getattr(value, name) for name in _KEPT_DATASET_ATTRIBUTES if hasattr(value, name)}
            return SimpleNamespace, (), attributes
        return super().reducer_override(value)


def _new_lock() -> Any:
    return threading.Lock()


def write_code(value: Any, name: str, argument: str, folder: Path) -> str:
    """Pickles a value into the folder, beside a Python file that loads it as `name`, and returns `file.py:name`.

    `argument` is the argument by which the user gave the value, for an error to name.
    """
    pickled = io.BytesIO()
    try:
        _Pickler(pickled).dump(value)
    except Exception as error:
        raise InputError(
            f"It cannot be sent to the workers, for something that it refers to ({type(error).__name__}: {error}). "
            "Make that inside the function, or put the function in a file of its own and import it.",
            argument,
        ) from error
    folders = [str(Path(entry).absolute()) for entry in sys.path]
    file = folder / f"tuned_{name}.py"
    file.with_suffix(".pickle").write_bytes(pickled.getbuffer())
    # With the digest in it, this file changes whenever the code does, which is what resuming a search goes by.
    digest = hashlib.sha256(pickled.getbuffer()).hexdigest()
    file.write_text(_SOURCE.format(folders=folders, name=name, digest=digest), encoding="utf-8")
    return f"{file}:{name}"
