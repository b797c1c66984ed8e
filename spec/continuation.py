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
_BUDGETS = ("max_minutes", "max_trials")
_SHORTER = 4
"""A trained model needs this many times fewer epochs, at this many times less of a rate, to take in new samples."""
_TRIED_VALUES = 64


def continued(document: Document, earlier: Document) -> Document:
    """A spec that says no more than `document` does is the `earlier` one again. Whatever it does say stands.

    >>> earlier = {"dataset": {"source": "old", "seed": 3}, "search": {"max_minutes": 9, "objective": "val_auc"}}
    >>> continued({"dataset": {"source": "new"}, "search": {"max_trials": 2}}, earlier)
    {'dataset': {'seed': 3, 'source': 'new'}, 'search': {'objective': 'val_auc', 'max_trials': 2}}
    """
    search = document.get("search", {})
    left_out = _OWN_SEARCH_KEYS + (_BUDGETS if search.keys() & _BUDGETS else ())
    sections = {
        "dataset": _without(earlier["dataset"], _OWN_DATASET_KEYS) | document["dataset"],
        "search": _without(earlier.get("search", {}), left_out) | search,
    }
    if inherits_space(document):
        sections |= {key: earlier[key] for key in ("model", "training") if key in earlier}
    return document | sections


def inherits_space(document: Document) -> bool:
    return not ("model" in document or document.get("training") or document.get("search", {}).get("from_scratch"))


def child_point(plan: SearchPlan, winner: Params) -> Params:
    """The earlier winner's values, with a shorter and gentler training where the space has one."""
    training, by_name = plan.compiled.training, {parameter.name: parameter for parameter in plan.space.parameters}
    optimizer = training.get("optimizer")
    rate = optimizer.get("learning_rate") if isinstance(optimizer, dict) else None
    names = [slot.name for slot in (training.get("epochs"), rate) if isinstance(slot, Slot) and slot.name in winner]
    return winner | {name: _nearest(by_name[name], winner[name] / _SHORTER) for name in names}


def _nearest(parameter: Parameter, wanted: float) -> Any:
    values = (parameter.from_unit(step / _TRIED_VALUES) for step in range(_TRIED_VALUES + 1))
    return min(values, key=lambda value: abs(math.log(value / wanted)))


def _without(section: Document, keys: tuple[str, ...]) -> Document:
    return {key: value for key, value in section.items() if key not in keys}
