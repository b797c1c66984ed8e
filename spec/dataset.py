"""The spec's `dataset` section, and what an import finds out."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from cnntune.spec.base import Payload, Shape, Strict

Task = Literal["classification", "regression"]
Share = Annotated[float, Field(ge=0, lt=1)]


class ImportOptions(Strict):
    """Everything that changes what is packed. The same data with the same options is packed once."""

    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """Height and width. Arrays keep their own size unless this is given."""
    task: Task | None = None
    manifest: str | None = None
    """The manifest's path inside the folder or archive, where it holds more than one."""


class DatasetSpec(ImportOptions):
    source: Annotated[str, Field(min_length=1)]
    """A path, a stored data set's name or id, or `builtin:NAME`."""
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.2
    test: Share = 0.1
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the split. It is apart from the search's seed, so that searches on one data set can be compared."""
    scale: Literal["auto", "none"] | Annotated[float, Field(gt=0)] = "auto"
    """What inputs are multiplied by, inside the model."""

    @property
    def import_options(self) -> ImportOptions:
        return ImportOptions.model_validate(self.model_dump(include=set(ImportOptions.model_fields)))


class SkippedFile(Payload):
    path: str
    reason: str


class Scaling(Payload):
    """The arguments of the `Rescaling` layer that `scale: auto` puts first: one number, or one for each channel."""

    scale: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0


class DatasetInfo(Payload):
    kind: Literal["images", "arrays", "audio", "sequences"]
    task: Task
    samples: int
    classes: dict[str, int]
    """Sample counts by class name, in the order of the model's outputs. Empty for regression."""
    outputs: int
    """The number of classes, or of regression targets."""
    shape: Shape
    """One sample as training sees it, channels last: (height, width, channels), (steps, channels) or (features,)."""
    scaling: Scaling = Scaling()
    skipped: tuple[SkippedFile, ...] = ()
    warnings: tuple[str, ...] = ()
