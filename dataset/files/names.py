"""What the names of files, folders and arrays say."""

import re
import unicodedata
from typing import Any

from cnntune.dataset.packed.layout import TEST, TRAIN, VALIDATION

CONTAINER_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpg", "jpeg", "png", "photo", "photos", "pictures", "audio", "wav", "clips"}
    | {"recordings", "data", "dataset", "set", "split", "files", "file", "samples", "input", "part", "list", "x", "y"}
)
"""Words in a name that say only that it holds samples, and nothing of their class."""
PEOPLE_WORDS = frozenset(
    {"subject", "patient", "speaker", "participant", "user", "person", "volunteer", "actor", "identity", "writer"}
    | {"individual", "donor", "client", "driver", "singer", "signer", "talker"}
)
SOURCE_WORDS = frozenset(
    {"lesion", "video", "case", "study", "scene", "session", "recording", "slide", "specimen", "sequence", "series"}
    | {"track", "group", "burst", "exam"}
)
"""Other things that several samples come from."""
ID_WORDS = frozenset({"id", "ids", "uid", "uuid", "no", "nr", "num", "number", "index", "idx", "code", "key", "name"})
"""Words that end the heading of a column of ids."""
FIELD_SEPARATORS = re.compile(r"[-_. ]+")

_SIDES = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "publictest"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k", "holdout", "privatetest"), TEST),
}
_SIDE = "|".join(sorted(_SIDES, key=len, reverse=True))
_GLUED = re.compile(rf"(x|y)?({_SIDE})(x|y|set|list|data|images|labels|files)?(\d*)")
"""A side that is written together with another word or a number, as in `xtrain` and `testlist01`."""
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
_PAPERWORK = re.compile(r"(licen[cs]e|readme|copying|notice|citation)s?(([-_. ].*)?\.(txt|md|rst|html|pdf|cff))?")
_LONGEST_SHOWN_NAME = 80


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def is_paperwork(file_name: str) -> bool:
    """Whether it is a licence, a README or the like."""
    return _PAPERWORK.fullmatch(file_name.lower()) is not None


def suffix(path: str) -> str:
    """In lower case and without its dot."""
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return ending.lower() if dot else ""


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def table_stem(path: str) -> str:
    return stem(path.removesuffix(".gz"))


def words(name: str) -> list[str]:
    """`X_train`, `trainX` and `x-train` all hold the words `x` and `train`."""
    found: list[str] = []
    for word in re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower()):
        if glued := _GLUED.fullmatch(word):
            found.extend(filter(None, glued.groups()))
        else:
            found.append(word)
    return found


def heading_words(heading: str) -> list[str]:
    """`PatientID`, `patientid` and `patient_id` all hold the words `patient` and `id`."""
    found = []
    for word in words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)):
        noun = word.removesuffix("id")
        if noun != word and noun in PEOPLE_WORDS | SOURCE_WORDS:
            found += [noun, "id"]
        else:
            found.append(word)
    return found


def subject_noun(heading: str) -> str:
    """What a heading calls its subjects, or nothing if it names none.

    >>> subject_noun("Patient ID"), subject_noun("StudyInstanceUID"), subject_noun("Patient Age")
    ('patient', 'study', '')
    """
    found = heading_words(heading)
    nouns = [noun for word in found for noun in (word, word.removesuffix("s")) if noun in PEOPLE_WORDS | SOURCE_WORDS]
    is_id = len(found) == 1 or bool(found and found[-1] in ID_WORDS)
    if nouns and is_id:
        return nouns[-1]
    return ""


def side_of(name: str) -> int | None:
    """The side that a name gives, if it gives just one. `train_val` is for training."""
    sides = {_SIDES[word] for word in words(name) if word in _SIDES}
    if sides == {TRAIN, VALIDATION}:
        return TRAIN
    if len(sides) == 1:
        return sides.pop()
    return None


def path_side(path: str) -> int | None:
    """The side that a file's name gives, or else the nearest folder that names one."""
    for part in reversed(path.split("/")):
        side = side_of(part)
        if side is not None:
            return side
    return None


def without_side(name: str) -> list[str]:
    """The name's words, less those that name a side."""
    return [word for word in words(name) if word not in _SIDES]


def clean(name: str) -> str:
    """One spelling for a name, whichever system wrote it: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts `class2` before `class10`, and `ant` before `Bee`."""
    parts: list[Any] = re.split(r"([0-9]{1,30})", name.casefold())
    # The split puts each run of digits at an odd index.
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def some(names: list[str], shown: int = 5) -> str:
    """The first few names, for a message.

    >>> some(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    text = ", ".join(name[:_LONGEST_SHOWN_NAME] for name in names[:shown])
    if len(names) > shown:
        text += f" and {len(names) - shown:,} more"
    return text
