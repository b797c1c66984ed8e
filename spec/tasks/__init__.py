"""The tasks: classification, multi-label classification and regression.

Code elsewhere asks a task's class, and never tests its name. Each layer sees only its own part of a task:

    spec/tasks                    `TaskRules`  its metrics, its output layer, and how an output becomes an answer
    dataset/labelling/encoded.py  `Labels`     its labels as a NumPy array
    worker/training/tasks         `Task`       its loss, the arithmetic of its metrics, and its report

They are apart because the SDK runs without NumPy, and the API without TensorFlow.
"""

from typing import Literal

from cnntune.spec.tasks.base import TaskRules
from cnntune.spec.tasks.classification import ClassificationRules
from cnntune.spec.tasks.multilabel import MultilabelRules
from cnntune.spec.tasks.regression import RegressionRules

TaskName = Literal["classification", "multilabel", "regression"]

TASKS: dict[TaskName, TaskRules] = {
    "classification": ClassificationRules(),
    "multilabel": MultilabelRules(),
    "regression": RegressionRules(),
}
