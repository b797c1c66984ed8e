"""The spec's `dataset` section, and what an import finds out."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator

from cnntune.spec.base import Payload, Shape, Strict
from cnntune.spec.sections.audio import AudioInfo, AudioOptions
from cnntune.spec.sections.quantities import Fraction, Positive
from cnntune.spec.tasks import TASKS, TaskName
from cnntune.spec.tasks.base import TaskRules
from cnntune.spec.text.counting import counted

Kind = Literal["images", "arrays", "audio", "sequences"]
Column = Annotated[str, Field(min_length=1)] | PositiveInt
Label = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Attached = Annotated[str, Field(min_length=1)]
"""The path of a small file that goes with a spec or, once a server has it, its `sha256:HEX`."""
ATTACHED_OPTIONS = ("corrections", "sides_from")

MOST_FOLDS = 20
_WIDE_OFFSET = 1e4
"""In standard deviations. Up to this, float32 keeps a thousandth of one."""
TIME_BLOCKS = "block of time"
"""The origin of the groups where there are too few recordings to hold out whole ones."""
NO_GROUPS = "none"
"""As `group_by`, it turns off the groups that are found by default."""
SMALL_SIDE = 64
"""Photos are imported at this size unless the options name one, and are compared at it."""
BACKBONE_SIDE = 224
"""The largest size that a search gives to photos by itself."""
READER_VERSION = 3
"""Raised when the same files and options can give another data set, so that an older import is not taken for it."""


class ImportOptions(Strict):
    """Everything that changes what is packed. The same data with the same options is packed once."""

    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """Height and width, or one number for both. Left out, it is what the backbones need; for other models 64, or the
    images' own size if they share a smaller one. Arrays keep theirs.
    """
    color: Literal["rgb", "grayscale"] | None = None
    """Left out, it is `grayscale` only if every image is grey."""
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    """How an image of other proportions is brought to `image_size`: stretched, cut to its centre, or padded with black.
    """
    background: Literal["white", "black", "grey"] | None = None
    """What shows through transparent pixels. Left out, it is the one against which the shapes stand out."""
    layout: Literal["image", "signal"] | None = None
    """Whether an array's samples are for 2-D or 1-D layers. Left out, it is told from their shape and values."""
    channels: Literal["first", "last"] | None = None
    """Where the channel axis of an array's samples is. It is always packed last."""
    window: PositiveInt | None = None
    """The steps in one sample of a sequence or a recording. Left out, it is the shortest sequence that is no outlier,
    or up to 128 rows of a recording.
    """
    stride: PositiveInt | None = None
    """The steps between the windows of a recording. Left out, it is half a window."""
    audio: AudioOptions | None = None
    """How sound is read."""
    task: TaskName | None = None
    """Left out, it is `regression` for numbers that are not all whole, `multilabel` for tags, and else
    `classification`.
    """
    class_count: Annotated[int, Field(ge=2, le=100_000)] | None = None
    """The number of outputs, where labels are output numbers from 0. A number that no sample has keeps its output."""
    labels_from: Literal["folders", "innermost_folders", "names", "table"] | None = None
    """Where the labels are, if the files allow several readings."""
    manifest: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The table of labels to use, or a list of several: paths inside the folder or archive."""
    encoding: str | None = None
    """The text encoding of tables and of the names in a zip, such as cp850. Left out, it is guessed."""
    path_column: Column | None = None
    """The column that names each file: its heading, or its position from 1."""
    label_column: Column | Annotated[tuple[Column, ...], Field(min_length=1)] | None = None
    """The column of labels, or a field of the names with `labels_from: names`. Several columns are tags, one-hot
    classes or a regression's targets.
    """
    uncertain: Literal["absent", "present", "skip"] | None = None
    """What -1 means in columns of tags that also hold 0 and 1. `skip` leaves such samples out."""
    input_columns: Annotated[tuple[Column, ...], Field(min_length=1)] | None = None
    """In a table of samples or a recording, the columns that the model sees."""
    row_shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3)] | None = None
    """In a table of samples, the shape of one row's values, such as [28, 28]."""
    split_column: Column | None = None
    """The column that says `train`, `val` or `test`."""
    group_by: Column | None = None
    """What tells the subjects that must stay on one side: a column, an array, or a field of the names by position. Left
    out, subjects and near copies are found. `none` turns that off.
    """
    redraw: bool = False
    """True ignores the split that came with the data, and draws a new one."""
    labels: dict[Label, Label] | None = None
    """New names for classes or tags, as `{old: new}` or `{new: [old, old]}`. Those that get one name are merged."""
    corrections: Attached | None = None
    """A table of samples whose labels are confirmed, changed or dropped, such as `corrections.csv`."""
    sides_from: Attached | None = None
    """The `handover.npz` of an earlier search, whose samples keep their sides. `search.continue_from` sets it."""
    unlabelled: bool = False
    """True also packs the pictures that have no label, for a teacher. A search with one turns it on by itself."""

    @field_validator("image_size", mode="before")
    @classmethod
    def _accept_one_side(cls, value: object) -> object:
        return (value, value) if type(value) is int else value

    @field_validator("labels", mode="before")
    @classmethod
    def _accept_lists_of_old_names(cls, value: object) -> object:
        """`{defective: [0.67, 1]}` says the same as `{0.67: defective, 1: defective}`."""
        if not isinstance(value, dict):
            return value
        pairs = []
        for key, item in value.items():
            pairs += [(old, key) for old in item] if isinstance(item, list | tuple) else [(key, item)]
        if len({str(old) for old, _ in pairs}) < len(pairs):
            raise ValueError("A label is given two new names. Keep one.")
        return dict(pairs)

    @field_validator("window", "stride", mode="before")
    @classmethod
    def _refuse_searching(cls, value: object) -> object:
        if isinstance(value, dict):
            raise ValueError("This is fixed at import. To search windows, write it under `training.preparation`.")
        return value

    @field_validator("encoding")
    @classmethod
    def _know_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode("utf-8" if value is None else value)
        except (LookupError, ValueError):
            raise ValueError(f"Unknown encoding {value!r}. Give one such as utf-8, cp1252 or cp932.") from None
        return value

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


class DatasetSpec(ImportOptions):
    """The spec's `dataset` section: the data, how it is read, and how it is split."""

    source: Annotated[str, Field(min_length=1)]
    """`builtin:NAME`, a path from the spec's file, or a stored data set's name or id, tried in that order.
    `stored:NAME` is explicit.
    """
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the samples that is drawn for validation."""
    test: Fraction = 0.1
    """The share that is drawn for the test. 0 is no test split."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the split. It is apart from the search's seed, so that searches on one data set can be compared."""
    scale: Literal["auto", "none"] | Positive = "auto"
    """How the model scales its input: `auto` suits the data, and a number multiplies it."""
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | Literal["own"] | None = None
    """Cross-validation in so many folds, over all but the test split. `own` takes the data's fold column."""
    positive: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """Of two classes, the one that recall, precision and a threshold are about. Left out, it is the rarer."""

    def leaves_test_split(self, info: "DatasetInfo") -> bool:
        """Data that comes with only training and validation samples has none."""
        return self.test > 0 and ("test" in info.own_split or "validation" not in info.own_split)

    @property
    def import_options(self) -> ImportOptions:
        return ImportOptions.model_validate(
            self.model_dump(include=set(ImportOptions.model_fields), exclude_unset=True)
        )


class SkippedFile(Payload):
    """A file that could not be used, and why."""

    path: str
    reason: str


class Scaling(Payload):
    """The arguments of the `Rescaling` layer that `scale: auto` puts first: one number, or one for each channel."""

    scale: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0


class TableInfo(Payload):
    """Which columns of a table make a sample."""

    columns: tuple[str, ...]
    """Their headings or, where the table has no header, their positions from 1."""
    shape: Shape
    """What one row's values are reshaped to. Empty for a recording, whose rows are steps."""
    stride: int | None = None
    """The steps between a recording's windows."""


class Grouping(Payload):
    """What was found to belong together, and what the split makes of it."""

    origin: str = ""
    """Where the groups come from, such as "the column Patient ID". Empty if there are none."""
    noun: str = "group"
    """What one group is, such as "patient"."""
    count: int = 0
    is_found: bool = False
    """False for groups that the spec, the data's folds or its recordings gave."""
    is_shared: bool = False
    """The same groups are on every side: they are too few to hold out, or the data's own split shares them."""
    copies: int = 0
    """How many samples are copies or near copies of an earlier one."""
    why_redrawn: str = ""
    """Why the data's own split was not kept. It completes "The data's own split ..."."""

    @property
    def plural(self) -> str:
        irregular = {"person": "people", "identity": "identities", "study": "studies", "series": "series"}
        return irregular.get(self.noun, f"{self.noun}s")

    @property
    def counted(self) -> str:
        return counted(self.count, self.noun, self.plural)


class Statistics(Payload):
    """What a model is told about its data. All of it comes from the training samples of one split."""

    scaling: Scaling = Scaling()
    mean: tuple[float, ...] = ()
    """Of the packed values, for each channel of the last axis. In a large set it comes from a sample."""
    variance: tuple[float, ...] = ()
    target_mean: tuple[float, ...] = ()
    target_spread: tuple[float, ...] = ()
    """Each regression target's standard deviation."""
    least_movement: float = 0.0
    """Of a signal: how much its calmest windows vary, in standard deviations of each channel."""
    standardises_targets: bool = False
    """A search's networks learn each target at mean 0 and deviation 1, and the exported model undoes that."""


class DatasetInfo(Statistics):
    """What an import found. Its statistics are those of the default split, until a search puts its own in."""

    kind: Kind
    """Arrays that hold pixels count as `images`."""
    task: TaskName
    samples: int
    classes: dict[str, int]
    """Sample counts by class or tag, in the order of the model's outputs. Empty for regression."""
    outputs: int
    """The number of classes, or of regression targets."""
    shape: Shape
    """One sample as training sees it, channels last: (height, width, channels), (steps, channels) or (features,)."""
    skipped: tuple[SkippedFile, ...] = ()
    """The first thousand of them."""
    skipped_count: int = 0
    unlabelled: int = 0
    """How many pictures without a label are packed beside the samples."""
    warnings: tuple[str, ...] = ()
    dtype: Literal["uint8", "float32"] = "float32"
    """The type of the packed values."""
    own_split: dict[str, int] = Field(default_factory=dict)
    """Sample counts by `train`, `validation` and `test`, where a split came with the data."""
    groups: int | None = None
    """How many groups a drawn split keeps whole."""
    grouping: Grouping | None = None
    """None for a set that 0.2.0 or earlier packed."""
    audio: AudioInfo | None = None
    table: TableInfo | None = None
    """Set if the samples came from tables."""
    levels: tuple[float, float] | None = None
    """The values of black and white in image files of over 8 bits, of floats, or of many bands."""
    photo_side: int | None = None
    """The shorter side of the larger image files before they are scaled, from a sample of them."""
    photo_aspect: float | None = None
    """The image files' median width over height, from a sample of them."""
    keeps_files: bool = False
    """The packed set holds the image files themselves, and decodes them as they are read."""
    reduced_to: tuple[tuple[int, int], ...] = ()
    """If some of those files were large, the sizes at which their pixels are kept in their place."""
    targets: tuple[str, ...] = ()
    """The headings of a regression's targets, where they came from a table."""
    origin: str = ""
    """Where the labels and the split came from, in one line. Empty for a set packed by 0.1.0."""
    options: ImportOptions = Field(default_factory=ImportOptions)
    """The options of the import, with what was chosen from the data filled in."""
    positive: str | None = Field(default=None, exclude=True)
    """A search's `dataset.positive`. It is no part of what is stored."""
    is_prepared: bool = Field(default=False, exclude=True)
    """It describes what one trial's preparation or pipeline makes of the packed samples."""

    @field_validator("options", mode="before")
    @classmethod
    def _ignore_newer_options(cls, value: object) -> object:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if key in ImportOptions.model_fields}
        return value

    @property
    def statistics(self) -> Statistics:
        return Statistics(**{name: getattr(self, name) for name in Statistics.model_fields})

    def with_statistics(self, statistics: Statistics) -> Self:
        return self.model_copy(update=dict(statistics))

    def can_give(self, size: tuple[int, int]) -> bool:
        """Whether the packed set holds all that is needed for its pictures at another size."""
        return self.keeps_files and (not self.reduced_to or size in self.reduced_to)

    @property
    def aspect(self) -> float:
        """The width over the height of what a typical packed picture shows, were it not stretched."""
        if self.photo_aspect and self.options.fit == "stretch":
            return self.photo_aspect
        return self.shape[1] / self.shape[0]

    @property
    def has_wide_targets(self) -> bool:
        """Whether the model's output needs 64 bits: in 32, an offset such as 1e9 would swallow the differences."""
        pairs = zip(self.target_mean, self.target_spread, strict=True)
        return self.standardises_targets and any(abs(mean) > _WIDE_OFFSET * spread > 0 for mean, spread in pairs)

    @property
    def target_names(self) -> list[str]:
        if self.targets:
            return list(self.targets)
        if self.outputs == 1:
            return ["value"]
        return [f"value_{number}" for number in range(1, self.outputs + 1)]

    @property
    def rules(self) -> TaskRules:
        return TASKS[self.task]

    @property
    def is_target_at_last_step(self) -> bool:
        """A regression on a table's recording predicts the value in a window's last row."""
        return self.table is not None and not self.rules.has_classes

    @property
    def positive_class(self) -> str | None:
        """Only where each sample has one of two classes. Of two equal ones, it is the second."""
        if not self.rules.is_exclusive or len(self.classes) != 2:
            return None
        return self.positive or min(reversed(self.classes), key=self.classes.__getitem__)

    @property
    def is_recorded(self) -> bool:
        """Whether a sample is a stretch of time, so that a longer file has a timeline."""
        return self.kind in ("audio", "sequences") or bool(self.table and self.table.stride)

    @property
    def input_shape(self) -> Shape:
        """One sample as the exported model takes it."""
        return (self.audio.length,) if self.audio else self.shape
