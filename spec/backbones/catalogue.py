"""The pretrained backbones that a spec can name, from quick to strong."""

from dataclasses import dataclass

from cnntune.spec.backbones import families
from cnntune.spec.backbones.families import Inverted
from cnntune.spec.backbones.operations import Block

_IMAGENET_CAVEAT = (
    "ImageNet was released for non-commercial research. The publisher advises assuming that its terms also hold for "
    "weights that were trained on it, and getting legal advice before any commercial use."
)


@dataclass(frozen=True)
class Backbone:
    name: str
    title: str
    """As people write it."""
    repository: str
    """On the Hugging Face hub."""
    revision: str
    sha256: str
    """Of its `model.safetensors`."""
    credit: str
    blocks: tuple[Block, ...]
    licence: str = "Apache-2.0"
    patch: int = 1
    """Its resolution is a multiple of this."""

    @property
    def caveat(self) -> str:
        """What the publisher says beyond the licence."""
        return _IMAGENET_CAVEAT if "ImageNet" in self.credit else ""

    def side(self, resolution: int) -> int:
        """The nearest resolution that it can take."""
        return round(resolution / self.patch) * self.patch


_TIMM = "weights by Ross Wightman (PyTorch Image Models), trained on"
_MOBILENET = f"MobileNetV3 by Howard et al., 2019; {_TIMM} ImageNet-1k"
_RESNET = f"ResNet by He et al., 2015; {_TIMM} ImageNet-1k"
_SMALL_STAGES = (
    [Inverted(3, 16, 16, 2, 8)],
    [Inverted(3, 72, 24, 2), Inverted(3, 88, 24)],
    [Inverted(5, 96, 40, 2, 24), *[Inverted(5, 240, 40, 1, 64)] * 2],
    [Inverted(5, 120, 48, 1, 32), Inverted(5, 144, 48, 1, 40)],
    [Inverted(5, 288, 96, 2, 72), *[Inverted(5, 576, 96, 1, 144)] * 2],
)
_LARGE_STAGES = (
    [Inverted(3, 16, 16)],
    [Inverted(3, 64, 24, 2), Inverted(3, 72, 24)],
    [Inverted(5, 72, 40, 2, 24), *[Inverted(5, 120, 40, 1, 32)] * 2],
    [Inverted(3, 240, 80, 2), Inverted(3, 200, 80), *[Inverted(3, 184, 80)] * 2],
    [Inverted(3, 480, 112, 1, 120), Inverted(3, 672, 112, 1, 168)],
    [Inverted(5, 672, 160, 2, 168), *[Inverted(5, 960, 160, 1, 240)] * 2],
)

CATALOGUE = {
    backbone.name: backbone
    for backbone in (
        Backbone(
            "mobilenet_v3_small",
            "MobileNetV3 small",
            "timm/mobilenetv3_small_100.lamb_in1k",
            "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
            "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
            _MOBILENET,
            families.mobilenet_v3(_SMALL_STAGES, relu_stages=2, features=1024),
        ),
        Backbone(
            "mobilenet_v3_large",
            "MobileNetV3 large",
            "timm/mobilenetv3_large_100.ra_in1k",
            "96f46a1c52932f27492dff66c72378eb99b443a7",
            "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
            _MOBILENET,
            families.mobilenet_v3(_LARGE_STAGES, relu_stages=3, features=1280),
        ),
        Backbone(
            "efficientnet_b0",
            "EfficientNet B0",
            "timm/efficientnet_b0.ra_in1k",
            "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
            "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
            f"EfficientNet by Tan and Le, 2019; {_TIMM} ImageNet-1k",
            families.efficientnet_b0(),
        ),
        Backbone(
            "resnet18",
            "ResNet-18",
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
            _RESNET,
            families.resnet((2, 2, 2, 2), bottleneck=False),
        ),
        Backbone(
            "resnet50",
            "ResNet-50",
            "timm/resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
            _RESNET,
            families.resnet((3, 4, 6, 3), bottleneck=True),
        ),
        Backbone(
            "convnext_tiny",
            "ConvNeXt tiny",
            "timm/convnext_tiny.in12k_ft_in1k",
            "aa096f03029c7f0ec052013f64c819b34f8ad790",
            "a1aefa409b513cf209b085424eb3efffe4e4a9f511491bc2c12ea35209e6bb95",
            f"ConvNeXt by Liu et al., 2022; {_TIMM} ImageNet-12k and ImageNet-1k",
            families.convnext((3, 3, 9, 3), width=96),
        ),
        Backbone(
            "dinov2_small",
            "DINOv2 small",
            "facebook/dinov2-small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
            "DINOv2 by Oquab et al., 2023; weights by Meta AI, trained without labels on LVD-142M",
            families.dinov2(depth=12, width=384, heads=6),
            patch=14,
        ),
    )
}

ADDED_NAME = rf"^({'|'.join(CATALOGUE)})\.[a-z0-9_]{{1,60}}$"
"""An architecture with weights that the operator added, such as `resnet50.chest_xrays`."""


def architecture_of(name: str) -> str:
    return name.partition(".")[0]
