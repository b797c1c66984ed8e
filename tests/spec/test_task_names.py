"""Code asks a task's class. Only the code that defines the tasks, or that tells which one some data has, names them."""

import ast

from cnntune.spec.tasks import TASKS
from tests.real_data import ROOT

SOURCE = ("api", "cli", "client", "dataset", "models", "runtime", "spec", "worker")
MAY_COMPARE_NAMES = (
    "dataset/labelling/",
    "dataset/readings/",
    "dataset/packed/summary.py",
    "dataset/tabular/packing.py",
    # The program that is exported beside a model imports nothing of cnntune's.
    "worker/training/export/standalone.py",
)


def compares_a_name(file):
    comparisons = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Compare)]
    parts = [part for comparison in comparisons for part in ast.walk(comparison)]
    return any(isinstance(part, ast.Constant) and part.value in TASKS for part in parts)


def test_no_other_file_tests_a_tasks_name():
    files = [file for folder in SOURCE for file in (ROOT / folder).rglob("*.py") if compares_a_name(file)]
    names = [file.relative_to(ROOT).as_posix() for file in files]
    assert names, "The readers compare names, so finding none means that this test has stopped looking."
    assert [name for name in names if not name.startswith(MAY_COMPARE_NAMES)] == []
