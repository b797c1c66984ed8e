"""The spec: what a user asks for."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cnntune.spec.backbones.compiling import CompiledBackbones, compile_backbones
from cnntune.spec.base import CodeReference, Params, Strict
from cnntune.spec.errors import InputError
from cnntune.spec.language.compiler import compile_spec
from cnntune.spec.language.ranges import replacement
from cnntune.spec.objectives import Direction
from cnntune.spec.sections.dataset import DatasetSpec
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.sections.preparation import names_spectrogram
from cnntune.spec.sections.quantities import NO_SWITCH
from cnntune.spec.text.document import check_document
from cnntune.spec.text.validation import validate

Algorithm = Literal["auto", "random", "grid", "bayesian", "hyperband", "genetic", "pbt"]
Objective = Annotated[str, Field(min_length=1, max_length=200)]
TemplateName = Literal["vgg", "residual", "separable", "1d"]
TrialCount = Annotated[int, Field(ge=1, le=1_000_000), NO_SWITCH]
Minutes = Annotated[float, Field(gt=0, le=1e6)]


class ScratchSpec(Strict):
    """`model.scratch`: networks without pretrained weights, beside the backbones."""

    layers: list[Any]
    """Their layers, as `model.layers` is written."""
    training: dict[str, Any] = {}
    """Their recipe, as `training` is written."""


class ModelSpec(Strict):
    """The spec's `model` section. It has exactly one of `layers`, `template`, `backbone` and `hypermodel`."""

    layers: list[Any] | None = None
    """Keras layers and blocks, in order. The input's scaling and the output layer are added."""
    template: TemplateName | None = None
    """A ready list of layers, sized for the data and the time budget."""
    backbone: Any = None
    """A pretrained backbone: `auto`, a name, a mapping, or a list of up to eight that work side by side."""
    head: dict[str, Any] | None = None
    """The layers that turn the backbones' features into predictions."""
    teacher: Any = None
    """A large frozen backbone, written as `backbone` is, whose answers the model learns from. It is not delivered."""
    scratch: ScratchSpec | None = None
    """Networks without pretrained weights, which compete with the backbones."""
    hypermodel: CodeReference | None = None
    """`file.py:name` of a KerasTuner build function or HyperModel, or `file.py:Class.method`."""
    arguments: dict[str, Any] | None = None
    """Values for the hypermodel's arguments, or for names at the top of its file. The input shape and the number of
    classes come from the data.
    """
    parameters: dict[str, Any] | None = None
    """Replaces parameters that the hypermodel declares, by name: with a fixed value, `{values}` or `{min, max}`."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.layers, self.template, self.hypermodel, self.backbone)) != 1:
            raise ValueError("Give exactly one of layers, template, backbone and hypermodel.")
        if self.backbone is None and (self.head is not None or self.teacher or self.scratch):
            raise ValueError("`head`, `teacher` and `scratch` are for a backbone. Remove them.")
        if self.hypermodel is None and (self.arguments or self.parameters):
            raise ValueError("`arguments` and `parameters` are for a hypermodel. Remove them.")
        return self


class WantedRecall(Strict):
    """A threshold that is to find this share of the positive samples."""

    recall: Annotated[float, Field(gt=0, le=1)]


Threshold = Literal["f1", "balanced", "none"] | WantedRecall


class SearchOptions(Strict):
    """The spec's `search` section: the budget, how trials are chosen, and what is delivered."""

    algorithm: Algorithm = "auto"
    """How trials are chosen."""
    objective: Objective | None = None
    """The metric to go by: one of the task's, or any that a hypermodel logs. Left out, it suits the task."""
    direction: Direction | None = None
    """Whether higher or lower is better. Needed only where the objective's name does not tell."""
    max_trials: TrialCount | None = None
    """How many points may be started, however briefly. With no other budget it is 20, except under `grid`."""
    max_minutes: Minutes | None = None
    """How long trials and refits may run. Import, queueing and pauses do not count, and the first epoch always ends."""
    target: float | None = None
    """The search ends as soon as a trial has this score."""
    max_parameters: Annotated[int, Field(ge=1)] | None = None
    """Models with more weights are skipped."""
    max_flops: Annotated[int, Field(ge=1)] | None = None
    """Models that take more for one sample are skipped. A multiply-add counts as two."""
    deploy: Deploy | None = None
    """The file to deliver, and its limits in megabytes and milliseconds."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Seeds the policy and every trial. Left out, one is drawn and stored. The split has `dataset.seed`."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """A free worker goes to the search with the highest."""
    parallel: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The most trials that run at once."""
    require_gpu: bool = False
    """Only workers with a GPU take this search."""
    from_scratch: bool = False
    """With no `model`: use no pretrained weights."""
    start_with: Annotated[list[Params], Field(max_length=1000)] = []
    """Points to train first and in full, such as `[{filters: 64}]`. A parameter left out takes its middle value."""
    start_from: str | None = None
    """An earlier search's id. Its three best points that fit this space are trained first, from new weights, and its
    results inform the policy.
    """
    continue_from: Annotated[str, Field(min_length=1)] | None = None
    """An earlier search's folder of results, or its id, to go on from. Its samples keep their sides, and its winner is
    trained further.
    """
    repeats: Annotated[int, Field(ge=1, le=10), NO_SWITCH] = 1
    """Each point is trained with this many seeds, and its score is their mean."""
    threshold: Threshold | None = None
    """For two classes or for tags: chosen on validation data for the best `f1` or `balanced` accuracy, or to reach
    `{recall: 0.95}`. `none` keeps 0.5. Left out, only a rare class or tag gets one.
    """
    ensemble: Annotated[int, Field(ge=1, le=20), NO_SWITCH] | None = None
    """At most this many models are averaged, chosen among the best trials on validation data."""
    keep: Annotated[int, Field(ge=1, le=1000), NO_SWITCH] | None = None
    """The models of so many of the best trials are kept. Left out, it is 3."""
    prefer_cheaper: bool = False
    """A far smaller or quicker model wins where validation cannot tell it from the best. On for photos with no `model`.
    """
    refit: bool | Literal["auto"] = False
    """Trains the winner again on training and validation data. `auto` does so only for a winner of one epoch, such as a
    solved head. On by default with folds; never with a threshold.
    """

    @model_validator(mode="after")
    def _can_refit(self) -> Self:
        if self.algorithm == "pbt" and self.refit is True:
            raise ValueError("`pbt` changes values during training, which a `refit` cannot repeat. Remove one of them.")
        return self

    @property
    def threshold_rule(self) -> Threshold | None:
        return None if self.threshold == "none" else self.threshold

    @property
    def refits(self) -> bool:
        """A threshold holds only for the model that it was chosen on, with samples which that model has not seen."""
        return bool(self.refit) and not self.threshold_rule

    def refits_trial_of(self, epochs: int) -> bool:
        return self.refits and (self.refit != "auto" or epochs == 1)


def _section(value: Any) -> Any:
    """YAML reads a heading with nothing under it as null."""
    if value is None:
        return {}
    return value


def _dataset_section(value: Any) -> Any:
    if isinstance(value, str):
        return {"source": value}
    return value


class SearchSpec(Strict):
    """A spec as an object. The SDK takes one wherever it takes a path or a dict.

    Args:
        name: What lists show the search by.
        dataset: The `dataset` section, or just its `source`.
        model: The `model` section. Left out, cnntune chooses a space that suits the data.
        training: The `training` section.
        search: The `search` section.

    Example:
        >>> SearchSpec(dataset="photos", search={"max_minutes": 5}).document()
        {'dataset': {'source': 'photos'}, 'search': {'max_minutes': 5.0}}
    """

    name: Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)] | None = None
    """What lists show the search by."""
    dataset: Annotated[DatasetSpec, BeforeValidator(_dataset_section, json_schema_input_type=DatasetSpec | str)]
    """The data, or just its `source`."""
    model: ModelSpec | None = None
    """What to search among. Left out, cnntune chooses a space that suits the data."""
    training: Annotated[dict[str, Any], BeforeValidator(_section)] = {}
    """How each trial is trained. Any value in it can be searched."""
    search: Annotated[SearchOptions, BeforeValidator(_section)] = SearchOptions()
    """The budget, the algorithm, and what is delivered."""

    def document(self) -> dict[str, Any]:
        """As a user would write it: plain values, and only the keys that were given."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    @property
    def fold_count(self) -> int:
        """A submitted spec has a number in place of `own`."""
        return self.dataset.folds if isinstance(self.dataset.folds, int) else 1

    @property
    def fit_count(self) -> int:
        """How many models each trial trains."""
        return self.fold_count * self.search.repeats

    def backbones(self) -> CompiledBackbones | None:
        if self.model is None or self.model.backbone is None:
            return None
        return compile_backbones(self.model.model_dump(exclude_none=True), self.training)

    @property
    def has_pipeline(self) -> bool:
        return bool(self.training.get("pipeline"))

    @property
    def may_have_own_loss(self) -> bool:
        return not self.code_references().keys().isdisjoint({"model.hypermodel", "training.genetic.fitness"})

    @property
    def makes_spectrograms(self) -> bool:
        """Whether some trials make their own, and so need the clips packed as waveforms."""
        recipes = [self.training]
        if self.model and self.model.scratch:
            recipes.append(self.model.scratch.training)
        return names_spectrogram([recipe.get("preparation") for recipe in recipes])

    def code_references(self) -> dict[str, str]:
        """The `file.py:name` of each piece of the user's code, by its place."""
        references = {
            "model.hypermodel": self.model and self.model.hypermodel,
            "training.pipeline": self.training.get("pipeline"),
            "training.callbacks": self.training.get("callbacks"),
        }
        genetic = self.training.get("genetic")
        if isinstance(genetic, dict):
            references["training.genetic.fitness"] = genetic.get("fitness")
        return {place: reference for place, reference in references.items() if isinstance(reference, str)}


def parse_spec(document: Any) -> SearchSpec:
    """Checks all that can be checked without the data."""
    check_document(document)
    if not isinstance(document, dict):
        raise InputError("A spec is keys with values, and needs at least `dataset: PATH`.")
    spec = validate(SearchSpec, document)
    if spec.backbones() is None:
        compile_spec((spec.model and spec.model.layers) or [], spec.training)
    elif spec.search.from_scratch:
        raise InputError("The model has a pretrained backbone. Remove one or the other.", "search.from_scratch")
    for name, given in ((spec.model and spec.model.parameters) or {}).items():
        replacement(name, given, whole=False)
    _check_code_in_training(spec)
    return spec


def _check_code_in_training(spec: SearchSpec) -> None:
    scratch = spec.model.scratch if spec.model else None
    for key in ("pipeline", "callbacks"):
        if not isinstance(spec.training.get(key), str | None):
            raise InputError("Name one function, as `file.py:name`.", f"training.{key}")
        if scratch and (spec.training.get(key) or scratch.training.get(key)):
            raise InputError("This cannot stand beside `model.scratch`. Remove one of them.", f"training.{key}")
    if spec.has_pipeline and spec.model and spec.model.teacher:
        raise InputError("A teacher answers for the samples as they are packed. Remove one of them.", "model.teacher")
    if spec.training.get("callbacks") and spec.model and spec.model.backbone is not None:
        mend = "Use `cnntune.backbone` in a hypermodel, or leave this out."
        raise InputError(f"`model.backbone` is not trained by `model.fit`. {mend}", "training.callbacks")
