"""Says in plain words why a trial is slow, with the figure behind each remark."""

from collections.abc import Iterator
from math import prod

from cnntune.spec.network.blueprint import Blueprint, Layer
from cnntune.spec.wire.reports import Profile

_SECONDS_WORTH_ADVICE = 1.0
"""A trial that took less than this in all gets no remark on where its time went."""
_SHORT_STEP_SECONDS = 0.002
"""A step that is quicker than this is mostly overhead."""
_USUAL_BATCH = 32
_FEWEST_STEPS_AN_EPOCH = 100
"""With fewer, a larger batch would leave too few steps to learn from, and is not advised."""
_USUAL_KERNEL_TAPS = {1: 128, 2: 121}
"""By rank: the largest kernel that gets no remark. In two dimensions, that is 11x11."""
_MANY_WEIGHTS, _DOMINANT_SHARE = 1_000_000, 0.9
"""A Dense layer gets a remark if it holds this share of a model with so many weights."""
_TIME_SINKS = {
    "input_wait": (
        0.25,
        "Input is the limit: {share} of the time is spent waiting for batches. Use less augmentation or a smaller "
        "`dataset.image_size`, or keep the data on a faster disk.",
    ),
    "callbacks": (0.05, "Progress reports take {share} of the time. Raise `training.steps_per_execution`."),
    "validation": (0.4, "Validation takes {share} of the time. A smaller `dataset.validation` would do."),
    "checkpoints": (0.2, "Copying checkpoints takes {share} of the time: the model is large for so short an epoch."),
    "tracing": (0.5, "Building and tracing the model take {share} of the time. More epochs would cost little."),
}
"""By part: the share of a trial's time above which it is worth a remark, and the remark."""
_WAITS_FOR_PIPELINE = (
    0.15,
    "The trial waits for your pipeline {share} of the time. Map whole batches between `batch` and `unbatch`, `cache` "
    "what never changes, or use fewer workers with more cores each.",
)


def advise(
    profile: Profile, blueprint: Blueprint | None, samples: int, *, has_pipeline: bool = False
) -> tuple[str, ...]:
    """The remarks on one trial. `samples` is the size of the training side. A user's own model has no blueprint."""
    if profile.engine == "backbone":
        # Its time goes to the frozen features, which the spec chose knowingly.
        return ()
    sinks = dict(_TIME_SINKS)
    if has_pipeline:
        sinks["input_wait"] = _WAITS_FOR_PIPELINE
    remarks: list[str] = []
    if blueprint:
        remarks += _about_model(blueprint)
    return (*remarks, *_about_batches(profile, samples), *_about_time(profile, sinks))


def _about_model(blueprint: Blueprint) -> Iterator[str]:
    weights, flops = blueprint.parameter_count, blueprint.flops
    for layer in blueprint.leaves():
        if layer.type == "Dense" and weights >= _MANY_WEIGHTS and layer.parameter_count >= _DOMINANT_SHARE * weights:
            yield (
                f"One Dense layer, {layer.name}, holds {layer.parameter_count / weights:.1%} of the {weights:,} "
                "weights. Pool once more before it, or use global average pooling in place of Flatten."
            )
        kernel = _kernel(layer)
        if kernel and prod(kernel) > _USUAL_KERNEL_TAPS[len(kernel)]:
            yield (
                f"The {'x'.join(map(str, kernel))} kernel of {layer.name} is far larger than usual, and does "
                f"{layer.flops / flops:.0%} of the arithmetic. Stack small kernels, or use strides or dilation."
            )


def _kernel(layer: Layer) -> tuple[int, ...]:
    size = layer.arguments.get("kernel_size", ())
    if isinstance(size, int):
        return (size,) * (len(layer.output_shape) - 1)
    return tuple(size)


def _about_batches(profile: Profile, samples: int) -> Iterator[str]:
    batch = profile.batch_size
    if 0 < profile.micro_batch_size < batch:
        yield (
            f"A batch of {batch} does not fit in memory, so each step adds up micro-batches of "
            f"{profile.micro_batch_size}. Batch normalisation sees only that many samples at once."
        )
    if not profile.samples_per_second:
        return
    step = batch / profile.samples_per_second
    if batch < _USUAL_BATCH and step < _SHORT_STEP_SECONDS and samples >= _FEWEST_STEPS_AN_EPOCH * batch:
        yield (
            f"The batch is too small: a step of {batch} takes {step * 1000:.2f} ms, most of it overhead. "
            "Raise `training.batch_size`, or set it to auto."
        )


def _about_time(profile: Profile, sinks: dict[str, tuple[float, str]]) -> Iterator[str]:
    total = sum(profile.seconds.values())
    for part, (usual_share, remark) in sinks.items():
        seconds = profile.seconds.get(part, 0.0)
        if total >= _SECONDS_WORTH_ADVICE and seconds > usual_share * total:
            yield remark.format(share=f"{seconds / total:.0%}")
