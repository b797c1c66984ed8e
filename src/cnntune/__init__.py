"""cnntune finds the best convolutional network for a labelled data set."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cnntune.cli.public import *  # noqa: F403
    from cnntune.cli.tuning.stand_in.tuner import Tuner as Tuner
    from cnntune.worker.training.backbones.public import backbone as backbone

# Loaded on first use: every cnntune process imports this package, and few of them need the SDK.
_PUBLIC = "cnntune.cli.public"
_WITH_TENSORFLOW = {
    "backbone": "cnntune.worker.training.backbones.public",
    "Tuner": "cnntune.cli.tuning.stand_in.tuner",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("cnntune")
    if name in _WITH_TENSORFLOW:
        return getattr(import_module(_WITH_TENSORFLOW[name]), name)
    # Python looks for a subpackage such as `spec` here first, and that must not load the SDK.
    may_be_public = name[0].isupper() or name in ("__all__", "tune")
    if may_be_public and hasattr(import_module(_PUBLIC), name):
        return getattr(import_module(_PUBLIC), name)
    raise AttributeError(f"module 'cnntune' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(import_module(_PUBLIC).__all__)
