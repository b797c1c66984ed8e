"""All that training does differently for classification, multi-label data and regression."""

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.tasks.base import Task
from cnntune.worker.training.tasks.classification import Classification
from cnntune.worker.training.tasks.multilabel import Multilabel
from cnntune.worker.training.tasks.regression import Regression

_TASKS: dict[str, type[Task]] = {"classification": Classification, "multilabel": Multilabel, "regression": Regression}


def task_for(info: DatasetInfo) -> Task:
    return _TASKS[info.task](info)
