"""From a request's body to a checked plan, and from there to a stored search."""

import hashlib
import secrets
from dataclasses import dataclass, replace
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from cnntune.api import handovers, pretrained
from cnntune.api.imports import packs, sources
from cnntune.api.service import Service
from cnntune.models import dataset_names, searches, workers
from cnntune.models.database import now
from cnntune.models.queries import search_row
from cnntune.models.tables import DatasetRow, SearchRow
from cnntune.spec.defaults import templates
from cnntune.spec.defaults.completion import complete_spec, standardises_targets
from cnntune.spec.defaults.preparation import needs_waveforms
from cnntune.spec.errors import InputError, NotFoundError, suggest
from cnntune.spec.language.compiler import compile_spec
from cnntune.spec.language.space import point_key
from cnntune.spec.network.survey import survey
from cnntune.spec.noise import effective_samples
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.audio import AudioOptions
from cnntune.spec.sections.dataset import SMALL_SIDE, DatasetInfo, DatasetSpec
from cnntune.spec.sections.search import SearchSpec, parse_spec
from cnntune.spec.text.document import MAX_BYTES, read_document
from cnntune.spec.wire.payloads import CheckReport, ModelInput

_DEFAULT_IMAGE_SIZE = (SMALL_SIDE, SMALL_SIDE)
"""What an import scales photos to when nothing names a size."""


@dataclass(frozen=True)
class Submission:
    """A spec that has been checked against its imported data, and is ready to be stored as a search."""

    given: SearchSpec
    """The spec before its defaults were chosen. A repeated request is recognised by it."""
    title: str
    """What the spec calls its data."""
    dataset: DatasetRow
    """What the trials read."""
    plan: SearchPlan
    report: CheckReport
    validation_samples: int
    """How many samples the trials are compared on, over all folds."""


async def read_submission(service: Service, request: Request, *, to_run: bool = False) -> Submission:
    """Reads the spec in a request's body, imports its data as the search needs it, and fills in its defaults.

    With `to_run`, pretrained weights are downloaded too.
    """
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            break
    given = spec = await run_in_threadpool(_parse, body)
    earlier = None
    if spec.search.continue_from:
        spec, earlier = await run_in_threadpool(handovers.continuing, service, spec)
    await run_in_threadpool(_check_code, service, spec)
    dataset = await sources.for_search(service, spec.dataset.source, spec.dataset.import_options)
    if earlier:
        info = DatasetInfo.model_validate(dataset.info)
        spec = await run_in_threadpool(handovers.starting_at_winner, given, spec, info, earlier)
    spec, warnings = await run_in_threadpool(pretrained.with_weights_at_hand, service, spec, dataset, download=to_run)
    if changes := _better_import_options(spec, dataset):
        spec = spec.model_copy(update={"dataset": spec.dataset.model_copy(update=changes)})
        dataset = await sources.for_search(service, dataset.id, spec.dataset.import_options)
    as_imported = DatasetInfo.model_validate(dataset.info)
    section = spec.dataset
    if await run_in_threadpool(needs_waveforms, spec, as_imported):
        audio = section.audio or AudioOptions.model_validate(dataset.options.get("audio") or {})
        section = section.model_copy(update={"audio": audio.model_copy(update={"features": "raw"})})
        dataset = await sources.for_search(service, dataset.id, section.import_options)
    submission = await run_in_threadpool(_check, service, spec, as_imported, section, dataset, warnings)
    if earlier:
        return replace(submission, given=given)
    return submission


def store_search(service: Service, submission: Submission, idempotency_key: str | None) -> SearchRow:
    """Commits the search, and makes jobs for it. A key that was used before gives the earlier search."""
    plan = submission.plan
    space = None  # A worker finds that of the user's code.
    if not plan.runs_code:
        space = plan.space.model_dump(mode="json")
    search = SearchRow(
        # It starts with a letter, so that YAML never takes it for a number.
        id=f"c{secrets.token_hex(6)[1:]}",
        name=plan.spec.name or submission.title,
        idempotency_key=idempotency_key,
        request_hash=hashlib.sha256(point_key(submission.given.document()).encode()).hexdigest(),
        pool=service.settings.pool,
        dataset_id=submission.dataset.id,
        spec=plan.spec.document(),
        space=space,
        classes=list(plan.info.classes),
        input=ModelInput.of(plan.info).model_dump(mode="json"),
        statistics=plan.info.statistics.model_dump(mode="json"),
        warnings=submission.report.warnings,
        objective=plan.objective,
        samples=effective_samples(plan.objective, plan.info, submission.validation_samples),
        **plan.spec.search.model_dump(
            include={"max_trials", "max_minutes", "target", "priority", "parallel", "require_gpu"}
        ),
    )
    stored = searches.submit(service.database, search)
    service.refill()
    return stored


def _parse(body: bytes) -> SearchSpec:
    """Parses a spec. Where that fails, the layers and `training` are checked too, so that all faults show at once."""
    document = read_document(body)
    try:
        return parse_spec(document)
    except InputError as error:
        try:
            compile_spec(_section(document, "model").get("layers") or [], _section(document, "training"))
        except InputError as more:
            faults = {fault.field: fault for fault in (*error.faults, *more.faults)}
            raise type(error)(faults=list(faults.values())) from None
        raise


def _section(document: Any, key: str) -> dict[str, Any]:
    """A section of a spec that may be malformed. Empty unless it is a mapping."""
    if isinstance(document, dict) and isinstance(document.get(key), dict):
        return dict(document[key])
    return {}


def _better_import_options(spec: SearchSpec, dataset: DatasetRow) -> dict[str, object]:
    """The options with which this search should have the data packed again."""
    info = DatasetInfo.model_validate(dataset.info)
    changes = {"image_size": _better_image_size(spec, dataset), "unlabelled": pretrained.wants_unlabelled(spec, info)}
    return {key: value for key, value in changes.items() if value}


def _better_image_size(spec: SearchSpec, dataset: DatasetRow) -> tuple[int, int] | None:
    """Photos that were only scaled to the default size get the size that backbones take, or that the budget affords."""
    info = DatasetInfo.model_validate(dataset.info)
    if "image_size" in dataset.options or info.options.image_size != _DEFAULT_IMAGE_SIZE:
        return None
    size = pretrained.image_size(spec, info)
    if not size and not spec.model:
        size = templates.image_size(spec, info)
    if size == info.options.image_size:
        return None
    return size


def _check(
    service: Service,
    spec: SearchSpec,
    imported: DatasetInfo,
    data: DatasetSpec,
    dataset: DatasetRow,
    warnings: list[str],
) -> Submission:
    """Splits the data, measures its training samples, completes the spec and surveys its space.

    The defaults are chosen for the data as it was first `imported`. Trials read `dataset`, which the section `data`
    describes. The two differ where a search needs sound as waveforms.
    """
    from cnntune.dataset.packed.folds import FOLD_FILES, draw_folds
    from cnntune.dataset.packed.splits import load_split

    assert dataset.pack_key is not None
    info = DatasetInfo.model_validate(dataset.info)
    folder = service.packs.folder(dataset.pack_key, FOLD_FILES)
    split = load_split(folder, data.validation, data.test, data.seed)
    folds = [split.validation]
    if data.folds:
        folds = draw_folds(folder, split, data.folds, data.seed)
        data = data.model_copy(update={"folds": len(folds)})
    data = data.model_copy(update={"source": f"stored:{dataset.id}"})
    statistics = packs.training_statistics(service, dataset, split.train)
    info = info.with_statistics(
        statistics.model_copy(update={"standardises_targets": standardises_targets(spec, info)})
    )
    given = spec.model_copy(update={"dataset": data.model_copy(update={"audio": spec.dataset.audio})})
    chosen_for = imported if imported.audio else info
    whole = complete_spec(given, chosen_for, seed=secrets.randbits(31))
    section = whole.dataset.model_copy(update={"audio": data.audio})
    plan = SearchPlan(whole.model_copy(update={"dataset": section}), info)
    if spec.search.start_from:
        _check_earlier_search(service, spec.search.start_from, plan.objective)
    report = survey(plan)
    report = report.model_copy(update={"warnings": [*warnings, *info.warnings, *report.warnings]})
    with service.database.read() as session:
        title = dataset_names.title(session, dataset, spec.dataset.source.removeprefix("stored:"))
    return Submission(spec, title, dataset, plan, report, sum(map(len, folds)))


def _check_earlier_search(service: Service, search_id: str, objective: str) -> None:
    with service.database.read() as session:
        try:
            earlier = search_row(session, search_id)
        except NotFoundError as error:
            raise InputError(f"{error} `cnntune list` shows their ids.", "search.start_from") from None
    if earlier.objective != objective:
        raise InputError(f"That search's objective is {earlier.objective}, not {objective}.", "search.start_from")


def _check_code(service: Service, spec: SearchSpec) -> None:
    """Refuses a spec that names code which the operator has not given to the workers. A request never brings code."""
    for place, reference in spec.code_references().items():
        with service.database.read() as session:
            alive = workers.alive(session, service.settings.pool, now(session))
        registered = {*service.settings.code_files(), *(name for worker in alive for name in worker.code)}
        file = reference.rpartition(":")[0]
        if file not in registered:
            raise InputError(
                f"No worker has {file!r}. A server runs only code that its operator registered with `--code`; "
                f"`cnntune run` takes your own file. {suggest(file, registered)}",
                place,
            )
