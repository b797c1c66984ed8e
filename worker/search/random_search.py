"""`random`: KerasTuner's random oracle."""

from keras_tuner.oracles import RandomSearchOracle

from cnntune.worker.search.oracles import OBJECTIVE, cursor, restore_draws, to_params, unit_space
from cnntune.worker.search.points import seeded
from cnntune.worker.search.policy import Situation, Start
from cnntune.worker.search.trials import FullLengthPolicy


class RandomPolicy(FullLengthPolicy):
    def propose(self, situation: Situation) -> Start | None:
        space = self.problem.space
        oracle = RandomSearchOracle(OBJECTIVE, seed=1, hyperparameters=unit_space(space))
        restore_draws(oracle, self.problem, situation, self.points)
        positions = oracle.populate_space("next")["values"]
        # The oracle gives up while open points remain.
        params = to_params(space, positions) if positions else self.points.draw(seeded(self.problem, situation))
        return self.start(params, cursor=cursor(oracle))
