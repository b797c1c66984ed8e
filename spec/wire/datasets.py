"""What the REST API sends and takes about stored data sets."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from cnntune.spec.base import Payload, RequestBody, Shape
from cnntune.spec.errors import Fault
from cnntune.spec.sections.audio import AudioInfo
from cnntune.spec.sections.dataset import SkippedFile
from cnntune.spec.states import ImportState
from cnntune.spec.tasks import TaskName

LONGEST_NAME = 200
DatasetName = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME, pattern=r"^[^\x00]*$")]


class StoredDataset(Payload):
    """A data set on a server. The fields from `kind` on are filled in when its import has ended."""

    id: str
    """Its id, which never changes."""
    name: str
    """What it is called, or was called before the name went to another data set."""
    names: tuple[str, ...] = ()
    """The names that lead to it now."""
    content: str = ""
    """Equal for data sets that were made from the same files."""
    listed: bool = True
    """False for a view: stored data that is read with other options, for a spec."""
    owner_id: str | None = None
    """The data set that a view belongs to."""
    state: ImportState
    """Whether it is importing, ready or failed."""
    created_at: datetime
    """When it was stored."""
    options: dict[str, Any]
    """The import options that it was given, less those that are defaults."""
    done: int
    """The import's progress, out of `total`."""
    total: int
    """How much the import has to do, in the same unit as `done`."""
    error: str | None = None
    """Why the import failed."""
    error_status: int | None = None
    """The HTTP status that the error stands for: 507 for a full disk."""
    faults: list[Fault] = []
    """The error by its places. One with `choices` is a question: import again with the options of an answer."""
    kind: str | None = None
    """What sort of samples it holds, such as `images` or `sequences`."""
    task: TaskName | None = None
    """Classification, multi-label or regression."""
    origin: str = ""
    """Where the labels and the split came from."""
    samples: int = 0
    """The number of samples, on all sides."""
    classes: dict[str, int] = {}
    """The number of samples of each class or tag, by its name. Empty for a regression."""
    class_count: int = 0
    """The number of classes or tags, also where a list leaves out `classes`."""
    outputs: int = 0
    """The number of classes, tags or targets."""
    groups: int | None = None
    """The number of groups, such as patients or speakers, whose samples stay on one side."""
    targets: tuple[str, ...] = ()
    """The headings of a regression's targets, where they came from a table."""
    photo_side: int | None = None
    """The shorter side of the larger photos. Up to that, a search packs them at the size that it needs."""
    shape: Shape = ()
    """The shape of one packed sample."""
    audio: AudioInfo | None = None
    """For sound: the rate and the length of the waveforms."""
    skipped: tuple[SkippedFile, ...] = ()
    """The first thousand files that were left out, each with its reason. Empty in a list of data sets."""
    skipped_count: int = 0
    """How many files were left out in all."""
    warnings: tuple[str, ...] = ()
    """What looks wrong with the data, in sentences."""


class Renaming(RequestBody):
    """A request to give a data set another name."""

    name: DatasetName
    """The new name."""
    replace: bool = False
    """True takes the name even if another data set has it."""
