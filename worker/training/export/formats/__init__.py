"""A module for each format. Its `write` converts a model, and its `run` opens the result in the format's runtime."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Runner = Callable[[NDArray[Any]], NDArray[Any]]
"""From a batch of one sample to its outputs."""
