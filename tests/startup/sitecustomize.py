"""Copies the log of fall-backs to the file that `tests/conftest.py` reads after each test.

Python runs this as it starts, in every process that inherits the tests' PYTHONPATH.
"""

import logging
import os

if path := os.environ.get("TEST_FALLBACK_LOG"):
    logging.getLogger("cnntune.worker.training.engines.fallbacks").addHandler(logging.FileHandler(path, delay=True))
