"""A module for each format. Its `write` converts a model, and its `run` opens the result in the format's runtime."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

FEWEST_ROUNDED = 4096
"""A layer with fewer weights keeps them in full. Such layers hold little of a model's size, and much of the error."""

Runner = Callable[[NDArray[Any]], NDArray[Any]]
"""From a batch of one sample to its outputs."""
