"""What the REST API sends and takes about stored data sets."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from cnntune.spec.base import Payload, Shape, Strict
from cnntune.spec.errors import Fault
from cnntune.spec.sections.audio import AudioInfo
from cnntune.spec.sections.dataset import SkippedFile
from cnntune.spec.states import ImportState
from cnntune.spec.tasks import TaskName


class StoredDataset(Payload):
    id: str
    name: str
    """What it is called, or was called before the name went to another data set."""
    names: tuple[str, ...] = ()
    """The names that lead to it now."""
    content: str = ""
    """Equal for data sets that were made from the same files."""
    listed: bool = True
    """False for a view: a form of the data that was made for a spec."""
    owner_id: str | None = None
    """The data set that a view belongs to."""
    state: ImportState
    created_at: datetime
    options: dict[str, Any]
    done: int
    """The import's progress, out of `total`."""
    total: int
    error: str | None = None
    error_status: int | None = None
    """The HTTP status that the error stands for: 507 for a full disk."""
    faults: list[Fault] = []
    """The error by its places. One with `choices` is a question: import again with the options of an answer."""
    kind: str | None = None
    task: TaskName | None = None
    origin: str = ""
    """Where the labels and the split came from."""
    samples: int = 0
    classes: dict[str, int] = {}
    class_count: int = 0
    outputs: int = 0
    """The number of classes, tags or targets."""
    groups: int | None = None
    targets: tuple[str, ...] = ()
    """The headings of a regression's targets, where they came from a table."""
    photo_side: int | None = None
    """The shorter side of the first photos. Up to that, a search packs them at the size that it needs."""
    shape: Shape = ()
    audio: AudioInfo | None = None
    skipped: tuple[SkippedFile, ...] = ()
    """The first thousand. A list of data sets leaves them out."""
    skipped_count: int = 0
    warnings: tuple[str, ...] = ()


class Renaming(Strict):
    name: Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
    replace: bool = False
    """True takes the name even if another data set has it."""
