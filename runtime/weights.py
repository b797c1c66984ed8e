"""Pretrained weights: from the operator's folder or the Hugging Face hub, and through the store to every worker."""

import filecmp
import hashlib
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

from cnntune.runtime import added_weights
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import Store, download, open_store, scratch
from cnntune.spec.backbones.catalogue import CATALOGUE, Backbone
from cnntune.spec.errors import SetupError
from cnntune.spec.wire.model_card import Credit

_FILE, _CREDIT = "model.safetensors", "credit.json"
_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 30


class MissingWeightsError(SetupError):
    """They are not on this machine, and cannot be downloaded."""


def fetch(name: str, folder: Path | None = None) -> Path:
    """A backbone's weights on this machine. A download shows a progress bar, and stays in the hub's own cache."""
    if name not in CATALOGUE:
        return _added_file(name, folder)
    backbone = CATALOGUE[name]
    if (file := _at_hand(backbone, folder)) is None:
        from huggingface_hub import hf_hub_download

        _check_hub(backbone)
        try:
            file = Path(hf_hub_download(backbone.repository, _FILE, revision=backbone.revision))
        except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it has.
            raise _missing(backbone, f"the download failed ({type(error).__name__})") from error
    with file.open("rb") as content:
        if hashlib.file_digest(content, "sha256").hexdigest() != backbone.sha256:
            raise SetupError(f"{file} is damaged, or is not the weights of {name}. Replace it with {_url(backbone)}")
    return file


def check_available(name: str, store: Store, folder: Path | None) -> None:
    """Raises SetupError, within seconds, if `share` would fail or would give other weights than the operator's."""
    if name in CATALOGUE:
        if not _is_shared(name, store) and not _at_hand(CATALOGUE[name], folder):
            _check_hub(CATALOGUE[name])
    elif not _is_shared(name, store):
        added_weights.credit_of(name, _added_file(name, folder))
    elif (file := _in_folder(name, folder)) and added_weights.credit_of(name, file) != credit_of(name, store):
        raise _changed(file)


def check_unchanged(name: str, kept: Path, folder: Path | None) -> None:
    """Raises SetupError if the operator's file is no longer the copy that was kept of it."""
    if name not in CATALOGUE and (file := _in_folder(name, folder)) and not filecmp.cmp(file, kept, shallow=False):
        raise _changed(file)


def _check_hub(backbone: Backbone) -> None:
    import httpx
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise _missing(backbone, "HF_HUB_OFFLINE is set")
    try:
        answer = httpx.head(_url(backbone), timeout=httpx.Timeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS))
    except httpx.HTTPError:
        raise _missing(backbone, "the hub cannot be reached") from None
    if answer.is_error:
        raise _missing(backbone, f"the hub answers {answer.status_code}")


def credit_of(name: str, store: Store) -> Credit:
    """Added weights must have been shared."""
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
        share(name, store, settings.weights)
        if shared := store.local_path(key := f"{_key(name)}/{_FILE}"):
            return shared
        checksum = "" if name in CATALOGUE else f"-{credit_of(name, store).revision[:12]}"
        copy = settings.home / "cache" / f"{_key(name)}{checksum}.safetensors"
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            download(store, key, partial := copy.with_suffix(f".{os.getpid()}"), on_progress)
            partial.replace(copy)
        return copy

    return find


def _is_shared(name: str, store: Store) -> bool:
    return f"{_key(name)}/{_FILE}" in store.keys(_key(name))


def _in_folder(name: str, folder: Path | None) -> Path | None:
    return file if folder and (file := folder / f"{name}.safetensors").is_file() else None


def _added_file(name: str, folder: Path | None) -> Path:
    if file := _in_folder(name, folder):
        return file
    raise MissingWeightsError(
        f"The operator has added no weights {name}. Save them as {name}.safetensors in the folder that "
        "CNNTUNE_WEIGHTS names."
    )


def _at_hand(backbone: Backbone, folder: Path | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if file := _in_folder(backbone.name, folder):
        return file
    cached = try_to_load_from_cache(backbone.repository, _FILE, revision=backbone.revision)
    return Path(cached) if isinstance(cached, str) else None


def _key(name: str) -> str:
    return f"weights/{name}-{CATALOGUE[name].sha256[:12] if name in CATALOGUE else 'added'}"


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
