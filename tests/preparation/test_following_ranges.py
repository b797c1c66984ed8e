"""Ranges that depend on another parameter's value."""

import pytest

from cnntune.spec.errors import ImpossiblePointError, InputError
from cnntune.spec.plan import SearchPlan
from tests.spec.plans import plan_of, values_of
from tests.training.trials import assign

PAIRS = {(8, 4), (16, 4), (16, 8), (24, 4), (24, 8), (24, 12)}


def dense(units):
    return {"type": "Dense", "units": units}


def test_in_a_spec():
    first = {"min": 8, "max": 24, "step": 8, "name": "first"}
    second = {"min": 4, "max": {"ref": "first", "times": 0.5}, "step": 4, "name": "second"}
    plan, built = plan_of([dense(first), dense(second)]), set()
    assert values_of(plan, "second") == [4, 8, 12]
    for point in plan.space.points():
        try:
            plan.blueprint(point)
        except ImpossiblePointError:
            continue
        built.add((point["first"], point["second"]))
    assert built == PAIRS
    with pytest.raises(InputError, match="No parameter is named 'first'"):
        plan_of([dense(second), dense(first)])


def test_in_a_hypermodel(trainer, ten_digits, code):
    code("""
        def build(hp):
            first = hp.Int("first", 8, 24, step=8)
            second = hp.Int("second", 4, first // 2, step=4)
            rate = hp.Float("rate", 0, first / 48)
            return Sequential([Flatten(), Dense(first), Dropout(rate), Dense(second), Dense(10)])
    """)
    plan = assign(ten_digits, hypermodel="models.py:build").plan
    plan = SearchPlan(plan.spec, plan.info, trainer.discover_space(plan))
    assert str(plan.space.parameters[-1]) == "0 to 0.5"
    points = [point for point in plan.space.points(2) if trainer.measure(plan, point)]
    assert {(point["first"], point["second"]) for point in points} == PAIRS
    assert {point["first"] for point in points if point["rate"]} == {24}
