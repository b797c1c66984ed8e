"""One way to label the samples."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from cnntune.dataset.files.names import natural_key, some
from cnntune.spec.errors import InputError
from cnntune.spec.text.counting import counted


class Certainty(IntEnum):
    """How plainly the data says that these are its labels."""

    HINT = 0
    """Too little to go by, such as a number in the files' names or a column of patients. It is only offered."""
    NAMES = 1
    """Words in the files' names."""
    COLUMN = 2
    """A column that is not headed as labels, or a table that labels few of the files."""
    FOLDERS = 3
    """Class folders, or a column of the lists for each side."""
    STATED = 4
    """A table that calls them labels, or what the spec asks for."""


class Entry(NamedTuple):
    """One file, with what a reading says about it."""

    path: str
    labels: tuple[str, ...]
    """The label as it is written. There is one for each column, if the labels take several."""
    side: int | None = None
    group: str = ""
    fold: str = ""
    table: str = ""
    """With `line`, where the labels are written, such as "train.csv, line" and 7."""
    line: int = 0

    @property
    def place(self) -> str:
        if self.table:
            return f"{self.table} {self.line}"
        return self.path


class Fact(NamedTuple):
    """A column beside the labels that may tell which samples come from one subject."""

    origin: str
    noun: str
    values: dict[str, str]
    """By the entries' paths."""


@dataclass
class Reading:
    """One way to label a data set's files, such as by their folders or by one column of a manifest."""

    origin: str
    """Completes "Labels from ..."."""
    options: dict[str, object]
    """The keys of the spec's `dataset` section that select it."""
    certainty: Certainty
    entries: list[Entry]
    preference: tuple[int, ...] = ()
    """Among equally certain tables, the one with the highest preference is taken."""
    are_names: bool = False
    """Whether the labels are taken as they are, and not as numbers or tags."""
    headings: list[str] = field(default_factory=list)
    """The headings of the labels' columns."""
    class_order: list[str] = field(default_factory=list)
    """The classes that the data's format declares, in their order."""
    facts: list[Fact] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    """The manifests that the labels come from. Empty for folders and names."""
    label_files: set[str] = field(default_factory=set)
    """Any other files that its labels or sides are read from. They are not reported as skipped."""
    split_origin: str = ""
    """Completes "split from ...", where entries have a side."""
    group_origin: str = ""
    failures: list[tuple[str, str]] = field(default_factory=list)
    """Rows that cannot be used, with the reason. These, `warnings` and `error` count once the reading is taken."""
    warnings: list[str] = field(default_factory=list)
    error: InputError | None = None

    @property
    def classes(self) -> set[tuple[str, ...]]:
        return {entry.labels for entry in self.entries}

    def describe(self) -> str:
        """Such as "60 samples with 2 labels (cat, dog)"."""
        names = self.headings
        if len(names) <= 1:
            names = sorted((labels[0] for labels in self.classes), key=natural_key)
        return f"{counted(len(self.entries), 'sample')} with {counted(len(names), 'label')} ({some(names, 4)})"

    def pairs(self, other: "Reading") -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        """The two labels of each file that both readings label."""
        theirs = {entry.path: entry.labels for entry in other.entries}
        return [(entry.labels, theirs[entry.path]) for entry in self.entries if entry.path in theirs]

    def sorts_like(self, other: "Reading") -> bool:
        """Whether both put the files into the same classes, whatever they call them."""
        pairs = set(self.pairs(other))
        return len(pairs) == len({mine for mine, _ in pairs}) == len({theirs for _, theirs in pairs}) > 1
