"""The private names of KerasTuner that a trainer uses as it loads."""

from importlib import import_module
from typing import Any

from keras_tuner.src.tuners import bayesian


class _ScikitLearnOnFirstUse:
    def __getattr__(self, name: str) -> Any:
        return import_module(f"sklearn.{name}")


def supply_scikit_learn() -> None:
    """Lets the Bayesian oracle find scikit-learn, which is hidden while a trainer loads since it takes 0.7 s."""
    bayesian.sklearn = bayesian.sklearn or _ScikitLearnOnFirstUse()
