"""The encoder of Whisper, a transformer that was trained to write down speech."""

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import ending_in
from cnntune.spec.backbones.operations import Attention, Block, Dense, LayerNorm, Pool, Positions, Residual, TimeConv

_CREDIT = "Whisper by Radford et al., 2022; weights by OpenAI, trained on 680,000 hours of transcribed speech"
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
_THIRTY_SECONDS = 3000


def _whisper(depth: int, width: int, heads: int) -> tuple[Block, ...]:
    stem = TimeConv("model.encoder.conv1", width), TimeConv("model.encoder.conv2", width, stride=2)
    blocks: list[Block] = [(*stem, Positions("model.encoder.embed_positions"))]
    for key in (f"model.encoder.layers.{index}" for index in range(depth)):
        attention = Attention(f"{key}.self_attn", heads, None, _PROJECTIONS, has_key_bias=False)
        attend = (LayerNorm(f"{key}.self_attn_layer_norm"), attention)
        mix = (LayerNorm(f"{key}.final_layer_norm"), Dense(f"{key}.fc1", 4 * width, "gelu"), Dense(f"{key}.fc2", width))
        blocks.append((Residual(f"{key}.attended", attend), Residual(key, mix)))
    mean = Pool("pool", has_class_token=False)
    return ending_in((LayerNorm("model.encoder.layer_norm"), mean), blocks, taps=(-2,), tapped=(mean,))


BACKBONES = (
    Backbone(
        name="whisper_tiny",
        title="Whisper tiny",
        repository="openai/whisper-tiny",
        revision="169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
        sha256="7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
        credit=_CREDIT,
        blocks=_whisper(depth=4, width=384, heads=6),
        most_frames=_THIRTY_SECONDS,
    ),
    Backbone(
        name="whisper_base",
        title="Whisper base",
        repository="openai/whisper-base",
        revision="e37978b90ca9030d5170a5c07aadb050351a65bb",
        sha256="07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b",
        credit=_CREDIT,
        blocks=_whisper(depth=6, width=512, heads=8),
        most_frames=_THIRTY_SECONDS,
    ),
)
