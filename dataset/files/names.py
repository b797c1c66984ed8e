"""What the names of files, folders and arrays say."""

import re
import unicodedata

from cnntune.dataset.packed.layout import TEST, TRAIN, VALIDATION

CONTAINER_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpg", "jpeg", "png", "photo", "photos", "pictures", "audio", "wav", "clips"}
    | {"recordings", "data", "dataset", "set", "split", "files", "file", "samples", "input", "part", "list", "x", "y"}
)
"""They say that something holds samples, and not which."""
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
FIELD_SEPARATORS = re.compile(r"[-_. ]+")

_SIDES = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "publictest"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k", "holdout", "privatetest"), TEST),
}
_SIDE = "|".join(sorted(_SIDES, key=len, reverse=True))
_GLUED = re.compile(rf"(x|y)?({_SIDE})(x|y|set|list|data|images|labels|files)?(\d*)")
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
_PAPERWORK = re.compile(r"(licen[cs]e|readme|copying|notice|citation)s?(([-_. ].*)?\.(txt|md|rst|html|pdf|cff))?")


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def is_paperwork(file_name: str) -> bool:
    return _PAPERWORK.fullmatch(file_name.lower()) is not None


def suffix(path: str) -> str:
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
        glued = _GLUED.fullmatch(word)
        found.extend(filter(None, glued.groups()) if glued else [word])
    return found


def heading_words(heading: str) -> list[str]:
    """`PatientID`, `patientid` and `patient_id` all hold the words `patient` and `id`."""
    found = words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))
    glued = (word.removesuffix("id") for word in found)
    return [
        part
        for word, start in zip(found, glued, strict=True)
        for part in ((start, "id") if start != word and start in PEOPLE_WORDS | SOURCE_WORDS else (word,))
    ]


def subject_noun(heading: str) -> str:
    """What a heading calls its subjects, or nothing if it names none.

    >>> subject_noun("Patient ID"), subject_noun("StudyInstanceUID"), subject_noun("Patient Age")
    ('patient', 'study', '')
    """
    found = heading_words(heading)
    nouns = [noun for word in found for noun in (word, word.removesuffix("s")) if noun in PEOPLE_WORDS | SOURCE_WORDS]
    is_id = len(found) == 1 or bool(found and found[-1] in ID_WORDS)
    return nouns[-1] if nouns and is_id else ""


def side_of(name: str) -> int | None:
    sides = {_SIDES[word] for word in words(name) if word in _SIDES}
    if sides == {TRAIN, VALIDATION}:
        return TRAIN
    return sides.pop() if len(sides) == 1 else None


def path_side(path: str) -> int | None:
    """By a file's name, or else by the nearest folder that names one."""
    return next((side for part in reversed(path.split("/")) if (side := side_of(part)) is not None), None)


def without_side(name: str) -> list[str]:
    return [word for word in words(name) if word not in _SIDES]


def clean(name: str) -> str:
    """One spelling for a name, whichever system wrote it: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts `class2` before `class10`, and `ant` before `Bee`."""
    parts = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def some(names: list[str], shown: int = 5) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(name[:80] for name in names[:shown]) + more
