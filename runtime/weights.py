"""Pretrained weights: from the operator's folder or the Hugging Face hub, and through the store to every worker."""

import filecmp
import hashlib
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cnntune.runtime import added_weights
from cnntune.runtime.disk import is_disk_full
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import Store, download, open_store, scratch
from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.errors import SetupError
from cnntune.spec.wire.model_card import Credit

_FILE, _CREDIT = "model.safetensors", "credit.json"


class MissingWeightsError(SetupError):
    """A backbone's weights are not on this machine, and cannot be downloaded."""


def fetch(name: str, folder: Path | None = None) -> Path:
    """A backbone's weights on this machine. A download shows a progress bar, and stays in the hub's own cache."""
    if name not in CATALOGUE:
        return _added_file(name, folder)
    backbone = CATALOGUE[name]
    own = _in_folder(name, folder)
    file: Path = own or _from_hub(backbone)
    if _checksum(file) == backbone.sha256:
        return file
    if not own:
        # The copy in the hub's cache is damaged.
        file = Path(_from_hub(backbone, force_download=True))
        if _checksum(file) == backbone.sha256:
            return file
    raise SetupError(f"{file} is damaged, or is not the weights of {name}. Replace it with {_url(backbone)}")


def check_available(name: str, store: Store, folder: Path | None) -> None:
    """Raises SetupError if `share` would give other weights than the operator's, or is sure to fail."""
    if name in CATALOGUE:
        if not _is_shared(name, store) and not _in_folder(name, folder) and not _is_cached(CATALOGUE[name]):
            _from_hub(CATALOGUE[name], dry_run=True)
    elif not _is_shared(name, store):
        added_weights.credit_of(name, _added_file(name, folder))
    else:
        file = _in_folder(name, folder)
        if file and added_weights.credit_of(name, file) != credit_of(name, store):
            raise _changed(file)


def check_unchanged(name: str, kept: Path, folder: Path | None) -> None:
    """Raises SetupError if the operator's file is no longer the copy that was kept of it."""
    if name in CATALOGUE:
        return
    file = _in_folder(name, folder)
    if file and not filecmp.cmp(file, kept, shallow=False):
        raise _changed(file)


def _from_hub(backbone: Backbone, **options: Any) -> Any:
    """Downloads with the hub's own client, which handles tokens, proxies, mirrors, locks and retries."""
    from huggingface_hub import constants, hf_hub_download

    try:
        found = hf_hub_download(backbone.repository, _FILE, revision=backbone.revision, **options)
    except Exception as error:  # The client passes on the errors of whichever HTTP library it has.
        if is_disk_full(error):
            raise _missing(backbone, f"the disk that holds {constants.HF_HUB_CACHE} is full") from error
        if constants.HF_HUB_OFFLINE:
            raise _missing(backbone, "HF_HUB_OFFLINE is set") from error
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status:
            raise _missing(backbone, f"the hub answers {status}") from error
        raise _missing(backbone, f"the download failed ({type(cause).__name__})") from error
    if isinstance(found, str):
        return Path(found)
    # A dry run gives a description of the file, and no path.
    return found


def credit_of(name: str, store: Store) -> Credit:
    """The weights' origin and licence. An operator's own weights must already be in the store."""
    if name in CATALOGUE:
        return Credit.model_validate(CATALOGUE[name], from_attributes=True)
    key = f"{_key(name)}/{_CREDIT}"
    return Credit.model_validate_json(store.read(key, 0, store.size(key)))


def share(name: str, store: Store, folder: Path | None) -> None:
    """Puts the weights in the store, so that a fleet downloads them once and its workers need no network."""
    if _is_shared(name, store):
        return
    file = fetch(name, folder).resolve()
    with scratch(store) as copy:
        if name in CATALOGUE:
            try:
                os.link(file, copy)
            except OSError:
                shutil.copyfile(file, copy)
        else:
            # Not a link, since the operator may write to the file again.
            shutil.copyfile(file, copy)
            with scratch(store) as credit:
                credit.write_text(added_weights.credit_of(name, file).model_dump_json())
                store.put(f"{_key(name)}/{_CREDIT}", credit)
        store.put(f"{_key(name)}/{_FILE}", copy)


def for_worker(settings: Settings, on_progress: Callable[[], None]) -> Callable[[str], Path]:
    """Finds weights by name. Those that only a hypermodel asks for are not in the store until a worker shares them."""

    @cache
    def find(name: str) -> Path:
        store = open_store(settings)
        folder = settings.home / "cache"
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / f"{name}.lock")
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(timeout=1)
            on_progress()
        try:
            return _checked_copy(name, store, settings, on_progress)
        finally:
            lock.release()

    return find


def _checked_copy(name: str, store: Store, settings: Settings, on_progress: Callable[[], None]) -> Path:
    """A local file of the weights with the right checksum.

    A damaged copy is fetched from the store again, and a damaged file in the store from where it came.
    """
    key = f"{_key(name)}/{_FILE}"
    share(name, store, settings.weights)
    checksum = _expected_checksum(name, store)
    copy = settings.home / "cache" / f"{_key(name)}-{checksum[:12]}.safetensors"

    def intact_copy() -> Path | None:
        in_place = store.local_path(key)
        if not in_place and _checksum(copy) != checksum:
            copy.parent.mkdir(exist_ok=True)
            draft = copy.with_suffix(f".{uuid.uuid4().hex}")
            try:
                download(store, key, draft, on_progress)
                draft.replace(copy)
            finally:
                draft.unlink(missing_ok=True)
        file = in_place or copy
        if _checksum(file) != checksum:
            return None
        return file

    if found := intact_copy():
        return found
    source = fetch(name, settings.weights)
    if _checksum(source) != checksum:
        raise _changed(source)
    with scratch(store) as draft:
        shutil.copyfile(source, draft)
        store.put(key, draft)
    if found := intact_copy():
        return found
    raise SetupError(f"The store damages the weights of {name}. Check its disk.")


def _expected_checksum(name: str, store: Store) -> str:
    if name in CATALOGUE:
        backbone: Backbone = CATALOGUE[name]
        return backbone.sha256
    return credit_of(name, store).revision


def _checksum(file: Path) -> str | None:
    with suppress(FileNotFoundError), file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
    return None


def _is_shared(name: str, store: Store) -> bool:
    return f"{_key(name)}/{_FILE}" in store.keys(_key(name))


def _in_folder(name: str, folder: Path | None) -> Path | None:
    if folder is None:
        return None
    file = folder / f"{name}.safetensors"
    if not file.is_file():
        return None
    return file


def _added_file(name: str, folder: Path | None) -> Path:
    if file := _in_folder(name, folder):
        return file
    raise MissingWeightsError(
        f"The operator has added no weights {name}. Save them as {name}.safetensors in the folder that "
        "CNNTUNE_WEIGHTS names."
    )


def _is_cached(backbone: Backbone) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(backbone.repository, _FILE, revision=backbone.revision), str)


def _key(name: str) -> str:
    if name in CATALOGUE:
        return f"weights/{name}-{CATALOGUE[name].sha256[:12]}"
    return f"weights/{name}-added"


def _url(backbone: Backbone) -> str:
    from huggingface_hub import hf_hub_url

    return hf_hub_url(backbone.repository, _FILE, revision=backbone.revision)


def _changed(file: Path) -> SetupError:
    return SetupError(f"{file.name} has changed since a search first used it. Give the new weights a new name.")


def _missing(backbone: Backbone, cause: str) -> MissingWeightsError:
    return MissingWeightsError(
        f"The weights of {backbone.name} are not on this machine, and {cause}. "
        f"Save {_url(backbone)} as {backbone.name}.safetensors in the folder that CNNTUNE_WEIGHTS names."
    )
