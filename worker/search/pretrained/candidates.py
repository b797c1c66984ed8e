"""Describes points of the space by what they are, whatever their parameters are called."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, permutations
from json import loads

import numpy as np

from cnntune.spec.backbones.sections import FEWEST_OF_A_CLASS, ChosenBackbone, Head, Mirror, Pretrained
from cnntune.spec.backbones.source import Backbones, pretrained_size
from cnntune.spec.base import Params
from cnntune.spec.errors import InputError
from cnntune.spec.language.space import Parameter, point_key
from cnntune.spec.language.tree import Slot
from cnntune.spec.noise import size_handicap
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.search.pretrained import prior

_MOST_LISTED = 16
_POSITIONS = (0.1, 0.3, 0.45, 0.6, 0.9)
"""Where a parameter with more values than that is tried."""
_EFFECT_PLACES = {name: place for place, name in enumerate(prior.EFFECTS)}


@dataclass(frozen=True)
class SplitSizes:
    """Roughly: groups may shift the drawn shares."""

    train: float
    validation: float
    test: float
    unlabelled: float = 0

    @classmethod
    def of(cls, plan: SearchPlan) -> "SplitSizes":
        shares, own = plan.spec.dataset, plan.info.own_split
        pool = own.get("train", plan.info.samples)
        drawn = 0 if "validation" in own else pool
        validation, test = own.get("validation", shares.validation * drawn), own.get("test", shares.test * drawn)
        train = pool - shares.validation * drawn - (0 if "test" in own else test)
        return cls(max(train, 1), max(validation, 1), test if shares.test else 0, plan.info.unlabelled)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A pretrained model or, with no backbones, more work on networks from scratch."""

    params: Params
    terms: np.ndarray
    """A row of the prior's effects for each backbone, with the head's in every row."""
    backbones: tuple[ChosenBackbone, ...] = ()
    recipe: Recipe = field(default_factory=Recipe)
    is_solved: bool = False
    share: float = 1.0
    """Of the training samples or, from scratch, of the epochs."""
    parameter_count: int = 1
    flops: int = 1
    head: Head = field(default_factory=Head)
    teacher: ChosenBackbone | None = None
    handicap: float = size_handicap(1, 1)
    """What its size and its speed add to its log error, when it is compared with others."""
    file_seconds: float = 0.0
    """For one sample in the runtime that `search.deploy` names."""

    @cached_property
    def frozen_passes(self) -> tuple[tuple[ChosenBackbone, Mirror], ...]:
        """Each backbone with each mirror image that it is run on, the teacher's last."""
        own = [(each, mirror) for each in self.backbones for mirror in self.head.mirrors]
        taught = self.head.mirrors[: 1 if self.is_solved else None]
        return (*own, *((self.teacher, mirror) for mirror in taught if self.teacher))

    @cached_property
    def features(self) -> tuple[tuple[object, ...], ...]:
        """What is cached for each backbone and mirror image."""
        return tuple(
            (each.name, each.frozen, each.zoom, each.fit, mirror, self.recipe.preparation)
            for each, mirror in self.frozen_passes
        )

    @cached_property
    def identity(self) -> str:
        """Points that differ only in values of no effect, such as those of a backbone that is left out, share it."""
        return repr((Pretrained(backbone=self.backbones, head=self.head, teacher=self.teacher).document(), self.recipe))


def from_scratch(progress: float) -> Candidate:
    return Candidate({}, _row(prior.scratch_terms(progress))[None], share=progress)


class Candidates:
    def __init__(self, plan: SearchPlan) -> None:
        assert isinstance(plan.source, Backbones)
        self._plan, self._source = plan, plan.source
        self.sizes = SplitSizes.of(plan)
        resolutions = (each.get("resolution") for each in plan.source.compiled.model["backbone"])
        self._switches = {each.name for each in resolutions if isinstance(each, Slot)}
        """The parameters that leave a backbone out when they are 0."""
        self._may_go_untaught = isinstance(plan.source.compiled.model.get("teacher", {}).get("resolution"), Slot)
        self._described = lru_cache(maxsize=20_000)(self._describe)
        self._neighbours = lru_cache(maxsize=500)(self._list_neighbours)

    def at(self, params: Params) -> Candidate | None:
        """None for a point that has no backbone, or is plainly over a limit."""
        return self._described(point_key(params))

    def around(self, params: Params, position: float) -> Iterator[Candidate]:
        """Those that differ in one parameter. `position` is one more place at which to try a wide range."""
        yield from self._neighbours(point_key(params))
        for parameter in self._plan.space.parameters:
            is_wide = parameter.name in params and not _is_listed(parameter)
            if is_wide and (candidate := self._changed(params, parameter.name, parameter.from_unit(position))):
                yield candidate

    def _list_neighbours(self, key: str) -> list[Candidate]:
        params = loads(key)
        active = (parameter for parameter in self._plan.space.parameters if parameter.name in params)
        changed = (self._changed(params, parameter.name, value) for parameter in active for value in _values(parameter))
        swapped = self._swapped(params) if self._plan.spec.search.deploy else ()
        return list(filter(None, chain(changed, swapped)))

    def _changed(self, params: Params, name: str, value: object) -> Candidate | None:
        """A parameter that the change brings in takes its middle value."""
        wanted = params | {name: value}
        return self.at(
            self._plan.space.point(lambda each: wanted[each.name] if each.name in wanted else each.from_unit(0.5))
        )

    def _swapped(self, params: Params) -> Iterator[Candidate | None]:
        """One backbone in place of another. Under a tight limit, the two together are no step on the way."""
        switches = [each for each in self._plan.space.parameters if each.name in self._switches & params.keys()]
        for used, unused in permutations(switches, 2):
            if params[used.name] and not params[unused.name]:
                yield from (self._changed(params | {used.name: 0}, unused.name, value) for value in _values(unused))

    def _describe(self, key: str) -> Candidate | None:
        params = loads(key)
        try:
            model = self._source.model(params)
            recipe = self._plan.recipe(params) if model else None
        except InputError:
            return None
        if not (model and recipe and model.backbones):
            return None
        size = pretrained_size(model, self._plan.info)
        if self._plan.exceeded_limit(size) or self._plan.space.out_of_bounds(params):
            return None
        # It would teach a solved head nothing, so the point is the same as that without it.
        if model.taught_by and model.is_solved and not self.sizes.unlabelled and self._may_go_untaught:
            return None
        fewest = FEWEST_OF_A_CLASS * max(len(self._plan.info.classes), 1)
        share = min(max(model.head.share, fewest / self.sizes.train), 1)
        taught = prior.teacher_terms(model, recipe, self.sizes.unlabelled / (share * self.sizes.train))
        head = _row(prior.head_terms(model.head, share) | prior.flip_terms(model, recipe) | taught)
        on_sound = self._plan.info.audio is not None
        own_terms = (prior.backbone_terms(each, recipe, share, on_sound=on_sound) for each in model.backbones)
        terms = np.array([head + _row(each) for each in own_terms])
        deploy = self._plan.spec.search.deploy
        return Candidate(
            params=params,
            terms=terms,
            backbones=tuple(model.backbones),
            recipe=recipe,
            is_solved=model.is_solved,
            share=share,
            parameter_count=size.parameter_count,
            flops=size.flops,
            head=model.head,
            teacher=model.taught_by,
            # Within a device's limits, a smaller model is no better.
            handicap=size_handicap(1, 1) if deploy and deploy.has_limits else size_handicap(*size[:2]),
            file_seconds=self._plan.footprint(size).milliseconds / 1000,
        )


def _is_listed(parameter: Parameter) -> bool:
    return 0 < (parameter.count or 0) <= _MOST_LISTED


def _values(parameter: Parameter) -> list[object]:
    if _is_listed(parameter):
        return [parameter.value_at(index) for index in range(parameter.count or 0)]
    return [parameter.from_unit(position) for position in _POSITIONS]


def _row(terms: prior.Terms) -> np.ndarray:
    row = np.zeros(len(_EFFECT_PLACES))
    row[[_EFFECT_PLACES[name] for name in terms]] = list(terms.values())
    return row
