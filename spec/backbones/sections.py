"""`model.backbone` and `model.head`, once every searched value has been chosen."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.backbones.catalogue import ADDED_NAME, CATALOGUE, architecture_of, is_for_speech
from cnntune.spec.backbones.shortening import FEWEST_BLOCKS
from cnntune.spec.base import Strict
from cnntune.spec.errors import suggest
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.quantities import NO_SWITCH, Fraction, Positive

FEWEST_OF_A_CLASS = 2
"""Any share of the samples holds this many of each class or tag: one to learn from while the other is left out."""
_SMALLEST_RESOLUTION = 32

Mirror = tuple[int, ...]
"""The axes of a batch that are reversed: 1 is the height, and 2 the width."""
_MIRRORS: dict[str, tuple[Mirror, ...]] = {
    "none": ((),),
    "horizontal": ((), (2,)),
    "horizontal_and_vertical": ((), (2,), (1,), (1, 2)),
}


class ChosenBackbone(Strict):
    """One backbone of a model, and how it is used."""

    name: Annotated[str, Field(json_schema_extra={"anyOf": [{"enum": list(CATALOGUE)}, {"pattern": ADDED_NAME}]})]
    """One of the catalogue, or `NAME.yours` for weights of your own."""
    resolution: Annotated[int, Field(ge=0, le=1024), NO_SWITCH] = 224
    """The side of the square that samples are scaled to, inside the model. 0 leaves this backbone out. A speech
    backbone always gets all of a clip.
    """
    blocks: Annotated[int, Field(ge=FEWEST_BLOCKS), NO_SWITCH] | Literal["all"] = "all"
    """How many of its first blocks it keeps. The others are cut off, which makes it far smaller."""
    fine_tune: Annotated[int, Field(ge=0), NO_SWITCH] | Literal["all"] = 0
    """How many of its top blocks are trained. The others stay frozen."""
    zoom: Annotated[float, Field(ge=1, le=8), NO_SWITCH] = 1.0
    """Above 1, it sees only the middle of each picture: at 2, half of the height and of the width."""
    fit: Literal["stretch", "crop"] = "stretch"
    """`crop` shows it the middle square of a photo of the usual proportions, in place of all of it, distorted."""
    pooling: Literal["mean", "covariance"] = "mean"
    """`covariance` adds features of texture to the means: how the channels of two middle blocks vary together."""
    batch_norm: Literal["frozen", "live"] = "frozen"
    """Whether batch normalisation in the trained blocks keeps its pretrained statistics, or follows the data's."""

    @field_validator("name")
    @classmethod
    def _is_in_catalogue(cls, name: str) -> str:
        if name not in CATALOGUE and not re.fullmatch(ADDED_NAME, name):
            raise ValueError(f"There is no backbone {name!r}. {suggest(name, CATALOGUE)}")
        return name

    @field_validator("resolution")
    @classmethod
    def _is_large_enough(cls, resolution: int, given: ValidationInfo) -> int:
        is_switch = "name" in given.data and is_for_speech(given.data["name"])
        if 0 < resolution < _SMALLEST_RESOLUTION and not is_switch:
            raise ValueError(f"A backbone needs at least {_SMALLEST_RESOLUTION} pixels.")
        return resolution

    @model_validator(mode="after")
    def _hears_all_of_a_clip(self) -> Self:
        if is_for_speech(self.name) and (self.zoom > 1 or self.fit != "stretch"):
            raise ValueError("`zoom` and `fit` are for picture backbones. Remove them.")
        return self

    @property
    def architecture(self) -> str:
        return architecture_of(self.name)

    @property
    def block_count(self) -> int:
        every = len(CATALOGUE[self.architecture].blocks)
        return every if self.blocks == "all" else min(self.blocks, every)

    @property
    def is_cut_short(self) -> bool:
        return self.block_count < len(CATALOGUE[self.architecture].blocks)

    @cached_property
    def whole(self) -> BlockRange:
        return BlockRange(
            self.architecture,
            CATALOGUE[self.architecture].side(self.resolution),
            covariance=self.pooling == "covariance",
            length=self.block_count if self.is_cut_short else None,
        )

    @cached_property
    def frozen(self) -> BlockRange:
        return replace(self.whole, stop=self._cut)

    @cached_property
    def tuned(self) -> BlockRange:
        return replace(self.whole, start=self._cut)

    @property
    def has_live_norms(self) -> bool:
        """ConvNeXt and DINOv2 have no batch normalisation."""
        is_asked = bool(self.fine_tune) and self.batch_norm == "live"
        return is_asked and any(getattr(each, "batch_norm", None) for each in CATALOGUE[self.architecture].blocks[0])

    def zooms(self, info: DatasetInfo) -> tuple[float, float]:
        """Of the height and of the width."""
        aspect = info.aspect if self.fit == "crop" else 1.0
        return self.zoom * max(1 / aspect, 1), self.zoom * max(aspect, 1)

    def document(self) -> dict[str, Any]:
        shown = self.model_dump(include={"name", "resolution", "fine_tune"}) | self.model_dump(exclude_defaults=True)
        unused = {"batch_norm": not self.fine_tune, "resolution": is_for_speech(self.name)}
        return {key: value for key, value in shown.items() if not unused.get(key)}

    @property
    def _cut(self) -> int:
        """The number of blocks that stay frozen."""
        if self.fine_tune == "all":
            return 0
        return max(self.block_count - self.fine_tune, 0)


class Head(Strict):
    """What makes predictions of the backbones' features."""

    shrinkage: Positive = 1.0
    """The ridge penalty of the solved output layer, in multiples of a feature's variance."""
    units: Annotated[int, Field(ge=0, le=65_536), NO_SWITCH] = 0
    """The width of a hidden ReLU layer. 0 is none."""
    dropout: Fraction = 0.0
    """The dropout rate before the output layer."""
    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the training samples to learn from. Every class is among them."""
    flips: Literal["none", "horizontal", "horizontal_and_vertical"] = "none"
    """The head also learns from mirrored copies of each sample: two in all, or four."""
    average_flips: bool = True
    """The delivered model averages the features of those copies, which takes two or four times as long."""

    @property
    def mirrors(self) -> tuple[Mirror, ...]:
        """Those that it learns from. The first leaves a sample as it is."""
        return _MIRRORS[self.flips]

    @property
    def averaged_mirrors(self) -> tuple[Mirror, ...]:
        """Those that a prediction looks at."""
        return self.mirrors if self.average_flips else self.mirrors[:1]


class Pretrained(Strict):
    """One model: backbones side by side, under a head."""

    backbone: tuple[ChosenBackbone, ...]
    head: Head = Field(default_factory=Head)
    teacher: ChosenBackbone | None = None
    """With a resolution of 0 there is none."""

    @field_validator("teacher")
    @classmethod
    def _can_teach(cls, teacher: ChosenBackbone | None) -> ChosenBackbone | None:
        if teacher and (teacher.fine_tune or is_for_speech(teacher.name)):
            raise ValueError("A teacher is a frozen picture backbone. Name one, and leave out `fine_tune`.")
        return teacher

    @property
    def taught_by(self) -> ChosenBackbone | None:
        return self.teacher if self.teacher and self.teacher.resolution else None

    @property
    def backbones(self) -> list[ChosenBackbone]:
        return [backbone for backbone in self.backbone if backbone.resolution]

    @property
    def is_solved(self) -> bool:
        """It needs no gradient descent, so it has one epoch."""
        return not (self.head.units or self.head.dropout or any(each.fine_tune for each in self.backbones))

    def document(self) -> dict[str, Any]:
        backbones = [backbone.document() for backbone in self.backbones]
        unused = {"average_flips"} if self.head.flips == "none" else set()
        head = self.head.model_dump(exclude_defaults=True, exclude=unused)
        sections = {
            "backbone": backbones if len(backbones) > 1 else backbones[0],
            "head": head,
            "teacher": self.taught_by and self.taught_by.document(),
        }
        return {key: section for key, section in sections.items() if section}
