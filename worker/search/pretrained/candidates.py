"""Describes points of the space by what they are, whatever their parameters are called."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import permutations
from json import dumps, loads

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
from cnntune.spec.text.validation import validate
from cnntune.worker.search.policy import TrialSnapshot
from cnntune.worker.search.pretrained import prior

_MOST_LISTED = 16
"""A point's neighbours have every value of a parameter that has at most so many."""
_POSITIONS = (0.1, 0.3, 0.45, 0.6, 0.9)
"""The positions at which they have a parameter with more values."""
_CACHED_CANDIDATES = 20_000
_CACHED_NEIGHBOURHOODS = 500
_CACHED_RECIPES = 2000
_LEAST_HANDICAP = size_handicap(1, 1)
_NO_AUGMENTATION = Recipe().augmentation
_EFFECT_PLACES = {name: place for place, name in enumerate(prior.EFFECTS)}


@dataclass(frozen=True)
class SplitSizes:
    """About how many samples lie on each side. Keeping groups together may shift the real numbers."""

    train: float
    validation: float
    test: float
    unlabelled: float = 0

    @classmethod
    def of(cls, plan: SearchPlan) -> "SplitSizes":
        shares = plan.spec.dataset
        own = plan.info.own_split
        pool = own.get("train", plan.info.samples)
        # Sides that the data did not come with are drawn from the pool, unless it came with a validation side.
        drawn_from = 0 if "validation" in own else pool
        validation = own.get("validation", shares.validation * drawn_from)
        test = own.get("test", shares.test * drawn_from)
        train = pool - shares.validation * drawn_from
        if "test" not in own:
            train -= test
        if not shares.test:
            test = 0
        return cls(max(train, 1), max(validation, 1), test, plan.info.unlabelled)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A pretrained model or, with no backbones, more work on networks from scratch."""

    params: Params
    terms: np.ndarray
    """A row for each backbone, with a column for each of `prior.EFFECTS`. The head's terms are in every row."""
    backbones: tuple[ChosenBackbone, ...] = ()
    recipe: Recipe = field(default_factory=Recipe)
    is_solved: bool = False
    """Whether its head is fitted in closed form on frozen features, with no gradient descent."""
    share: float = 1.0
    """The share of the training samples that it learns from or, from scratch, the share of its epochs that it gets."""
    parameter_count: int = 1
    flops: int = 1
    head: Head = field(default_factory=Head)
    teacher: ChosenBackbone | None = None
    handicap: float = _LEAST_HANDICAP
    """What its size and its speed add to its log error, when it is compared with others."""
    file_seconds: float = 0.0
    """The time that its exported file takes for one sample, in the runtime that `search.deploy` names."""

    @cached_property
    def is_augmented(self) -> bool:
        return self.recipe.augmentation != _NO_AUGMENTATION

    @cached_property
    def frozen_passes(self) -> tuple[tuple[ChosenBackbone, Mirror], ...]:
        """Each backbone with each mirror image that it is run on, the teacher's last."""
        mirrors = self.head.mirrors
        passes = [(each, mirror) for each in self.backbones for mirror in mirrors]
        if self.teacher and self.is_solved:
            passes.append((self.teacher, mirrors[0]))
        elif self.teacher:
            passes += [(self.teacher, mirror) for mirror in mirrors]
        return tuple(passes)

    @cached_property
    def features(self) -> tuple[tuple[object, ...], ...]:
        """A key for each of its frozen passes. Candidates with an equal key share those cached features."""
        return tuple(
            (each.name, each.frozen, each.zoom, each.fit, mirror, self.recipe.preparation)
            for each, mirror in self.frozen_passes
        )

    @cached_property
    def identity(self) -> str:
        """A key that is equal for points that differ only in values of no effect, such as an unused backbone's."""
        model = Pretrained(backbone=self.backbones, head=self.head, teacher=self.teacher)
        return repr(model.document()) + self.recipe.model_dump_json()


Tried = list[tuple[Candidate, TrialSnapshot]]
"""Trials on backbones, each after its candidate."""


def from_scratch(progress: float) -> Candidate:
    """The candidate for a network from scratch that gets the share `progress` of its epochs."""
    return Candidate({}, _row(prior.scratch_terms(progress))[None], share=progress)


class Candidates:
    """Turns points of one space into candidates, and finds their neighbours."""

    def __init__(self, plan: SearchPlan) -> None:
        assert isinstance(plan.source, Backbones)
        self._plan = plan
        self._source = plan.source
        self.sizes = SplitSizes.of(plan)
        resolutions = (each.get("resolution") for each in plan.source.compiled.model["backbone"])
        self._switches = {each.name for each in resolutions if isinstance(each, Slot)}
        """The parameters that leave a backbone out when they are 0."""
        teacher = plan.source.compiled.model.get("teacher", {})
        self._is_teacher_optional = isinstance(teacher.get("resolution"), Slot)
        self._backbone_row = lru_cache(maxsize=_CACHED_CANDIDATES)(self._compute_backbone_row)
        self._described = lru_cache(maxsize=_CACHED_CANDIDATES)(self._describe)
        self._neighbours = lru_cache(maxsize=_CACHED_NEIGHBOURHOODS)(self._list_neighbours)

    def at(self, params: Params) -> Candidate | None:
        """The candidate at a point. None for a point that has no backbone, or is plainly over a limit."""
        return self._described(point_key(params))

    def tried(self, trials: Sequence[TrialSnapshot]) -> Tried:
        described = ((self.at(trial.params), trial) for trial in trials)
        return [(candidate, trial) for candidate, trial in described if candidate]

    def around(self, params: Params, position: float) -> Iterator[Candidate]:
        """The candidates that differ in one parameter. `position` is one more place at which to try a wide range."""
        yield from self._neighbours(point_key(params))
        for parameter in self._plan.space.parameters:
            if parameter.name in params and not _is_listed(parameter):
                candidate = self._changed(params, parameter.name, parameter.from_unit(position))
                if candidate:
                    yield candidate

    def _list_neighbours(self, key: str) -> list[Candidate]:
        params = loads(key)
        active = [parameter for parameter in self._plan.space.parameters if parameter.name in params]
        changed = [self._changed(params, parameter.name, value) for parameter in active for value in _values(parameter)]
        if self._plan.spec.search.deploy:
            changed += self._swapped(params)
        return list(filter(None, changed))

    def _changed(self, params: Params, name: str, value: object) -> Candidate | None:
        """The candidate with one value changed. A parameter that the change brings in takes its middle value."""
        wanted = params | {name: value}

        def choose(parameter: Parameter) -> object:
            if parameter.name in wanted:
                return wanted[parameter.name]
            return parameter.from_unit(0.5)

        return self.at(self._plan.space.point(choose))

    def _swapped(self, params: Params) -> Iterator[Candidate | None]:
        """Candidates with one backbone in place of another.

        Changing one parameter at a time would pass through a model with both, which a tight limit rules out.
        """
        switches = [each for each in self._plan.space.parameters if each.name in self._switches & params.keys()]
        for used, unused in permutations(switches, 2):
            if params[used.name] and not params[unused.name]:
                yield from (self._changed(params | {used.name: 0}, unused.name, value) for value in _values(unused))

    def _describe(self, key: str) -> Candidate | None:
        params = loads(key)
        try:
            model = self._source.model(params)
            if not model or not model.backbones:
                return None
            training = dumps(self._source.training_of(model, params))
            recipe = _recipe_of(training)
        except InputError:
            return None
        size = pretrained_size(model, self._plan.info)
        if self._plan.exceeded_limit(size) or self._plan.space.out_of_bounds(params):
            return None
        # With no unlabelled samples a teacher changes nothing for a solved head: the point without it is the same.
        if model.taught_by and model.is_solved and not self.sizes.unlabelled and self._is_teacher_optional:
            return None
        fewest_samples = FEWEST_OF_A_CLASS * max(len(self._plan.info.classes), 1)
        share = min(max(model.head.share, fewest_samples / self.sizes.train), 1)
        handicap = size_handicap(size.parameter_count, size.flops)
        deploy = self._plan.spec.search.deploy
        if deploy and deploy.has_limits:
            # Within a device's limits, a smaller model is no better.
            handicap = _LEAST_HANDICAP
        return Candidate(
            params=params,
            terms=self._terms(model, training, share),
            backbones=tuple(model.backbones),
            recipe=recipe,
            is_solved=model.is_solved,
            share=share,
            parameter_count=size.parameter_count,
            flops=size.flops,
            head=model.head,
            teacher=model.taught_by,
            handicap=handicap,
            file_seconds=self._plan.footprint(size).milliseconds / 1000,
        )

    def _terms(self, model: Pretrained, training: str, share: float) -> np.ndarray:
        recipe = _recipe_of(training)
        unlabelled_share = self.sizes.unlabelled / (share * self.sizes.train)
        common = _row(
            prior.head_terms(model.head, share)
            | prior.flip_terms(model, recipe)
            | prior.teacher_terms(model, recipe, unlabelled_share)
        )
        return np.array([common + self._backbone_row(each, training, share) for each in model.backbones])

    def _compute_backbone_row(self, backbone: ChosenBackbone, training: str, share: float) -> np.ndarray:
        on_sound = self._plan.info.audio is not None
        return _row(prior.backbone_terms(backbone, _recipe_of(training), share, on_sound=on_sound))


@lru_cache(maxsize=_CACHED_RECIPES)
def _recipe_of(training: str) -> Recipe:
    """Reads a point's `training` section. It comes as JSON, which unlike a recipe can be the key of a cache."""
    return validate(Recipe, loads(training), "training")


def _is_listed(parameter: Parameter) -> bool:
    return 0 < (parameter.count or 0) <= _MOST_LISTED


def _values(parameter: Parameter) -> list[object]:
    """The values that a point's neighbours have of this parameter."""
    if _is_listed(parameter):
        return [parameter.value_at(index) for index in range(parameter.count or 0)]
    return [parameter.from_unit(position) for position in _POSITIONS]


def _row(terms: prior.Terms) -> np.ndarray:
    row = np.zeros(len(_EFFECT_PLACES))
    for name, amount in terms.items():
        row[_EFFECT_PLACES[name]] = amount
    return row
