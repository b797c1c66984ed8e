"""What a backbone is: an architecture, its weights and its own input convention."""

from dataclasses import dataclass

from cnntune.spec.backbones.operations import Block

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_SPREAD = (0.229, 0.224, 0.225)
_IMAGENET_CAVEAT = (
    "ImageNet was released for non-commercial research. The publisher advises assuming that its terms also hold for "
    "weights that were trained on it, and getting legal advice before any commercial use."
)


@dataclass(frozen=True)
class Backbone:
    """One entry of the catalogue."""

    name: str
    """As a spec names it, such as `resnet18`. It has no dot, which sets off an operator's own weights."""
    title: str
    """As messages show it, such as "ResNet-18"."""
    repository: str
    """The repository on the Hugging Face hub that holds its `model.safetensors`."""
    revision: str
    """The full hash of a commit of that repository, so that the weights never change."""
    sha256: str
    """The checksum of `model.safetensors` at that revision. Every download is checked against it."""
    credit: str
    """Who made it, and what it was trained on, for a model's card. The word "ImageNet" in it adds the `caveat`."""
    blocks: tuple[Block, ...]
    """From the pixels to one vector of features: first the stem, and last a block that ends in the pooling.

    A spec's `fine_tune` and `blocks` count these.
    """
    licence: str = "Apache-2.0"
    """The SPDX identifier of the weights' licence."""
    patch: int = 1
    """The side of a transformer's patches. A resolution is rounded to a multiple of it."""
    pixel_mean: tuple[float, ...] = IMAGENET_MEAN
    pixel_spread: tuple[float, ...] = IMAGENET_SPREAD
    """The mean and the deviation of red, green and blue that its training standardised pixels of 0 to 1 by."""
    most_frames: int = 0
    """Above 0, it is a speech backbone, and takes up to so many frames of Whisper's spectrogram in place of pixels.

    Its resolution is then the number of frames.
    """
    is_large: bool = False
    """Whether it needs a long download, and a GPU or hours. A short search uses it only if the spec names it."""

    @property
    def caveat(self) -> str:
        """What the publisher says beyond the licence."""
        if "ImageNet" in self.credit:
            return _IMAGENET_CAVEAT
        return ""

    def side(self, resolution: int) -> int:
        """The nearest resolution that it can take."""
        return round(resolution / self.patch) * self.patch
