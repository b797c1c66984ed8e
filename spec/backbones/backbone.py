"""What a backbone is: an architecture, its weights and its own input convention."""

from dataclasses import dataclass

from cnntune.spec.backbones.operations import Block

IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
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
    """From the pixels to one vector of features. The last block ends in the pooling."""
    licence: str = "Apache-2.0"
    patch: int = 1
    """Its resolution is a multiple of this."""
    pixel_mean: tuple[float, ...] = IMAGENET_MEAN
    pixel_spread: tuple[float, ...] = IMAGENET_SPREAD
    """What its training standardised pixels of 0 to 1 by."""
    most_frames: int = 0
    """Of a speech backbone, which takes Whisper's spectrogram in place of pixels. Its resolution is the frames."""
    is_large: bool = False
    """It takes a GPU or hours, and a long download, so a short search uses it only if the spec names it."""

    @property
    def caveat(self) -> str:
        """What the publisher says beyond the licence."""
        return _IMAGENET_CAVEAT if "ImageNet" in self.credit else ""

    def side(self, resolution: int) -> int:
        """The nearest resolution that it can take."""
        return round(resolution / self.patch) * self.patch
