"""Saves what a user has decided about a search's labels: as a table of corrections, and a data set that has them."""

from contextlib import suppress
from pathlib import Path

from cnntune.api import attachments
from cnntune.api.imports import sources
from cnntune.api.service import Service
from cnntune.models import dataset_names
from cnntune.models.queries import search_row
from cnntune.models.tables import DatasetRow
from cnntune.runtime.store import download, review_folder, scratch
from cnntune.spec.errors import InputError
from cnntune.spec.wire.corrections import Correction, CorrectionRequest, corrections_csv, merged

_CORRECTED = " (corrected)"
_LONGEST_STEM = 180
"""Leaves room for `_CORRECTED` within the longest name of a data set."""
_TABLE = "corrections.csv"


def corrections_of(service: Service, search_id: str) -> list[Correction]:
    """The corrections that a search's data came with, and those that were saved for the search since."""
    with service.database.read() as session:
        dataset = session.get_one(DatasetRow, search_row(session, search_id).dataset_id)
    return saved_corrections(service, search_id) or attached_corrections(service, dataset.options.get("corrections"))


def saved_corrections(service: Service, search_id: str) -> list[Correction]:
    """The corrections in the search's own table, which outlasts the data set that was made of them."""
    with suppress(FileNotFoundError), scratch(service.store) as copy:
        # The id can come from an uploaded handover, and must not be able to name a path.
        if search_id.isalnum():
            download(service.store, f"{review_folder(search_id)}/{_TABLE}", copy)
            return _read(service, copy)
    return []


def attached_corrections(service: Service, reference: str | None) -> list[Correction]:
    if not reference:
        return []
    return _read(service, attachments.local_path(service, reference, "dataset.corrections"))


def attach(service: Service, corrections: list[Correction]) -> str:
    """Stores corrections as an attachment, and returns its `sha256:HEX`."""
    with scratch(service.store) as draft:
        draft.write_bytes(_table(corrections))
        return attachments.keep(service, draft)


def start_import(service: Service, search_id: str, review: CorrectionRequest) -> tuple[DatasetRow, list[Correction]]:
    """Starts to import the search's files with all corrections so far. Returns the data set and those corrections."""
    with service.database.read() as session:
        search = search_row(session, search_id)
        dataset = session.get_one(DatasetRow, search.dataset_id)
    _require_samples(service, dataset, review)
    corrections = merged(corrections_of(service, search_id), review.corrections)
    options = dataset.options | {"corrections": attach(service, corrections), "sides_from": None}
    name = review.name or f"{search.name[:_LONGEST_STEM].removesuffix(_CORRECTED)}{_CORRECTED}"
    started = sources.start_import(service, dataset.content, options, name, dataset.path, for_spec=False, of=None)
    return started, corrections


def finish(service: Service, search_id: str, dataset_id: str, name: str, corrections: list[Correction]) -> None:
    """Names the new data set and saves the corrections, once the import has shown that they can be used."""
    dataset_names.give(service.database, dataset_id, name, replace=True)
    with scratch(service.store) as draft:
        draft.write_bytes(_table(corrections))
        service.store.put(f"{review_folder(search_id)}/{_TABLE}", draft)


def _table(corrections: list[Correction]) -> bytes:
    """The corrections as a CSV file, with a byte order mark so that its encoding is never guessed."""
    return corrections_csv(corrections).encode("utf-8-sig")


def _read(service: Service, file: Path) -> list[Correction]:
    from cnntune.dataset.labelling.corrections import read_corrections

    return read_corrections(file, service.settings.limits)


def _require_samples(service: Service, dataset: DatasetRow, review: CorrectionRequest) -> None:
    from cnntune.dataset.packed import layout
    from cnntune.dataset.packed.roster import sources_in

    known = set(sources_in(service.packs.folder(str(dataset.pack_key), [layout.SOURCES]), 0))
    for index, correction in enumerate(review.corrections):
        if correction.path not in known:
            message = f"The data has no sample {correction.path!r}. Give its path as samples.csv has it."
            raise InputError(message, f"corrections[{index}].path")
