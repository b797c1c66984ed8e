"""What a search takes over from the one that it continues."""

import math
from typing import Any

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.spec.language.tree import Slot
from cnntune.spec.plan import SearchPlan

Document = dict[str, Any]

_OWN_DATASET_KEYS = ("source", "sides_from", "corrections")
_OWN_SEARCH_KEYS = ("start_with", "start_from", "continue_from", "target")
"""These keys, and those of `dataset` above, are never taken over from the earlier spec."""
_BUDGETS = ("max_minutes", "max_trials")
_REDUCTION = 4
"""The epochs and the learning rate are divided by this: a trained model only has to take in new samples."""
_TRIED_VALUES = 64
"""How finely a parameter is scanned for its value that is nearest to a wanted one."""


def continued(document: Document, earlier: Document) -> Document:
    """Fills in from the `earlier` spec whatever `document` leaves out. Any new budget replaces all of the old.

    >>> earlier = {"dataset": {"source": "old", "seed": 3}, "search": {"max_minutes": 9, "objective": "val_auc"}}
    >>> continued({"dataset": {"source": "new"}, "search": {"max_trials": 2}}, earlier)
    {'dataset': {'seed': 3, 'source': 'new'}, 'search': {'objective': 'val_auc', 'max_trials': 2}}
    """
    search = document.get("search", {})
    left_out: tuple[str, ...] = _OWN_SEARCH_KEYS
    if search.keys() & _BUDGETS:
        left_out += _BUDGETS
    sections = {
        "dataset": _without(earlier["dataset"], _OWN_DATASET_KEYS) | document["dataset"],
        "search": _without(earlier.get("search", {}), left_out) | search,
    }
    if inherits_space(document):
        sections |= {key: earlier[key] for key in ("model", "training") if key in earlier}
    return document | sections


def inherits_space(document: Document) -> bool:
    """Whether the spec says nothing of its model and its training, and so takes the earlier search's."""
    return not ("model" in document or document.get("training") or document.get("search", {}).get("from_scratch"))


def child_point(plan: SearchPlan, winner: Params) -> Params:
    """The earlier winner's values, with a shorter and gentler training where the space has one."""
    training = plan.compiled.training
    reduced = [training.get("epochs")]
    optimizer = training.get("optimizer")
    if isinstance(optimizer, dict):
        reduced.append(optimizer.get("learning_rate"))
    names = [slot.name for slot in reduced if isinstance(slot, Slot) and slot.name in winner]
    by_name = {parameter.name: parameter for parameter in plan.space.parameters}
    return winner | {name: _nearest(by_name[name], winner[name] / _REDUCTION) for name in names}


def _nearest(parameter: Parameter, wanted: float) -> Any:
    values = (parameter.from_unit(step / _TRIED_VALUES) for step in range(_TRIED_VALUES + 1))
    return min(values, key=lambda value: abs(math.log(value / wanted)))


def _without(section: Document, keys: tuple[str, ...]) -> Document:
    return {key: value for key, value in section.items() if key not in keys}
