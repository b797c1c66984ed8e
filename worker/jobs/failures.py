"""Tells whose fault an exception is, and so what becomes of the search."""

import shutil
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from cnntune.models.recovery import JobFailure
from cnntune.runtime.disk import is_disk_full, no_room_message
from cnntune.runtime.logs import redact
from cnntune.spec.errors import UnavailableError
from cnntune.worker.contract import CodeError, FatalSearchError

_LONGEST_CAUSE = 2000
"""In characters. A cause is stored in the search's row, and shown in its status."""


class StoreFailedError(Exception):
    """A file cannot be written, or the store stays unreachable."""


def is_about_one_trial(error: Exception) -> bool:
    """Whether only this trial is at fault. Every other trial on this worker would meet the other errors too."""
    shared = UnavailableError | StoreFailedError | CodeError | FatalSearchError
    return not (isinstance(error, shared) or _comes_of_a_full_disk(error))


def describe(error: Exception) -> str:
    """The error's type and message, shortened and without secrets."""
    return _tidy(f"{type(error).__name__}: {error}")


def failure_of(error: Exception, output: str, folders: Sequence[Path]) -> JobFailure:
    """Classifies an exception that ended a job. `folders` are those that a job writes to, the store's first."""
    if isinstance(error, UnavailableError):
        return JobFailure(str(error), blameless=True)
    log = redact(output + "".join(traceback.format_exception(error)))
    if _comes_of_a_full_disk(error):
        return _full_disk_failure(error, folders)
    if isinstance(error, StoreFailedError):
        mend = f"Free some space in {folders[0]} or mend the store, then resume the search."
        return JobFailure(_tidy(f"The file store failed ({error}). {mend}"), blameless=True, kind="store")
    if isinstance(error, CodeError):
        return JobFailure(_tidy(str(error)), blameless=True, kind="code")
    if isinstance(error, FatalSearchError):
        return JobFailure(_tidy(str(error)), log, kind="fatal")
    return JobFailure(describe(error), log)


def _full_disk_failure(error: Exception, folders: Sequence[Path]) -> JobFailure:
    """Blames the disk with the least free space, since the error seldom says which one is full."""
    # A folder inside the home, such as the cache of features, may be a disk of its own.
    files = [link.filename for link in _chain(error) if isinstance(link, OSError) and is_disk_full(link)]
    folders = [*folders, *(Path(file).parent for file in files if isinstance(file, str | Path))]
    first_on_each_disk = {folder.stat().st_dev: folder for folder in reversed(folders) if folder.exists()}
    free = {folder: shutil.disk_usage(folder).free for folder in first_on_each_disk.values()}
    fullest = min(free, key=free.__getitem__)
    cause = f"{no_room_message(fullest)} The search then goes on by itself."
    return JobFailure(cause, blameless=True, kind="disk", full_folder=str(fullest), free_bytes=free[fullest])


def _tidy(cause: str) -> str:
    return redact(cause)[:_LONGEST_CAUSE]


def _comes_of_a_full_disk(error: BaseException) -> bool:
    return any(map(is_disk_full, _chain(error)))


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that were being handled when it was raised. Libraries often wrap the real cause."""
    link: BaseException | None = error
    while link is not None:
        yield link
        link = link.__context__
