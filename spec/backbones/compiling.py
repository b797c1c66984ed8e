"""Compiles a spec with `model.backbone` into its space, and checks every value that it can take."""

from dataclasses import dataclass
from typing import Any

from cnntune.spec.backbones.catalogue import CATALOGUE, FOR_PICTURES
from cnntune.spec.backbones.sections import Pretrained
from cnntune.spec.base import Params
from cnntune.spec.errors import Fault, InputError, TooLargeError
from cnntune.spec.language.compiler import MAX_CHECKS, Compiled, compile_spec
from cnntune.spec.language.keys import whole_number_keys
from cnntune.spec.language.parameters import ParameterCollector, Scope, extremes
from cnntune.spec.language.space import Parameter, Space
from cnntune.spec.language.tree import Slot, fill, slots_in
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.text.validation import validate

ORIGIN, PRETRAINED, SCRATCH = "origin", "pretrained", "scratch"
"""The parameter that `model.scratch` adds, and its values."""
SOLVED_KEYS = ("class_weights", "mixed_precision", "preparation", "pipeline")
"""All that a solved head reads of `training`."""
_MOST_BACKBONES = 8
_USUAL = [name for name in FOR_PICTURES if not CATALOGUE[name].is_large]
_AUTO_BACKBONE = {"name": {"values": _USUAL}, "resolution": {"values": [96, 128, 160, 224]}}
"""What `backbone: auto` means where the spec also sets `training`, another algorithm or `start_with`."""


@dataclass(frozen=True)
class CompiledBackbones:
    """A spec's `model` and `training` with a `Slot` for each searched value, and what holds for all of its points."""

    model: dict[str, Any]
    """`backbone` as a list, `head`, and any `teacher`."""
    compiled: Compiled
    """The whole space, and the `training` of the pretrained points."""
    scratch: Compiled | None
    """`model.scratch`: the networks that are searched beside the backbones."""
    names: tuple[str, ...]
    """The backbones that any point may have."""
    always_solved: bool
    """Whether no point needs gradient descent."""
    may_be_solved: bool
    highest_resolution: int

    @property
    def varies_head(self) -> bool:
        """Whether several solved heads can stand on the same features."""
        return isinstance(self.model["head"], dict) and isinstance(self.model["head"].get("shrinkage"), Slot)


def compile_backbones(model: dict[str, Any], training: dict[str, Any]) -> CompiledBackbones:
    collector = ParameterCollector(whole_number_keys() | {"resolution", "blocks", "fine_tune"})
    scope = Scope({})
    if SCRATCH in model:
        origin = collector.value({"values": [PRETRAINED, SCRATCH]}, "model.scratch", ORIGIN, scope)
        scope = scope.given(origin, (PRETRAINED,))
    slotted = _slotted_model(collector, model, scope)
    models = [_checked_model(fill(slotted, params), model) for params in _extreme_points(collector, slotted)]
    recipe = _slotted_recipe(collector, training, scope, _where_trained(collector, slotted, scope))

    warnings = list(collector.warnings.values())
    scratch = None
    layer_count = 0
    if SCRATCH in model:
        scratch = _compile_scratch(model[SCRATCH])
        warnings += scratch.warnings
        layer_count = scratch.layer_count
    always_solved = not any(map(_asks_for_descent, models))
    if always_solved and (unused := sorted(training.keys() - set(SOLVED_KEYS))):
        warnings.append(
            f"A linear head on frozen backbones is solved in one step, so `training` has no use for "
            f"{', '.join(unused)}. Give model.backbone a `fine_tune`, or model.head `units` or `dropout`."
        )
    space = Space(parameters=_with_scratch_parameters(collector, scratch))
    used = [backbone for each in models for backbone in (*each.backbone, each.teacher) if backbone]
    return CompiledBackbones(
        model=slotted,
        compiled=Compiled([], recipe, space, tuple(warnings), layer_count),
        scratch=scratch,
        names=_in_catalogue_order({backbone.name for backbone in used}),
        always_solved=always_solved,
        may_be_solved=any(each.is_solved and each.backbones for each in models),
        highest_resolution=max(backbone.resolution for backbone in used),
    )


def _slotted_model(collector: ParameterCollector, model: dict[str, Any], scope: Scope) -> dict[str, Any]:
    slotted = {
        "backbone": _backbones(collector, model["backbone"], scope),
        "head": collector.value(model.get("head", {}), "model.head", "", scope),
    }
    if "teacher" in model:
        slotted["teacher"] = _backbone(collector, model["teacher"], "model.teacher", "_teacher", scope)
    collector.link_references()
    return slotted


def _slotted_recipe(
    collector: ParameterCollector, training: dict[str, Any], pretrained: Scope, trained: Scope
) -> dict[str, Any]:
    """A key that a solved head reads is searched at every `pretrained` point, and any other only where `trained`."""
    recipe = {}
    for key, value in training.items():
        scope = pretrained if key in SOLVED_KEYS else trained
        recipe[key] = collector.value(value, f"training.{key}", key, scope)
    collector.link_references()
    for params in _extreme_points(collector, recipe):
        if validate(Recipe, fill(recipe, params), "training").method == "genetic":
            raise InputError("A backbone is trained by gradient descent. Leave this out.", "training.method")
    return recipe


def _asks_for_descent(model: Pretrained) -> bool:
    """Unlike `is_solved`, this counts a backbone that is left out: at another point it may have a resolution."""
    return bool(model.head.units or model.head.dropout or any(each.fine_tune for each in model.backbone))


def _in_catalogue_order(names: set[str]) -> tuple[str, ...]:
    """An operator's own weights come last."""
    return *(name for name in CATALOGUE if name in names), *sorted(names - CATALOGUE.keys())


def _backbones(collector: ParameterCollector, given: Any, scope: Scope) -> list[dict[str, Any]]:
    if given == "auto":
        given = _AUTO_BACKBONE
    if not isinstance(given, list | tuple):
        return [_backbone(collector, given, "model.backbone", "", scope)]
    if not 0 < len(given) <= _MOST_BACKBONES:
        raise InputError(f"List from 1 to {_MOST_BACKBONES} backbones.", "model.backbone")
    return [
        _backbone(collector, each, f"model.backbone[{index}]", f"_{index + 1}", scope)
        for index, each in enumerate(given)
    ]


def _backbone(collector: ParameterCollector, given: Any, place: str, suffix: str, scope: Scope) -> dict[str, Any]:
    """One backbone's keys, with slots. `suffix` ends the names of its parameters."""
    is_name = not isinstance(given, dict) or {"values", "ref", "one_of"} & given.keys()
    if is_name:
        given = {"name": given}
    parameter_names = {"name": "backbone"}
    return {
        key: collector.value(value, f"{place}.{key}", f"{parameter_names.get(key, key)}{suffix}", scope)
        for key, value in given.items()
    }


def _checked_model(filled: dict[str, Any], written: dict[str, Any]) -> Pretrained:
    try:
        return validate(Pretrained, filled, "model")
    except InputError as error:
        if isinstance(written["backbone"], list | tuple):
            raise
        # The user wrote one backbone and no list, so the fault's place has no index.
        raise _moved(error, "model.backbone[0]", "model.backbone") from None


def _extreme_points(collector: ParameterCollector, slotted: Any) -> list[Params]:
    """Points that take each parameter to its extremes in turn. Checking them keeps a bad value from any trial."""
    used = {slot.name: collector.parameters[slot.name] for slot in slots_in(slotted)}
    if sum(len(extremes(parameter)) for parameter in used.values()) * len(used) > MAX_CHECKS:
        raise TooLargeError("This spec lists too many values: use ranges.")
    lowest = {name: parameter.from_unit(0.0) for name, parameter in used.items()}
    points = [lowest]
    for name, parameter in used.items():
        # A conditional parameter exists only at some values of others.
        enabling = {other: values[0] for other, values in parameter.when[0].items() if values}
        points += [lowest | enabling | {name: value} for value in extremes(parameter)]
    return points


def _where_trained(collector: ParameterCollector, slotted: dict[str, Any], scope: Scope) -> Scope:
    """Narrows `scope` to the points that need gradient descent, if one parameter alone decides that.

    With `fine_tune: {values: [0, 2]}`, a learning rate is then searched only where `fine_tune` is 2.
    """
    head = slotted["head"]
    if not isinstance(head, dict):
        head = {"units": head}
    values = [each.get("fine_tune") for each in slotted["backbone"]] + [head.get("units"), head.get("dropout")]
    switches = [value for value in values if value]
    if not all(isinstance(switch, Slot) for switch in switches):
        return scope
    names = {switch.name for switch in switches}
    if len(names) != 1:
        return scope
    [name] = names
    parameter = collector.parameters[name]
    if not parameter.count or parameter.count > MAX_CHECKS:
        return scope
    all_values = map(parameter.value_at, range(parameter.count))
    return scope.given(Slot(name), tuple(value for value in all_values if value))


def _compile_scratch(given: dict[str, Any]) -> Compiled:
    try:
        return compile_spec(given["layers"], given.get("training", {}))
    except InputError as error:
        raise _moved(_moved(error, "model.", "model.scratch."), "training", "model.scratch.training") from None


def _with_scratch_parameters(collector: ParameterCollector, scratch: Compiled | None) -> tuple[Parameter, ...]:
    """The whole space's parameters. One that both kinds of model declare alike, such as a learning rate, is shared."""
    parameters = dict(collector.parameters)
    if scratch is None:
        return tuple(parameters.values())
    for parameter in scratch.space.parameters:
        when = tuple({ORIGIN: (SCRATCH,), **condition} for condition in parameter.when)
        if shared := parameters.get(parameter.name):
            if shared != parameter.model_copy(update={"when": shared.when}):
                message = f"The backbones have a parameter {parameter.name!r} too. Give one of them another `name`."
                raise InputError(message, "model.scratch")
            when += shared.when
        parameters[parameter.name] = parameter.model_copy(update={"when": when})
    return tuple(parameters.values())


def _moved(error: InputError, old: str, new: str) -> InputError:
    """The same error, with `new` in place of `old` at the start of each fault's field."""
    faults = []
    for fault in error.faults:
        field = fault.field
        if field.startswith(old):
            field = new + field.removeprefix(old)
        faults.append(Fault(field=field, message=fault.message))
    return InputError(faults=faults)
