"""Chooses the next pretrained model, from the time left, the measured pace and the scores so far.

1. The quick backbone alone, for a good model at once.
2. A timing of a strong one: from one CPU to the next, its speed differs otherwise than the quick one's does.
3. Where the time is too short for all the strong backbones but long enough to compare them, a probe of each.
4. Each strong backbone in turn joins the others, at the highest resolution that fits.
5. Fine-tuning, as deep and as long as fits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.compiling import ORIGIN, PRETRAINED
from cnntune.spec.backbones.sections import ChosenBackbone
from cnntune.spec.base import Params
from cnntune.spec.defaults.backbones import FINE_TUNE, SHARE, SHRINKAGE, TUNING_EPOCHS
from cnntune.spec.language.space import Choice
from cnntune.spec.plan import SearchPlan
from cnntune.worker.search.policy import Problem, Situation, Start, TrialView, Wait
from cnntune.worker.search.stages.pace import Pace, Sides, sides_of
from cnntune.worker.search.trials import merit

_FIRST_SECONDS, _FIRST_SHARE = 22.0, 0.45
_USABLE_TIME = 0.95
_FULL_SIDE, _PROBE_SIDE, _WORTHWHILE_SIDE = 224, 128, 160
_PROBE_SAMPLES, _PROBE_TIME = 500, 0.12
_MOST_MISJUDGED = 1.5
_SHRINKAGE_FACTORS = (1, 1 / 3, 3, 1 / 10, 10, 0.55, 1.8, 5.5)
_FIRST_SHRINKAGE = 0.4
_TIMING_SHRINKAGE = 97
"""No head gets this, so a timing never takes the point that a probe needs."""
_LEAST_HEADS = 3
_TRIALS_FOR_STEPS = 5
"""With no more trials left than this, none goes to a second head on the same features."""
_LONGEST_TESTING = 12.0
"""A fine-tuned winner's pass over the test split comes after the budget."""


@dataclass
class Steps:
    problem: Problem
    plan: SearchPlan
    situation: Situation
    trials: Sequence[TrialView]
    """The pretrained ones."""
    seconds: float

    def __post_init__(self) -> None:
        self._values = {each.name: each.values for each in self.plan.space.parameters if isinstance(each, Choice)}
        self._quick, *self._strong = (name for name in self._values if name in CATALOGUE)
        frozen = [trial for trial in self.trials if not trial.params[FINE_TUNE]]
        self._timings = [trial for trial in frozen if trial.note.get("timing")]
        self._frozen = [trial for trial in frozen if not trial.note.get("timing")]
        self._steps = [trial for trial in self._frozen if not trial.note.get("probe")]
        self._pace = Pace(self.plan, frozen, self.situation.workers)
        self._time = _USABLE_TIME * self.seconds

    def next(self) -> Start | Wait | None:
        """None when no pretrained model is worth the time."""
        if not self._steps:
            return self._first()
        last = self._steps[-1].params
        heads = [each for each in self._steps if each.params | {SHRINKAGE: 0} == last | {SHRINKAGE: 0}]
        if head := self._another_head(heads):
            return head
        if all(each.state.pending for each in heads) or (
            any(each.state.pending and each.note.get("probe") for each in self._frozen) and not self._probe()
        ):
            return Wait()
        sound = [each for each in self._steps if each.curve and not each.state.broken]
        if not sound:
            return None
        sides, share = sides_of(sound[-1]), sound[-1].params[SHARE]
        return (
            self._more_samples(sides, share)
            or self._timing(share)
            or self._probe()
            or self._join(sides, share)
            or self._tune(sides, share)
        )

    def is_costly(self, start: Start) -> bool:
        """It is neither a timing, nor a probe, nor another head on features that are there already."""
        is_new = start.params[FINE_TUNE] or all(sides_of(start) != sides_of(trial) for trial in self._steps)
        return bool(is_new and not start.note.get("probe") and not start.note.get("timing"))

    def _first(self) -> Start | None:
        options = list(self._quick_options())
        for seconds, order in ((min(_FIRST_SECONDS, _FIRST_SHARE * self.seconds), 1), (self._time, -1)):
            for side, share in options[::order]:
                if self._pace.frozen(self._quick, side, share) <= seconds:
                    return self._start({self._quick: side}, share)
        # However short the budget, a search gives a model, and this is the quickest one.
        enough = (
            option for option in options[::-1] if option[1] * self._pace.train >= _PROBE_SAMPLES or option[1] == 1
        )
        return next((self._start({self._quick: side}, share) for side, share in enough), None)

    def _quick_options(self) -> Iterator[tuple[int, float]]:
        """Best first. All of the samples count for more than fine detail, but the coarsest pictures teach little."""
        sides = [side for side in self._sides(self._quick) if self._is_allowed({self._quick: side})]
        fair = [side for side in sides if side >= 96] or sides
        yield from ((side, 1) for side in fair)
        yield from ((side, share) for side in fair[-1:] for share in sorted(self._values[SHARE], reverse=True)[1:])

    def _more_samples(self, sides: Sides, share: float) -> Start | None:
        """A large data set's first model had only a part of it."""
        if share < 1 and len({each.params[SHARE] for each in self._steps}) == 1 and list(sides) == [self._quick]:
            for side, more in self._quick_options():
                time = self._time * (0.3 if side > sides[self._quick] else 1)
                if more > share and self._pace.frozen(self._quick, side, more) <= time:
                    return self._start({self._quick: side}, more)
        return None

    def _another_head(self, heads: list[TrialView]) -> Start | None:
        """Workers on heads for the same features share the computing of them, so each worker gets one."""
        is_computing = not any(each.curve for each in heads) and any(each.state.pending for each in heads)
        wanted = max(self.situation.workers if is_computing else 0, _LEAST_HEADS)
        is_hurried = (self.situation.trials_left or _TRIALS_FOR_STEPS + 1) <= _TRIALS_FOR_STEPS
        if len(heads) >= min(wanted, len(_SHRINKAGE_FACTORS)) or is_hurried or any(each.state.broken for each in heads):
            return None
        shrinkage = heads[0].params[SHRINKAGE] * _SHRINKAGE_FACTORS[len(heads)]
        return self._start(sides_of(heads[0]), heads[0].params[SHARE], {SHRINKAGE: float(f"{shrinkage:.2g}")})

    def _timing(self, share: float) -> Start | Wait | None:
        if any(each.state.pending for each in self._timings):
            return Wait()
        if self._timings or not self._strong or self.situation.trials_left is not None:
            return None
        name = self._strong[0]
        if self._pace.frozen(name, self._sides(name)[-1], share) > _MOST_MISJUDGED * self._time:
            return None
        sides = {name: self._sides(name, _PROBE_SIDE)[0]}
        start = self._start(sides, min(self._values[SHARE]), {SHRINKAGE: _TIMING_SHRINKAGE}, timing=True)
        return start and replace(start, until_epoch=0)

    def _probe(self) -> Start | None:
        probed = {name for each in self._frozen if each.note.get("probe") for name in sides_of(each)}
        sides = {name: self._sides(name, _PROBE_SIDE)[0] for name in self._strong if self._sides(name, _PROBE_SIDE)}
        share = min((each for each in self._values[SHARE] if each * self._pace.train >= _PROBE_SAMPLES), default=1)
        if not probed:
            cost = sum(self._pace.frozen(name, side, share, probe=True) for name, side in sides.items())
            whole = sum(self._pace.frozen(name, self._sides(name, _FULL_SIDE)[0], 1) for name in sides)
            is_joined = any(len(sides_of(each)) > 1 for each in self._steps)
            if len(sides) < 2 or is_joined or whole <= self._time or cost > _PROBE_TIME * self._time:
                return None
        starts = (self._start({name: sides[name]}, share, probe=True) for name in sides if name not in probed)
        return next(filter(None, starts), None)

    def _join(self, sides: Sides, share: float) -> Start | None:
        tried = {name for each in self._steps for name in sides_of(each)}
        waiting = [name for name in self._ranked() if name not in tried]
        for index, name in enumerate(waiting):
            # Beyond its own resolution a backbone gains less than a second one adds.
            later = sum(self._pace.frozen(each, _WORTHWHILE_SIDE, share) for each in waiting[index + 1 :])
            # Under a limit on size, a strong backbone may fit only alone.
            for others in (sides, {}):
                for side in self._sides(name):
                    fits = self._pace.frozen(name, side, share) + later * (side > _FULL_SIDE) <= self._time
                    if fits and (start := self._start(others | {name: side}, share)):
                        return start
        return None

    def _tune(self, sides: Sides, share: float) -> Start | None:
        tuned = {name for each in self.trials if each.params[FINE_TUNE] for name in sides_of(each)}
        for name in [*self._ranked()[:1], self._quick]:
            if name in tuned or name not in sides:
                continue
            side = self._sides(name, min(sides[name], _FULL_SIDE))[0]
            if self._pace.testing(name, side) > _LONGEST_TESTING:
                continue
            lengths = sorted(self._values[TUNING_EPOCHS], reverse=True)
            for depth in filter(None, reversed(self._values[FINE_TUNE])):
                seconds = share * self._pace.epoch(ChosenBackbone(name=name, resolution=side, fine_tune=depth))
                # One more epoch stands for the features and the head that come first.
                if epochs := next((each for each in lengths if (each + 1) * seconds <= self._time), None):
                    return self._start({name: side}, share, {FINE_TUNE: depth, TUNING_EPOCHS: epochs})
        return None

    def _ranked(self) -> list[str]:
        """The strong backbones, by their probes where they had any."""
        probes = [each for each in self._frozen if each.note.get("probe")]
        scores = {name: merit(self.problem, each) for each in probes for name in sides_of(each)}
        return sorted(self._strong, key=lambda name: -scores.get(name, 0.0))

    def _sides(self, name: str, most: int = 10_000) -> list[int]:
        """Highest first."""
        sides = sorted(filter(None, self._values[name]), reverse=True)
        return [side for side in sides if side <= most] or sides[-1:]

    def _is_allowed(self, sides: Sides) -> bool:
        return self.problem.estimate(self._point(sides, 1, {})) is not None

    def _start(self, sides: Sides, share: float, more: Params | None = None, **note: Any) -> Start | None:
        params = self._point(sides, share, more or {})
        estimate = self.problem.estimate(params)
        is_open = estimate and all(params != trial.params for trial in self.trials)
        return Start(params, estimate.epochs, note) if estimate and is_open else None

    def _point(self, sides: Sides, share: float, more: Params) -> Params:
        best = max(self._steps, key=lambda trial: merit(self.problem, trial), default=None)
        wanted: Params = {name: sides.get(name, 0) for name in (self._quick, *self._strong)}
        wanted |= {ORIGIN: PRETRAINED, FINE_TUNE: 0, SHARE: share}
        wanted |= {SHRINKAGE: best.params[SHRINKAGE] if best else _FIRST_SHRINKAGE} | more
        return self.plan.space.point(
            lambda each: each.own_form(wanted[each.name]) if each.allows(wanted.get(each.name)) else each.from_unit(0.5)
        )
