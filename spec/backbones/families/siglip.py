"""The picture half of SigLIP, a vision transformer that was trained to match pictures with their captions."""

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import ending_in, mlp
from cnntune.spec.backbones.operations import Attention, AttentionPool, Block, Conv, LayerNorm, Pool, Residual, Tokens

_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")


def _siglip(depth: int, width: int, heads: int) -> tuple[Block, ...]:
    patches = Conv("vision_model.embeddings.patch_embedding", width, 16, 16)
    blocks: list[Block] = [(patches, Tokens("vision_model.embeddings", has_class_token=False))]
    for key in (f"vision_model.encoder.layers.{index}" for index in range(depth)):
        attend = (LayerNorm(f"{key}.layer_norm1"), Attention(f"{key}.self_attn", heads, None, _PROJECTIONS))
        mix = (LayerNorm(f"{key}.layer_norm2"), *mlp(key, width, None, "gelu_tanh"))
        blocks.append((Residual(f"{key}.attended", attend), Residual(key, mix)))
    norm = LayerNorm("vision_model.post_layernorm")
    head = "vision_model.head"
    mix = (LayerNorm(f"{head}.layernorm"), *mlp(head, width, None, "gelu_tanh"))
    top = (norm, AttentionPool(f"{head}.attention", heads, f"{head}.probe"), Residual(head, mix))
    return ending_in(top, blocks, taps=(-5, -3), tapped=(norm, Pool("pool", has_class_token=False)))


BACKBONES = (
    Backbone(
        name="siglip_base",
        title="SigLIP base",
        repository="google/siglip-base-patch16-224",
        revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        sha256="2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
        credit="SigLIP by Zhai et al., 2023; weights by Google, trained on the captioned pictures of WebLI",
        blocks=_siglip(depth=12, width=768, heads=12),
        patch=16,
        pixel_mean=(0.5,) * 3,
        pixel_spread=(0.5,) * 3,
        is_large=True,
    ),
)
