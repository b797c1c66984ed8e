"""Every tensor that an architecture reads from a file of weights, in PyTorch's layout."""

from collections.abc import Iterator, Sequence

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.block_range import BlockRange, size_after
from cnntune.spec.base import Shape

Wanted = tuple[int | None, ...]
"""None stands for any length."""


def tensor_shapes(architecture: str) -> dict[str, Wanted]:
    whole = BlockRange(architecture, 224)
    return dict(_of_block(whole.operations, whole.input_shape))


def fits(found: Sequence[int], wanted: Wanted) -> bool:
    """A dense layer may be saved as a convolution that is one pixel wide."""
    allowed = (wanted, (*wanted, 1, 1)) if len(wanted) == 2 else (wanted,)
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
        case op.Conv(filters=filters, kernel=kernel, batch_norm=norm):
            yield f"{key}.weight", (filters or channels, channels if filters else 1, kernel, kernel)
            for part in ("weight", "bias", "running_mean", "running_var") if norm else ("bias",):
                yield f"{norm or key}.{part}", (filters or channels,)
        case op.TimeConv(filters=filters):
            yield from ((f"{key}.weight", (filters, channels, 3)), (f"{key}.bias", (filters,)))
        case op.Positions():
            yield f"{key}.weight", (None, channels)
        case op.Dense(units=units):
            yield from ((f"{key}.weight", (units, channels)), (f"{key}.bias", (units,)))
            if operation.layer_scale:
                yield operation.layer_scale, (units,)
        case op.LayerNorm():
            yield from ((f"{key}.weight", (channels,)), (f"{key}.bias", (channels,)))
        case op.Tokens(has_class_token=True):
            yield from ((f"{key}.cls_token", (1, 1, channels)), (operation.positions, (1, None, channels)))
        case op.Tokens():
            yield operation.positions, (None, channels)
        case op.Attention():
            *inputs, output = (f"{key}.{part}" for part in operation.projections)
            projections = [op.Dense(name, channels) for name in inputs]
            tensors = _of_block((*projections, op.Dense(output, channels, None, operation.layer_scale)), shape)
            yield from (each for each in tensors if operation.has_key_bias or each[0] != f"{inputs[1]}.bias")
        case op.AttentionPool():
            yield operation.query, (1, 1, channels)
            yield from ((f"{key}.in_proj_weight", (3 * channels, channels)), (f"{key}.in_proj_bias", (3 * channels,)))
            yield from _of_operation(op.Dense(f"{key}.out_proj", channels), shape)
        case op.Residual():
            yield from (*_of_block(operation.body, shape), *_of_block(operation.shortcut, shape))
        case op.Gate():
            yield from _of_block(operation.body, (1, 1, channels))
        case op.Tap():
            yield from _of_block(operation.body, shape)
