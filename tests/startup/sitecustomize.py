"""Python runs this as it starts, in every process that inherits the tests' PYTHONPATH."""

import atexit
import gc
import logging
import os
import sys

# A user's script that imports TensorFlow would spend a third of that time, and of its exit, on collecting no garbage.
# cnntune's own processes run as modules, and keep the settings that they have outside the tests.
if "-m" not in sys.orig_argv:
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)

# `tests/conftest.py` reads this copy of the log of fall-backs after each test.
if path := os.environ.get("TEST_FALLBACK_LOG"):
    logging.getLogger("cnntune.worker.training.engines.fallbacks").addHandler(logging.FileHandler(path, delay=True))
