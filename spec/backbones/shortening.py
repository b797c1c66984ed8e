"""Cuts a backbone short. Its last blocks hold most of its weights, and add least on data that is not ImageNet's."""

from functools import cache

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.families.parts import ending_in

FEWEST_BLOCKS = 4
"""With fewer, the third last block, which `blocks_of` taps, would be the stem."""


@cache
def blocks_of(architecture: str, length: int | None) -> tuple[op.Block, ...]:
    """The first `length` blocks, ending in a vector of features, or for None the whole backbone."""
    whole: tuple[op.Block, ...] = CATALOGUE[architecture].blocks
    if length is None:
        return whole
    blocks: list[op.Block] = [tuple(each for each in block if not isinstance(each, op.Tap)) for block in whole[:length]]
    mean = (op.Pool("pool", has_class_token=any(map(_adds_class_token, whole[0]))),)
    widening = _widening(whole[length])
    # The taps count from the end: the middle block, the third last, and the last if a widening follows it.
    taps = {length // 2 - length, -3}
    if widening:
        taps.add(-1)
    return ending_in(widening + mean, blocks, sorted(taps), tapped=mean)


def _widening(block: op.Block) -> op.Block:
    """The first two convolutions of an inverted residual block, and nothing of any other kind of block.

    They make up to six times the channels, which are far better features to end on than the narrow output before.
    """
    if isinstance(block[0], op.Residual):
        block = block[0].body
    match block:
        case (op.Conv(filters=int()) as expansion, op.Conv(filters=None) as depthwise, *_):
            return expansion, depthwise
    return ()


def _adds_class_token(operation: op.Operation) -> bool:
    return isinstance(operation, op.Tokens) and operation.has_class_token
