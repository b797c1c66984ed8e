"""Builds and trains Keras models. Import this before TensorFlow, which reads these variables once."""

import os
import platform
import sys
from importlib import import_module

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if platform.machine().lower() in ("x86_64", "amd64"):
    # TensorFlow leaves oneDNN off on some CPUs where it is much the faster.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# The thread that runs a kernel takes a share of its work, instead of sleeping until the pool has done it all.
os.environ.setdefault("TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD", "1")


def _load_without(extras: tuple[str, ...]) -> None:
    """Keras and KerasTuner import these if they can, which takes a third of their loading time."""
    hidden = [name for name in extras if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module("keras_tuner")
    finally:
        for name in hidden:
            del sys.modules[name]


_load_without(("scipy", "sklearn", "pandas", "matplotlib", "IPython"))
