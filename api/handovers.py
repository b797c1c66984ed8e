"""Going on from an earlier search: what it hands over, and the spec that the next one gets from that."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnntune.api import attachments, reviews
from cnntune.api.service import Service
from cnntune.api.stored_models import with_winner
from cnntune.models import files
from cnntune.models.queries import plan_of, trial_row
from cnntune.runtime.store import download, scratch
from cnntune.spec.continuation import child_point, continued, inherits_space
from cnntune.spec.errors import ConflictError, InputError, NotFoundError
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec, parse_spec
from cnntune.spec.wire.corrections import merged

if TYPE_CHECKING:
    from cnntune.dataset.packed.handover import Summary

_FIELD = "search.continue_from"
_CHOSEN_FROM_THE_DATA = ("image_size", "color", "background", "window", "audio")
"""Options that an import fills in. They stay as they were, so that an old sample is packed as it was."""


def write_handover(service: Service, search_id: str, path: Path) -> None:
    """Writes `handover.npz`: the search's spec, its split, its winner's weights and answers, and its corrections."""
    import numpy as np

    from cnntune.dataset.packed.handover import Handover, Summary
    from cnntune.dataset.packed.reader import PackedSet
    from cnntune.dataset.packed.roster import sources_in
    from cnntune.dataset.packed.sample_record import SampleRecord

    search = with_winner(service, search_id)
    assert search.best is not None
    with service.database.read() as session:
        plan = plan_of(session, search)
        winner = trial_row(session, search_id, search.best.number)
    try:
        data = PackedSet.open(service.packs.folder(files.pack_key(service.database, search.dataset_id)))
    except FileNotFoundError:
        raise ConflictError("The store no longer holds this search's data set.") from None
    section = plan.spec.dataset
    weights = {}
    record = None
    # Without the weights or the answers, the next search still has the split and the winner's values.
    with suppress(FileNotFoundError), scratch(service.store) as copy:
        download(service.store, str(winner.weights_key), copy)
        weights = dict(np.load(copy, allow_pickle=False))
    with suppress(FileNotFoundError), scratch(service.store) as copy:
        download(service.store, str(search.model_key), copy)
        if search.exported == search.best:
            record = SampleRecord.read(copy)
    summary = Summary(
        search_id=search_id,
        spec=plan.spec.document(),
        data=plan.info.model_copy(update={"skipped": ()}),
        winner=winner.params,
        thresholds=(search.delivery or {}).get("thresholds", {}),
        corrections=reviews.corrections_of(service, search_id),
        paths=sources_in(data.folder, len(data.y)),
    )
    sides = data.split(section.validation, section.test, section.seed).sides(len(data.y))
    rows = np.empty(0, np.intp)
    outputs = np.empty(0)
    if record:
        rows = record.scored_rows
        outputs = record.outputs
    Handover(summary, data.digests, sides, rows, outputs, weights).write(path)


def continuing(service: Service, spec: SearchSpec) -> tuple[SearchSpec, "Summary"]:
    """Fills in a spec from the search that it continues, and returns it with that search's summary.

    The new spec names the handover by its hash, in place of a search's id.
    """
    from cnntune.dataset.packed.handover import Handover

    reference = _attached(service, str(spec.search.continue_from))
    earlier = Handover.read(attachments.local_path(service, reference, _FIELD)).summary
    chosen = earlier.data.options.model_dump(mode="json", include=set(_CHOSEN_FROM_THE_DATA), exclude_none=True)
    document = continued(spec.document(), earlier.spec | {"dataset": chosen | earlier.spec["dataset"]})
    document["dataset"]["sides_from"] = document["search"]["continue_from"] = reference
    # Corrections that were saved after the handover was written, as in the dashboard, include the handover's own.
    corrections = reviews.saved_corrections(service, earlier.search_id) or earlier.corrections
    if corrections:
        own = reviews.attached_corrections(service, spec.dataset.corrections)
        document["dataset"]["corrections"] = reviews.attach(service, merged(corrections, own))
    return parse_spec(document), earlier


def starting_at_winner(given: SearchSpec, spec: SearchSpec, info: DatasetInfo, earlier: "Summary") -> SearchSpec:
    """Suits what was taken over to the new data, and puts the earlier winner first. `given` is the spec as it came."""
    document: dict[str, Any] = spec.document()
    if info.task != earlier.data.task:
        raise InputError(f"That search was for {earlier.data.task}, and this data is for {info.task}.", _FIELD)
    if info.rules.is_exclusive and info.positive_class is None:
        # The earlier search's threshold and positive class were for two classes, and this data has more.
        for section, key in (("search", "threshold"), ("dataset", "positive")):
            if key not in given.document().get(section, {}):
                document[section].pop(key, None)
    is_same_space = all(document.get(key) == earlier.spec.get(key) for key in ("model", "training"))
    if is_same_space and (inherits_space(given.document()) or not given.search.start_with):
        first = child_point(SearchPlan(parse_spec(document), info), earlier.winner)
        document["search"]["start_with"] = [first, *given.search.start_with]
    return parse_spec(document)


def _attached(service: Service, reference: str) -> str:
    """The hash of the handover that a reference means. For a search's id, the handover is first written and stored."""
    if reference.startswith("sha256:"):
        return reference
    try:
        with scratch(service.store) as draft:
            write_handover(service, reference, draft)
            return attachments.keep(service, draft)
    except NotFoundError as error:
        raise InputError(f"{error} Give the id of a search, or a folder of results.", _FIELD) from None
