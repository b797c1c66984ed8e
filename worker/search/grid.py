"""`grid`: every point once, in order, except past a vast stretch of points that cannot start."""

from dataclasses import replace
from itertools import filterfalse, islice

from cnntune.spec.base import Params
from cnntune.worker.search.points import seeded, while_in_time
from cnntune.worker.search.policy import Problem, Situation, Start
from cnntune.worker.search.trials import FullLengthPolicy

_MOST_SKIPPED = 2_000


class GridPolicy(FullLengthPolicy):
    def __init__(self, problem: Problem) -> None:
        super().__init__(replace(problem, space=problem.space.grid()))
        self._rest = filterfalse(self.points.is_tried, self.problem.space.points())
        self._ahead: list[Params] = []

    def propose(self, situation: Situation) -> Start | None:
        # Workers that collided spread over the next few points, so that they do not collide again.
        window = 2 * situation.workers if situation.salt else 1
        random = seeded(self.problem, situation)
        for _ in while_in_time(range(_MOST_SKIPPED)):
            self._ahead += islice(self._rest, max(window - len(self._ahead), 0))
            if not self._ahead:
                return None
            place = random.randrange(min(window, len(self._ahead)))
            if self.points.is_open(self._ahead[place]):
                return self.start(self._ahead[place])
            del self._ahead[place]
        return self.start(self.points.draw(random))
