"""DINOv2, a vision transformer that was trained without labels."""

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import ending_in, mlp
from cnntune.spec.backbones.operations import Attention, Block, Conv, LayerNorm, Pool, Residual, Tokens

_CREDIT = "DINOv2 by Oquab et al., 2023; weights by Meta AI, trained without labels on LVD-142M"


def _dinov2(depth: int, width: int, heads: int) -> tuple[Block, ...]:
    blocks: list[Block] = [(Conv("embeddings.patch_embeddings.projection", width, 14, 14), Tokens("embeddings"))]
    for key in (f"encoder.layer.{index}" for index in range(depth)):
        attend = (LayerNorm(f"{key}.norm1"), Attention(f"{key}.attention", heads, f"{key}.layer_scale1.lambda1"))
        mix = (LayerNorm(f"{key}.norm2"), *mlp(key, width, f"{key}.layer_scale2.lambda1"))
        blocks.append((Residual(f"{key}.attended", attend), Residual(key, mix)))
    top = (LayerNorm("layernorm"), Pool("pool"))
    return ending_in(top, blocks, taps=(-5, -3), tapped=top)


BACKBONES = (
    Backbone(
        name="dinov2_small",
        title="DINOv2 small",
        repository="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        credit=_CREDIT,
        blocks=_dinov2(depth=12, width=384, heads=6),
        patch=14,
    ),
    Backbone(
        name="dinov2_base",
        title="DINOv2 base",
        repository="facebook/dinov2-base",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        credit=_CREDIT,
        blocks=_dinov2(depth=12, width=768, heads=12),
        patch=14,
        is_large=True,
    ),
)
