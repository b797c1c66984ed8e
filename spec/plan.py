"""A spec together with its data set: it turns any point of the space into a model and a recipe."""

from copy import copy
from typing import Any, Self

from cnntune.spec.backbones.source import Backbones
from cnntune.spec.base import Params
from cnntune.spec.errors import ImpossiblePointError, InputError, suggest
from cnntune.spec.footprint import FASTEST_PACE, Footprint, ModelSize, predict_footprint
from cnntune.spec.language.compiler import compile_spec
from cnntune.spec.language.space import Space
from cnntune.spec.network.assembly import input_scaling
from cnntune.spec.network.blueprint import Blueprint
from cnntune.spec.objectives import is_maximized
from cnntune.spec.sections.dataset import DatasetInfo, Scaling
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.sections.evolution import MAX_EVOLVED_WEIGHTS
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.sections.search import SearchSpec
from cnntune.spec.sources import Measure, ModelSource, source_of
from cnntune.spec.text.validation import validate

MAX_MODEL_PARAMETERS = 1_000_000_000


class SearchPlan:
    """A spec compiled for one data set: its space, and each point's model, size and recipe.

    `hypermodel_space` holds the parameters that the user's code declares, once a trainer has found them.
    """

    def __init__(self, spec: SearchSpec, info: DatasetInfo, hypermodel_space: Space | None = None) -> None:
        self.spec = spec
        self.info = info = info.model_copy(update={"positive": spec.dataset.positive})
        self.objective: str = spec.search.objective or info.rules.metrics[0]
        self.maximize = is_maximized(self.objective, spec.search.direction)
        self.seed = spec.search.seed or 0
        self.pace = FASTEST_PACE
        """The speed of the runtime that `search.deploy` names. A worker replaces it with what it has measured."""
        self._backbones = spec.backbones()
        if self._backbones:
            self.compiled = self._backbones.compiled
        elif spec.model and spec.model.layers:
            self.compiled = compile_spec(spec.model.layers, spec.training)
        else:
            self.compiled = compile_spec([], spec.training)
        self.source = self._source()
        self.runs_code = self.source.is_code or spec.has_pipeline
        """Whether the user's code has a part in it, so that only a trainer can tell the whole space and the sizes."""
        declared = (hypermodel_space or Space()).parameters
        self.space = Space(parameters=declared + self.compiled.space.parameters)
        names = [parameter.name for parameter in self.space.parameters]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"Both your code and the spec declare {twice!r}. Rename one.", "training")

    def on_prepared(self, info: DatasetInfo) -> Self:
        """The same search, for samples that have been through one trial's preparation or pipeline."""
        plan = copy(self)
        plan.info = info.model_copy(update={"is_prepared": True})
        plan.source = plan._source()
        return plan

    def recipe(self, params: Params) -> Recipe:
        return validate(Recipe, self.source.training(params), "training")

    def blueprint(self, params: Params) -> Blueprint:
        """A point's model, for a spec that lists its layers. Raises ImpossiblePointError if it cannot be built."""
        blueprint = self.known_blueprint(params)
        assert blueprint is not None
        return blueprint

    def known_blueprint(self, params: Params) -> Blueprint | None:
        """As `blueprint`, but None where the user's code decides the layers, or the shape of their input."""
        if outside := self.space.out_of_bounds(params):
            raise ImpossiblePointError(f"{outside.name} lies beyond an end that another parameter sets.", "model")
        if self.spec.has_pipeline and not self.info.is_prepared:
            return None
        return self.source.blueprint(params)

    def size(self, params: Params, measure: Measure) -> ModelSize | None:
        """A point's size, or None if its model cannot be built. `measure` is used where arithmetic cannot tell."""
        size = self._model_size(params, measure)
        if size and self.spec.training.get("callbacks"):
            # What a callback remembers is in no checkpoint.
            return size._replace(resumable=False)
        return size

    def input_scaling(self, own: bool) -> Scaling | None:
        """The scaling to put before a model, if any. `own` says that the model scales its own input."""
        return input_scaling(self.spec.dataset, self.info, model_scales=own)

    @property
    def has_test_split(self) -> bool:
        return self.spec.dataset.leaves_test_split(self.info)

    @property
    def most_parameters(self) -> int:
        """The service's own limit, whatever the spec allows."""
        if self.spec.training.get("method") == "genetic":
            return MAX_EVOLVED_WEIGHTS
        return MAX_MODEL_PARAMETERS

    def footprint(self, size: ModelSize) -> Footprint:
        """The predicted size and speed of the file that such a model would be delivered as."""
        return predict_footprint(size, self.spec.search.deploy or Deploy(), self.pace)

    def limited_amounts(self, size: ModelSize) -> dict[str, tuple[float, float]]:
        """For each limit, by its key under `search`: what a model of this size has of it, and the most allowed."""
        options = self.spec.search
        footprint = self.footprint(size)
        most_parameters = min(options.max_parameters or self.most_parameters, self.most_parameters)
        amounts: dict[str, tuple[float, float | None]] = {
            "max_parameters": (size.parameter_count, most_parameters),
            "max_flops": (size.flops, options.max_flops),
        }
        if options.deploy:
            amounts["deploy.max_megabytes"] = (footprint.megabytes, options.deploy.max_megabytes)
            amounts["deploy.max_milliseconds"] = (footprint.milliseconds, options.deploy.max_milliseconds)
        return {key: (amount, most) for key, (amount, most) in amounts.items() if most}

    def exceeded_limit(self, size: ModelSize) -> str | None:
        """The key under `search` that a model of this size breaks."""
        return next((key for key, (amount, most) in self.limited_amounts(size).items() if amount > most), None)

    def starting_points(self) -> list[Params]:
        """The points of `search.start_with`, with all their values."""
        given = enumerate(self.spec.search.start_with)
        return [self.complete_point(point, f"search.start_with[{index}]") for index, point in given]

    def has_parent(self, params: Params) -> bool:
        """Whether this point starts from the weights of the winner in `search.continue_from`: the first point does."""
        options = self.spec.search
        return bool(options.continue_from and options.start_with) and params == self.starting_points()[0]

    def complete_point(self, given: Params, place: str) -> Params:
        """A user's own values as a point of the space. Other parameters take their middle values."""
        by_name = {parameter.name: parameter for parameter in self.space.parameters}
        for name, value in given.items():
            if name not in by_name:
                raise InputError(f"No parameter has this name. {suggest(name, by_name)}", f"{place}.{name}")
            if not by_name[name].allows(value):
                raise InputError(f"{value!r} is not among its values: {by_name[name]}.", f"{place}.{name}")
        values = {name: by_name[name].own_form(value) for name, value in given.items()}

        def point() -> Params:
            return self.space.point(lambda parameter: values.get(parameter.name, parameter.from_unit(0.5)))

        # A parameter may exist only under a condition. Giving its value meets that, unless the user's values forbid it.
        for parameter in reversed(self.space.parameters):
            if parameter.name in values and parameter.name not in point():
                values = {parent: allowed[0] for parent, allowed in parameter.when[0].items() if allowed} | values
        return point()

    def fixed_spec(self, params: Params) -> dict[str, Any]:
        """A spec that trains this one point."""
        search: dict[str, Any] = {"objective": self.objective, "seed": self.spec.search.seed, "max_trials": 1}
        kept = {"direction", "threshold", "refit", "repeats", "deploy"}
        search |= self.spec.search.model_dump(include=kept, exclude_unset=True, exclude_none=True)
        document = {**self.spec.document(), "training": self.source.training(params), "search": search}
        self.source.fix(document, params)
        if self.has_parent(params):
            search |= {"continue_from": self.spec.search.continue_from, "start_with": [{}]}
        if self.runs_code:
            in_spec = {parameter.name for parameter in self.compiled.space.parameters}
            search["start_with"] = [{name: value for name, value in params.items() if name not in in_spec}]
        return document

    def _model_size(self, params: Params, measure: Measure) -> ModelSize | None:
        if self.runs_code:
            return measure(params)
        return self.source.size(params, measure)

    def _source(self) -> ModelSource:
        if self._backbones:
            return Backbones(self.spec, self.info, self._backbones)
        return source_of(self.spec, self.info, self.compiled)
