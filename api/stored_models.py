"""Exported models as local files. Each is checked before it is used, and one that is damaged is made again."""

import asyncio
import hashlib
import zipfile
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fastapi.concurrency import run_in_threadpool
from filelock import FileLock

from cnntune.api.service import Service, poll
from cnntune.models import chores, exports, files, searches
from cnntune.models.queries import search_row, trial_row
from cnntune.models.tables import SearchRow
from cnntune.runtime.store import download, scratch
from cnntune.spec.errors import ConflictError, NotFoundError, UnavailableError
from cnntune.spec.sections.search import SearchOptions
from cnntune.spec.wire.model_card import CARD_NAME

_EXPORT_WAIT_SECONDS = 45
"""How long a request waits for a worker's export before it answers 503."""
_DEPLOY_WAIT_SECONDS = 180
"""The same where the worker also has to convert and measure the file of `search.deploy`."""
_CACHED_FILES = 8
"""Local copies of a remote store's models. More would save downloads, and take more disk."""
_SHA256_DIGITS = 64
_MODEL_HASH_DIGITS = 24


def with_winner(service: Service, search_id: str) -> SearchRow:
    """The search's row. Raises ConflictError if no trial has a score."""
    with service.database.read() as session:
        search = search_row(session, search_id)
    if search.best is None:
        yet = "" if search.state.ended else " yet"
        raise ConflictError(f"This {search.state} search has no model: no trial has a score{yet}.")
    return search


async def winner_model(service: Service, search_id: str) -> Path:
    """The `.keras` file of the best model so far. If need be, it waits for a worker to export that."""
    search = await run_in_threadpool(with_winner, service, search_id)
    if search.exported == search.best and search.model_key:
        if model := await run_in_threadpool(_whole_model, service, search.model_key, search.revision):
            return model
        await run_in_threadpool(chores.forget_model, service.database, search_id, search.model_key)
    search = await _after_export(service, search_id, None)
    # If the export worked, its model will do, even where a better trial has turned up since.
    if search.model_key and (search.exported == search.best or not search.error):
        model = await run_in_threadpool(_whole_model, service, search.model_key, search.revision)
        if model:
            return model
    raise ConflictError(f"The model could not be exported. {search.error or 'Do all machines use one store?'}")


async def trial_model(service: Service, search_id: str, number: int) -> Path:
    """The `.keras` file of one trial at its best epoch, by itself: never an ensemble, nor a refit."""

    def look() -> Path | None:
        with service.database.read() as session:
            trial = trial_row(session, search_id, number)
            kept = files.kept_models(search_row(session, search_id))
        if trial.score is None:
            raise ConflictError(f"Trial {number} has no score, and so no model.")
        model = _whole_model(service, exports.trial_model_key(search_id, number, trial.best_epoch), 0)
        if model is None and trial.weights_key is None:
            raise ConflictError(f"Trial {number} has no model: a search keeps its {kept} best trials'.")
        return model

    if model := await run_in_threadpool(look):
        return model
    search = await _after_export(service, search_id, number)
    if model := await run_in_threadpool(look):
        return model
    raise ConflictError(
        f"Trial {number} could not be exported. {search.error or 'Its weights are lost, or it has trained on since.'}"
    )


async def deployed_file(service: Service, search_id: str, kind: str, trial: int | None) -> Path | None:
    """The file that `search.deploy` asked for, of the winner or of a trial. None unless `kind` is its format."""
    search = await run_in_threadpool(with_winner, service, search_id)
    deploy = SearchOptions.model_validate(search.spec.get("search", {})).deploy
    if deploy is None or deploy.format != kind or kind == "keras":
        return None

    def look() -> Path | None:
        """The file, if it is stored. Otherwise the Keras model is dropped too, so that both are made again."""
        with service.database.read() as session:
            row = search_row(session, search_id)
            epoch = trial and trial_row(session, search_id, trial).best_epoch
        key = str(row.model_key)
        if trial:
            key = exports.trial_model_key(search_id, trial, epoch)
        with suppress(FileNotFoundError):
            file = _local(service, exports.deployed_key(key, deploy), row.revision)
            if file.exists():
                return file
        if trial:
            service.store.delete(key)
        else:
            chores.forget_model(service.database, search_id, key)
        return None

    # If the first look finds no file, the second round has it exported again.
    for _ in range(2):
        if trial:
            await trial_model(service, search_id, trial)
        else:
            await winner_model(service, search_id)
        if file := await run_in_threadpool(look):
            return file
    raise ConflictError(f"This model could not be written as a {deploy.title}. `cnntune export` shows the cause.")


def converted(service: Service, search_id: str, model: Path, suffix: str, *, int8: bool) -> Path:
    """The model as `.onnx` or `.tflite`. A conversion is slow, so it is stored, under a name that holds its hash."""
    try:
        checksum = _sha256(model)[:_MODEL_HASH_DIGITS]
    except FileNotFoundError:
        raise NotFoundError("The model was deleted while it was in use.") from None
    ending = f"-int8{suffix}" if int8 else suffix
    # Equal requests wait here for the first one's file.
    with FileLock(service.settings.home / "runs" / f"converting-{checksum}{ending}.lock"):
        folder = exports.exports_folder(search_id)
        stem = f"{folder}/{checksum}-"
        if stored := _stored_conversion(service, folder, stem, ending):
            return stored
        with scratch(service.store, suffix) as draft:
            service.models.convert(model, draft, int8=int8)
            key = f"{stem}{_sha256(draft)}{ending}"
            service.store.put(key, draft)
        return _local(service, key, 0)


def _stored_conversion(service: Service, folder: str, stem: str, ending: str) -> Path | None:
    """An earlier conversion, whose key is the stem, its own hash and the ending. A damaged one is deleted."""
    for key in service.store.keys(folder):
        if key.startswith(stem) and key[len(stem) + _SHA256_DIGITS :] == ending:
            with suppress(FileNotFoundError):
                file = _local(service, key, 0)
                if key == f"{stem}{_sha256(file)}{ending}":
                    return file
                file.unlink()
            service.store.delete(key)
    return None


async def _after_export(service: Service, search_id: str, trial: int | None) -> SearchRow:
    """Asks for an export of the winner or of a trial, waits for it, and returns the search's row."""

    def ask() -> None:
        searches.want_export(service.database, search_id, service.settings.pool, trial)
        service.refill()

    def look() -> SearchRow | None:
        search = with_winner(service, search_id)
        # An export that had already begun does not cover a trial that was asked for since.
        if not search.export_wanted and trial in search.wanted_models and not search.error:
            ask()
            return None
        if search.export_wanted:
            return None
        return search

    await run_in_threadpool(ask)
    spec = (await run_in_threadpool(with_winner, service, search_id)).spec
    seconds = _EXPORT_WAIT_SECONDS
    if "deploy" in spec.get("search", {}):
        seconds = _DEPLOY_WAIT_SECONDS
    try:
        return await asyncio.wait_for(poll(look), seconds)
    except TimeoutError:
        cause = service.lack_of_room() or "No worker has been free to export the model yet."
        raise UnavailableError(f"{cause} Try again.") from None


def _whole_model(service: Service, key: str, revision: int) -> Path | None:
    """A stored model as a local file, or None if it is missing or damaged."""
    try:
        path = _local(service, key, revision)
    except FileNotFoundError:
        return None
    with suppress(FileNotFoundError):
        status = path.stat()
        if _is_whole(path, status.st_size, status.st_ctime_ns):
            return path
    if not service.store.local_path(key):
        path.unlink(missing_ok=True)
    return None


@lru_cache(maxsize=64)
def _is_whole(model: Path, *_version: int) -> bool:
    """Checks the archive. That takes longer than a prediction, so the answer is cached until `_version` changes."""
    # The card is written last, and every entry has a checksum.
    damage = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)
    with suppress(*damage), zipfile.ZipFile(model) as archive:
        return CARD_NAME in archive.namelist() and archive.testzip() is None
    return False


def _local(service: Service, key: str, revision: int) -> Path:
    """A stored file's own path, or a cached copy from a remote store.

    A key's content may change with the search's `revision`, so that is in the copy's name. It is 0 for a key whose
    content never changes.
    """
    if in_place := service.store.local_path(key):
        return in_place
    folder = service.settings.home / "cache" / "models"
    copy = folder / f"{revision}-{key.replace('/', '-')}"
    if not copy.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            for old in sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime)[_CACHED_FILES - 1 :]:
                old.unlink()
        with scratch(service.store) as draft:
            download(service.store, key, draft)
            draft.replace(copy)
    return copy


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
