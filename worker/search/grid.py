"""`grid`: every point once, in order."""

from itertools import islice

from cnntune.spec.base import Params
from cnntune.worker.search.points import seeded
from cnntune.worker.search.policy import Problem, Situation, Start
from cnntune.worker.search.trials import FullLengthPolicy


class GridPolicy(FullLengthPolicy):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._rest = iter(problem.space.points())
        self._ahead: list[Params] = []

    def propose(self, situation: Situation) -> Start | None:
        # Workers that collided spread over the next few points, so that they do not collide again.
        window = 2 * situation.workers if situation.salt else 1
        random = seeded(self.problem, situation)
        while True:
            self._ahead += islice(self._rest, max(window - len(self._ahead), 0))
            if not self._ahead:
                return None
            place = random.randrange(min(window, len(self._ahead)))
            if self.points.is_open(self._ahead[place]):
                return self.start(self._ahead[place])
            del self._ahead[place]
