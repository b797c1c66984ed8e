"""Every tensor that an architecture reads from a file of weights, in PyTorch's layout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.block_range import BlockRange, size_after
from cnntune.spec.base import Shape

Wanted = tuple[int | None, ...]
"""A tensor's shape, in which None stands for any length."""


def tensor_shapes(architecture: str, length: int | None = None) -> dict[str, Wanted]:
    """By name, the tensors that an operator's own weights for this architecture must have.

    With `length`, only those that it reads when it is cut short to so many blocks.
    """
    whole = BlockRange(architecture, 224, length=length)
    return dict(_of_block(whole.operations, whole.input_shape))


def fits(found: Sequence[int], wanted: Wanted) -> bool:
    """Whether a tensor of the shape `found` can serve as the `wanted` one."""
    allowed = [wanted]
    if len(wanted) == 2:
        # A dense layer may be saved as a convolution that is one pixel wide.
        allowed.append((*wanted, 1, 1))
    return any(
        len(found) == len(shape) and all(length in (None, own) for own, length in zip(found, shape, strict=True))
        for shape in allowed
    )


def _of_block(block: op.Block, shape: Shape) -> Iterator[tuple[str, Wanted]]:
    for operation in block:
        yield from _of_operation(operation, shape)
        shape = size_after(operation, shape).shape


def _of_operation(operation: op.Operation, shape: Shape) -> Iterator[tuple[str, Wanted]]:  # noqa: C901 - a case each
    key, channels = operation.key, shape[-1]
    match operation:
        case op.Conv():
            yield from _of_conv(operation, channels)
        case op.TimeConv(filters=filters):
            yield f"{key}.weight", (filters, channels, 3)
            yield f"{key}.bias", (filters,)
        case op.Positions():
            yield f"{key}.weight", (None, channels)
        case op.Dense(units=units):
            yield f"{key}.weight", (units, channels)
            yield f"{key}.bias", (units,)
            if operation.layer_scale:
                yield operation.layer_scale, (units,)
        case op.LayerNorm():
            yield f"{key}.weight", (channels,)
            yield f"{key}.bias", (channels,)
        case op.Tokens(has_class_token=True):
            yield f"{key}.cls_token", (1, 1, channels)
            yield operation.positions, (1, None, channels)
        case op.Tokens():
            yield operation.positions, (None, channels)
        case op.Attention():
            yield from _of_attention(operation, shape)
        case op.AttentionPool():
            yield operation.query, (1, 1, channels)
            yield f"{key}.in_proj_weight", (3 * channels, channels)
            yield f"{key}.in_proj_bias", (3 * channels,)
            yield from _of_operation(op.Dense(f"{key}.out_proj", channels), shape)
        case op.Residual():
            yield from _of_block(operation.body, shape)
            yield from _of_block(operation.shortcut, shape)
        case op.Gate():
            yield from _of_block(operation.body, (1, 1, channels))
        case op.Tap():
            yield from _of_block(operation.body, shape)


def _of_conv(conv: op.Conv, channels: int) -> Iterator[tuple[str, Wanted]]:
    if conv.filters is None:
        outputs, inputs = channels, 1
    else:
        outputs, inputs = conv.filters, channels
    yield f"{conv.key}.weight", (outputs, inputs, conv.kernel, conv.kernel)
    if conv.batch_norm:
        for part in ("weight", "bias", "running_mean", "running_var"):
            yield f"{conv.batch_norm}.{part}", (outputs,)
    else:
        yield f"{conv.key}.bias", (outputs,)


def _of_attention(attention: op.Attention, shape: Shape) -> Iterator[tuple[str, Wanted]]:
    query, key, value, output = (op.Dense(f"{attention.key}.{part}", shape[-1]) for part in attention.projections)
    output = replace(output, layer_scale=attention.layer_scale)
    for name, wanted in _of_block((query, key, value, output), shape):
        if attention.has_key_bias or name != f"{key.key}.bias":
            yield name, wanted
