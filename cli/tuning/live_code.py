"""Turns a function or a HyperModel that lives in this process into a file that its own workers can import."""

import base64
import io
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from cnntune.spec.errors import InputError

_NAME = "hypermodel"
_SOURCE = '''"""A hypermodel that was given to cnntune.tune. Importing this runs its code, as with any Python file."""

import base64
import sys

import cloudpickle

sys.path.extend(folder for folder in {folders!r} if folder not in sys.path)
{name} = cloudpickle.loads(base64.b64decode({data!r}))
'''


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # `from tensorflow import keras` gives a stand-in for the module, which cloudpickle does not know.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return import_module, (value.__name__,)
        return super().reducer_override(value)


def write_hypermodel(model: Any, folder: Path) -> str:
    """Returns what `model.hypermodel` names it by."""
    pickled = io.BytesIO()
    try:
        _Pickler(pickled).dump(model)
    except Exception as error:
        raise InputError(
            f"It cannot be sent to the workers, for something that it refers to ({type(error).__name__}: {error}). "
            "Make that inside the function, or put the function in a file and give `model='file.py:name'`.",
            "model",
        ) from error
    folders = [str(Path(entry).absolute()) for entry in sys.path]
    file = folder / "tuned_hypermodel.py"
    source = _SOURCE.format(folders=folders, name=_NAME, data=base64.b64encode(pickled.getvalue()))
    file.write_text(source, encoding="utf-8")
    return f"{file}:{_NAME}"
