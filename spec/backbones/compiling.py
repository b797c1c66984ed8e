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
_ANY = {"name": {"values": _USUAL}, "resolution": {"values": [96, 128, 160, 224]}}
"""What `auto` means where the spec says more of the training or the search."""


@dataclass(frozen=True)
class CompiledBackbones:
    model: dict[str, Any]
    compiled: Compiled
    """With the whole space, and the backbones' `training`."""
    scratch: Compiled | None
    names: tuple[str, ...]
    """The backbones that any point may have."""
    always_solved: bool
    may_be_solved: bool
    highest_resolution: int

    @property
    def varies_head(self) -> bool:
        """Whether several solved heads can stand on the same features."""
        return isinstance(self.model["head"], dict) and isinstance(self.model["head"].get("shrinkage"), Slot)


def compile_backbones(model: dict[str, Any], training: dict[str, Any]) -> CompiledBackbones:
    collector, scope = ParameterCollector(whole_number_keys() | {"resolution", "blocks", "fine_tune"}), Scope({})
    if SCRATCH in model:
        choice = collector.value({"values": [PRETRAINED, SCRATCH]}, "model.scratch", ORIGIN, scope)
        scope = scope.given(choice, (PRETRAINED,))
    slotted = {
        "backbone": _backbones(collector, model["backbone"], scope),
        "head": collector.value(model.get("head", {}), "model.head", "", scope),
    }
    if "teacher" in model:
        slotted["teacher"] = _backbone(collector, model["teacher"], "model.teacher", "_teacher", scope)
    collector.link_references()
    models = [_checked_model(fill(slotted, params), model) for params in _extreme_points(collector, slotted)]
    tuning = _where_trained(collector, slotted, scope)
    recipe = {
        key: collector.value(value, f"training.{key}", key, scope if key in SOLVED_KEYS else tuning)
        for key, value in training.items()
    }
    collector.link_references()
    for params in _extreme_points(collector, recipe):
        if validate(Recipe, fill(recipe, params), "training").method == "genetic":
            raise InputError("A backbone is trained by gradient descent. Leave this out.", "training.method")
    scratch = _compile_scratch(model[SCRATCH]) if SCRATCH in model else None
    always_solved = all(each.head.units == each.head.dropout == 0 for each in models) and not any(
        backbone.fine_tune for each in models for backbone in each.backbone
    )
    warnings = [*collector.warnings.values(), *(scratch.warnings if scratch else ())]
    if always_solved and (unused := sorted(training.keys() - set(SOLVED_KEYS))):
        warnings.append(
            f"A linear head on frozen backbones is solved in one step, so `training` has no use for "
            f"{', '.join(unused)}. Give model.backbone a `fine_tune`, or model.head `units` or `dropout`."
        )
    space = Space(parameters=_with_scratch_parameters(collector, scratch))
    compiled = Compiled([], recipe, space, tuple(warnings), scratch.layer_count if scratch else 0)
    used = [backbone for each in models for backbone in (*each.backbone, each.teacher) if backbone]
    named, highest = {backbone.name for backbone in used}, max(backbone.resolution for backbone in used)
    names = tuple(name for name in (*CATALOGUE, *sorted(named - CATALOGUE.keys())) if name in named)
    may_be_solved = any(each.is_solved and each.backbones for each in models)
    return CompiledBackbones(slotted, compiled, scratch, names, always_solved, may_be_solved, highest)


def _backbones(collector: ParameterCollector, given: Any, scope: Scope) -> list[dict[str, Any]]:
    given = _ANY if given == "auto" else given
    is_list = isinstance(given, list | tuple)
    if is_list and not 0 < len(given) <= _MOST_BACKBONES:
        raise InputError(f"List from 1 to {_MOST_BACKBONES} backbones.", "model.backbone")
    if not is_list:
        return [_backbone(collector, given, "model.backbone", "", scope)]
    return [
        _backbone(collector, each, f"model.backbone[{index}]", f"_{index + 1}", scope)
        for index, each in enumerate(given)
    ]


def _backbone(collector: ParameterCollector, given: Any, place: str, suffix: str, scope: Scope) -> dict[str, Any]:
    """`suffix` ends the names of its parameters."""
    is_name = not isinstance(given, dict) or {"values", "ref", "one_of"} & given.keys()
    names = {"name": "backbone"}
    return {
        key: collector.value(value, f"{place}.{key}", f"{names.get(key, key)}{suffix}", scope)
        for key, value in ({"name": given} if is_name else given).items()
    }


def _checked_model(filled: dict[str, Any], written: dict[str, Any]) -> Pretrained:
    try:
        return validate(Pretrained, filled, "model")
    except InputError as error:
        if isinstance(written["backbone"], list | tuple):
            raise
        raise _moved(error, "model.backbone[0]", "model.backbone") from None


def _extreme_points(collector: ParameterCollector, slotted: Any) -> list[Params]:
    """Each parameter's extremes in turn, so that no trial finds a bad value later."""
    used = {slot.name: collector.parameters[slot.name] for slot in slots_in(slotted)}
    if sum(len(extremes(parameter)) for parameter in used.values()) * len(used) > MAX_CHECKS:
        raise TooLargeError("This spec lists too many values: use ranges.")
    lowest = {name: parameter.from_unit(0.0) for name, parameter in used.items()}
    return [lowest] + [
        lowest | {parent: values[0] for parent, values in parameter.when[0].items() if values} | {name: value}
        for name, parameter in used.items()
        for value in extremes(parameter)
    ]


def _where_trained(collector: ParameterCollector, slotted: dict[str, Any], scope: Scope) -> Scope:
    """Where one parameter decides whether anything is trained, the recipe's own exist only where something is."""
    head = slotted["head"] if isinstance(slotted["head"], dict) else {"units": slotted["head"]}
    switches = [each.get("fine_tune") for each in slotted["backbone"]] + [head.get("units"), head.get("dropout")]
    names = {switch.name if isinstance(switch, Slot) else None for switch in switches if switch}
    if len(names) != 1 or (name := names.pop()) is None:
        return scope
    parameter = collector.parameters[name]
    if not 0 < (parameter.count or 0) <= MAX_CHECKS:
        return scope
    values = map(parameter.value_at, range(parameter.count or 0))
    return scope.given(Slot(name), tuple(filter(None, values)))


def _compile_scratch(given: dict[str, Any]) -> Compiled:
    try:
        return compile_spec(given["layers"], given.get("training", {}))
    except InputError as error:
        raise _moved(_moved(error, "model.", "model.scratch."), "training", "model.scratch.training") from None


def _with_scratch_parameters(collector: ParameterCollector, scratch: Compiled | None) -> tuple[Parameter, ...]:
    """One that both kinds of model declare alike, such as a learning rate, is one parameter."""
    parameters = dict(collector.parameters)
    for parameter in scratch.space.parameters if scratch else ():
        when = tuple({ORIGIN: (SCRATCH,), **condition} for condition in parameter.when)
        if shared := parameters.get(parameter.name):
            if shared != parameter.model_copy(update={"when": shared.when}):
                message = f"The backbones have a parameter {parameter.name!r} too. Give one of them another `name`."
                raise InputError(message, "model.scratch")
            when += shared.when
        parameters[parameter.name] = parameter.model_copy(update={"when": when})
    return tuple(parameters.values())


def _moved(error: InputError, old: str, new: str) -> InputError:
    places = [new + fault.field[len(old) :] if fault.field.startswith(old) else fault.field for fault in error.faults]
    return InputError(faults=[Fault(field=at, message=f.message) for at, f in zip(places, error.faults, strict=True)])
