"""`random`: KerasTuner's random oracle."""

from cnntune.worker.search.oracles import CURSOR, cursor, random_oracle, restore_draws, to_params
from cnntune.worker.search.points import seeded
from cnntune.worker.search.policy import Situation, Start
from cnntune.worker.search.trials import FullLengthPolicy


class RandomPolicy(FullLengthPolicy):
    """Draws each point uniformly from those that are open."""

    def propose(self, situation: Situation) -> Start | None:
        space = self.problem.space
        oracle = random_oracle(space)
        restore_draws(oracle, self.problem, situation, self.points)
        positions = oracle.populate_space("next")["values"]
        note = {CURSOR: cursor(oracle)}
        if positions:
            return self.start(to_params(space, positions), **note)
        # The oracle gives up after a few draws, even while open points remain.
        return self.start(self.points.draw(seeded(self.problem, situation)), **note)
