"""`grid`: every point once, in order, except after a long run of points that cannot start."""

from dataclasses import replace
from itertools import filterfalse, islice

from cnntune.spec.base import Params
from cnntune.worker.search.points import seeded, while_in_time
from cnntune.worker.search.policy import Problem, Situation, Start
from cnntune.worker.search.trials import FullLengthPolicy

_MOST_SKIPPED = 2_000
"""After so many infeasible points in a row, a random point of the grid starts, so that a decision always ends."""


class GridPolicy(FullLengthPolicy):
    """Starts the first point of the grid that is feasible and has not been tried."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(replace(problem, space=problem.space.grid()))
        self._unlisted = filterfalse(self.points.is_tried, self.problem.space.points())
        self._ahead: list[Params] = []
        """The next points of the grid. One leaves this list once it is seen to be tried or infeasible."""

    def propose(self, situation: Situation) -> Start | None:
        window = 1
        if situation.salt:
            # Workers that collided spread over the next few points, so that they do not collide again.
            window = 2 * situation.workers
        random = seeded(self.problem, situation)
        for _ in while_in_time(range(_MOST_SKIPPED)):
            self._ahead += islice(self._unlisted, max(window - len(self._ahead), 0))
            if not self._ahead:
                return None
            place = random.randrange(min(window, len(self._ahead)))
            if self.points.is_open(self._ahead[place]):
                return self.start(self._ahead[place])
            del self._ahead[place]
        return self.start(self.points.draw(random))
