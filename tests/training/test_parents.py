"""A trial that starts from a parent's checkpoint keeps the weights, and trains with its own values."""

from dataclasses import replace

import pytest

from tests.training.trials import assign, train


@pytest.mark.parametrize("engine", ["fast", "keras"])
@pytest.mark.parametrize("optimizer", ["Adam", "RMSprop"])
def test_a_child_trains_at_its_own_rate(trainer, ten_digits, engine, optimizer):
    def at(rate):
        return assign(ten_digits, engine=engine, batch_size=32, optimizer={"type": optimizer, "learning_rate": rate})

    parent = train(trainer, at(1e-2), pause_after=1)
    child = train(trainer, replace(at(1e-9), inherited_epochs=1), parent.state)
    assert child.profile.engine == engine
    assert [epoch["val_loss"] for epoch in child.curve] == [pytest.approx(parent.curve[0]["val_loss"], abs=1e-4)]
