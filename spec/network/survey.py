"""Samples a space before any training: whether it can be searched at all, how large its models are, what looks odd."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from math import prod
from random import Random
from typing import Any

from cnntune.spec.base import Params
from cnntune.spec.errors import Fault, ImpossiblePointError, InputError
from cnntune.spec.footprint import ModelSize
from cnntune.spec.language.space import Parameter, Space
from cnntune.spec.network.blueprint import Blueprint
from cnntune.spec.network.nearest import excess, nearest_limits, nearest_point, size_at
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import Measure
from cnntune.spec.wire.payloads import CheckReport, LayerSummary, Spread

_SAMPLES = 200
"""How many points are sized. More are tried only while none is usable."""
_HYPERMODEL_SAMPLES, _HYPERMODEL_BUILDS = 5, 100
"""The same for a hypermodel, and the most that are tried. Each of its points costs a Keras build."""
_LAYER_BUDGET = 30_000
"""Bounds the layers sized for one answer, and so its time, however large the spec."""
_USUAL_KERNEL = 11
"""A wider 2D kernel gets a warning, since the work grows with the square of the width."""
_NEARLY_ALL = 0.9


def survey(plan: SearchPlan) -> CheckReport:
    """The report of `cnntune check`. Raises InputError if no point of the space can be trained."""
    report = CheckReport(
        spec=plan.spec.document(),
        space=plan.space,
        data=plan.info,
        shape=plan.info.shape,
        classes=list(plan.info.classes),
        warnings=[*plan.compiled.warnings, *_spec_warnings(plan)],
    )
    for params in (plan.space.at(0.0), plan.space.at(1.0)):
        plan.recipe(params).check(plan.info)
    if plan.runs_code:
        return report
    _check_starting_points(plan)
    usable, refusals = _try_points(plan)
    usable.sort(key=lambda blueprint: blueprint.parameter_count)
    share = len(usable) / (len(usable) + len(refusals))
    warnings = [*report.warnings, *_model_warnings(plan, usable)]
    # Points are meant to be skipped under a device's limits, and where the default space for photos has no backbone on.
    is_expected = plan.spec.search.deploy or (plan.spec.model and plan.spec.model.scratch and share > _NEARLY_ALL)
    if refusals and not is_expected:
        warnings.append(f"About {1 - share:.0%} of the space is skipped, at no cost. For example, {refusals[0]}")
    return report.model_copy(
        update={
            "warnings": warnings,
            "usable_share": share,
            "parameter_count": spread([blueprint.parameter_count for blueprint in usable]),
            "flops": spread([blueprint.flops for blueprint in usable]),
            "layers": summarize(usable[len(usable) // 2]),
        }
    )


def measure_hypermodel(plan: SearchPlan, measure: Measure) -> list[ModelSize]:
    """The sizes of a few points. Each costs a Keras build, so more are tried only while none is within the limits."""
    refusals: list[Fault] = []
    usable: list[ModelSize] = []
    too_large: list[ModelSize] = []
    for tried, params in enumerate(islice(_points(plan, _HYPERMODEL_BUILDS), _HYPERMODEL_BUILDS)):
        if usable and tried >= _HYPERMODEL_SAMPLES:
            break
        size = measure(params)
        if size is None:
            continue
        if refusal := _over_limit(plan, size):
            refusals.append(refusal)
            too_large.append(size)
        else:
            usable.append(size)
    if refusals and not usable:
        raise _nothing_small_enough(plan, too_large)
    return usable


def _over_limit(plan: SearchPlan, size: ModelSize) -> Fault | None:
    limit = plan.exceeded_limit(size)
    if not limit:
        return None
    message = f"A model of {size.parameter_count:,} parameters and {size.flops:,} FLOPs is over this limit."
    return Fault(field=f"search.{limit}", message=message)


def summarize(blueprint: Blueprint | None) -> list[LayerSummary]:
    """The model's layers, as the API shows them."""
    if blueprint is None:
        return []
    return [LayerSummary.model_validate(asdict(layer)) for layer in blueprint.leaves()]


def _check_starting_points(plan: SearchPlan) -> None:
    for index, params in enumerate(plan.starting_points()):
        if limit := plan.exceeded_limit(size_at(plan, params)):
            raise InputError(f"This point is over search.{limit}.", f"search.start_with[{index}]")


def _try_points(plan: SearchPlan) -> tuple[list[Blueprint], list[Fault]]:
    """Returns the usable points' models, and why the others were refused. Raises InputError if none is usable."""
    usable: list[Blueprint] = []
    refusals: list[Fault] = []
    too_large: list[tuple[ModelSize, Params]] = []
    # In layers: the spec's own, half of one for drawing each parameter, and those that are added at either end.
    work_for_a_point = plan.compiled.layer_count + len(plan.space.parameters) // 2 + 3
    most = _LAYER_BUDGET // work_for_a_point
    for tried, params in enumerate(islice(_points(plan, most), most)):
        if usable and tried >= _SAMPLES:
            break
        try:
            size = size_at(plan, params)
        except ImpossiblePointError as error:
            refusals += error.faults
            continue
        if refusal := _over_limit(plan, size):
            refusals.append(refusal)
            too_large.append((size, params))
        else:
            usable.append(plan.blueprint(params))
    if usable:
        return usable, refusals
    if not too_large:
        raise _nothing_possible(refusals)
    _, closest = min(too_large, key=lambda pair: excess(plan, pair[0]))
    nearest = nearest_point(plan, closest)
    size = size_at(plan, nearest)
    if plan.exceeded_limit(size):
        raise _nothing_small_enough(plan, [size])
    return [plan.blueprint(nearest)], refusals


def _points(plan: SearchPlan, most: int) -> Iterator[Params]:
    """All points of a small space. Otherwise its two ends, random points, and then random corners without end."""
    space = plan.space
    if space.is_finite:
        most_listed = min(most, _SAMPLES)
        listed = list(islice(space.points(), most_listed + 1))
        if len(listed) <= most_listed:
            yield from listed
            return
    random = Random(0)
    yield from (space.at(0.0), space.at(1.0))
    yield from (space.sample(random) for _ in range(_SAMPLES))
    # What little is usable usually lies in a corner, such as the fewest filters with the most pooling.
    while True:
        yield _random_corner(space, random)


def _random_corner(space: Space, random: Random) -> Params:
    """A point with each parameter at one of its ends. Some corners are mostly low, and some mostly high."""
    share_high = random.random()

    def either_end(parameter: Parameter) -> Any:
        position = 1.0 if random.random() < share_high else 0.0
        return parameter.from_unit(position)

    return space.point(either_end)


def _nothing_small_enough(plan: SearchPlan, sizes: list[ModelSize]) -> InputError:
    refusal = _over_limit(plan, min(sizes, key=lambda size: excess(plan, size)))
    assert refusal is not None
    mend = f"The nearest that can be met is {nearest_limits(plan, sizes)}. Raise it, or allow smaller layers."
    if refusal.field == "search.max_parameters" and plan.spec.search.max_parameters is None:
        mend = f"No such model may have over {plan.most_parameters:,} parameters: use smaller layers."
    return InputError(f"No model in the space is small enough. {refusal.message} {mend}", refusal.field)


def _nothing_possible(refusals: list[Fault]) -> InputError:
    commonest = Counter(fault.field for fault in refusals).most_common(1)[0][0]
    example = next(fault for fault in refusals if fault.field == commonest)
    return InputError(f"No model in the space can be built. {example.message}", commonest)


def _spec_warnings(plan: SearchPlan) -> Iterator[str]:
    search = plan.spec.search
    if plan.source.is_code and "optimizer" in plan.spec.training:
        yield "training.optimizer is used only if the hypermodel does not compile its model with one of its own."
    if search.target is not None and search.max_trials is None and search.max_minutes is None:
        yield "search.target is the only budget: if it is out of reach, the search runs until you cancel it."


def _model_warnings(plan: SearchPlan, usable: list[Blueprint]) -> Iterator[str]:
    kernels = {
        (layer.name, _widest(layer.arguments["kernel_size"]))
        for blueprint in usable
        for layer in blueprint.leaves()
        if layer.type.endswith("Conv2D") and _widest(layer.arguments["kernel_size"]) > _USUAL_KERNEL
    }
    if kernels:
        name, width = max(kernels, key=lambda kernel: kernel[1])
        yield f"{name} can have a kernel {width} wide: {width**2 // 9} times the work of a 3x3 one."
    *hidden, _ = usable[0].leaves()
    same_width = all(_last_hidden_width(blueprint) == plan.info.outputs for blueprint in usable if hidden)
    if plan.info.classes and hidden and hidden[-1].type == "Dense" and same_width:
        yield (
            f"{hidden[-1].name} has one unit for each class but no softmax, so an output layer is added after it. "
            "Give it `activation: softmax` to make it the output layer."
        )


def _last_hidden_width(blueprint: Blueprint) -> int:
    return prod(list(blueprint.leaves())[-2].output_shape)


def _widest(extent: int | tuple[int, ...]) -> int:
    if isinstance(extent, int):
        return extent
    return max(extent)


def spread(sizes: Iterable[int]) -> Spread:
    """The smallest, the median and the largest of the sizes."""
    ranked = sorted(sizes)
    return Spread(smallest=ranked[0], median=ranked[len(ranked) // 2], largest=ranked[-1])
