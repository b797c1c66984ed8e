"""Scores a delivered model, in any format, on all of some labelled data."""

import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnntune.dataset.decoders.spectrograms import features
from cnntune.dataset.files.names import some
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.sample_record import SampleRecord
from cnntune.dataset.packed.splits import Split
from cnntune.dataset.packed.writer import digests_of
from cnntune.runtime.hardware import usable_cores
from cnntune.runtime.model_file import model_in, read_card
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.network.layers.base import format_shape
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions, Scaling
from cnntune.spec.text.counting import counted
from cnntune.spec.text.validation import validate
from cnntune.spec.wire.reports import Assessment, Comparison, Subset
from cnntune.worker.training.backbones.solving import blocks
from cnntune.worker.training.evaluation import evaluate_scores, scores_of
from cnntune.worker.training.export.carded import CardedModel
from cnntune.worker.training.judging import units_of
from cnntune.worker.training.review.comparing import Answers, compare
from cnntune.worker.training.review.vocabulary import translated
from cnntune.worker.training.tasks import task_for
from cnntune.worker.training.tasks.base import Array, Task

Progress = Callable[[int, int], None]
"""Samples done, and in all."""

_PREPARATION = ("fit", "background", "color", "window", "stride", "row_shape", "task")
"""Import options that shape a sample. The model's own always hold."""
_READING = ("labels_from", "label_column", "labels", "uncertain", "layout", "channels")
"""Import options that say how the data is laid out. The model's own are tried first."""


@dataclass
class _Scored:
    """A data set with its labels in one model's terms, and that model's scores for the samples in `split.test`."""

    info: DatasetInfo
    data: PackedSet
    split: Split
    task: Task
    y: Array
    scores: Array
    unknown: dict[str, int]
    """The classes or tags that the model lacks, with their numbers of samples."""

    def labels(self, indices: Any) -> Array:
        return self.task.labels(self.y[indices])

    @property
    def is_recognisable(self) -> bool:
        """False for arrays where the model had image files, whose digests are of another kind."""
        return self.info.keeps_files == self.data.info.keeps_files

    @property
    def answers(self) -> Answers:
        return Answers(self.task, self.scores, self.labels(self.split.test))


def assess(
    models: Sequence[tuple[Path, CardedModel]],
    source: Path | str,
    options: Mapping[str, Any],
    limits: Limits,
    progress: Progress = lambda done, total: None,
) -> Assessment:
    """Evaluates the first model on `source`, and compares it with any second.

    `options` are import options, for data that is not laid out as the training data was.
    """
    with tempfile.TemporaryDirectory(prefix="cnntune-") as folder:
        scored = []
        for number, (_, model) in enumerate(models):
            data = _packed(source, options, model.card.data, Path(folder, str(number)), limits)
            scored.append(_score(model, data, progress))
        own, *others = scored
        path, model = models[0]
        name = own.task.known_metric(model.card.objective)
        report = evaluate_scores(own.scores, own.split.test, name, model.card.thresholds, own, lambda: None)
        seen = _seen_and_unseen(own, path, name)
        comparison = None
        if others:
            comparison = _compare(own, others[0], name)
    # The advice to raise `dataset.test` is for a search. Here every sample is scored already.
    warnings = (
        *_warnings(own, is_recorded=bool(seen)),
        *(each for each in report.warnings if "dataset.test" not in each),
    )
    found = {"metric": name, "unknown_classes": own.unknown, "warnings": warnings, "comparison": comparison, **seen}
    return Assessment(**dict(report) | found)


def _packed(
    source: Path | str, options: Mapping[str, Any], like: DatasetInfo, folder: Path, limits: Limits
) -> PackedSet:
    """Imports `source` into `folder`, with its samples prepared as those of `like` were."""
    prepared = _preparation_of(like)

    def pack(reading: Mapping[str, Any]) -> None:
        given = validate(ImportOptions, {**reading, **options, **prepared}, "dataset")
        import_dataset(source, given, folder, limits, cores=usable_cores(), like=like)

    try:
        pack(like.options.model_dump(include=set(_READING), exclude_none=True))
    except InputError:
        # The data is laid out in another way, so only the renaming of labels carries over.
        pack(like.options.model_dump(include={"labels"}, exclude_none=True))
    data = PackedSet.open(folder)
    if data.info.kind != like.kind or (not like.audio and data.info.shape != like.shape):
        found, wanted = (f"{each.kind} of {format_shape(each.shape)}" for each in (data.info, like))
        raise InputError(f"The data holds {found}, but the model takes {wanted}.")
    return data


def _preparation_of(like: DatasetInfo) -> dict[str, Any]:
    """The import options that give samples of the same form as that data set's."""
    options = like.options.model_dump(include=set(_PREPARATION), exclude_none=True)
    options |= {"redraw": True, "task": like.task, "image_size": None}
    if like.kind == "images":
        options["image_size"] = like.shape[:2]
    if like.audio:
        rate = like.audio.sample_rate
        options["audio"] = {"sample_rate": rate, "seconds": like.audio.length / rate, "features": "raw"}
    if like.table:
        columns = like.table.columns
        options["input_columns"] = [_column_option(name, is_numbered=columns[0] == "1") for name in columns]
    return options


def _column_option(name: str, *, is_numbered: bool) -> int | str:
    """The columns of a table without a header are named "1", "2" and so on. An option gives those as numbers."""
    if is_numbered and name.isdecimal():
        return int(name)
    return name


def _score(model: CardedModel, data: PackedSet, progress: Progress) -> _Scored:
    info = model.card.data.model_copy(update={"positive": next(iter(model.card.thresholds), None)})
    y, is_known, unknown = translated(data.y, data.info, info)
    _, _, sides = np.load(data.folder / layout.SPLIT)
    rows = np.flatnonzero(is_known & (sides != layout.LEFT_OUT))
    if not len(rows):
        raise InputError(
            f"The model knows none of these labels: {some(list(unknown))}. It has {some(list(info.classes))}. "
            "Rename them with the option `labels`."
        )
    factor = _brightest(info) / _brightest(data.info)
    outputs = []
    for batch in blocks(rows, model.batch_size):
        outputs.append(model.outputs(factor * data.gather(batch).reshape(len(batch), *info.input_shape)))
        progress(sum(map(len, outputs)), len(rows))
    task = task_for(info).with_thresholds(model.card.thresholds)
    # The samples stand on the training side too, since the guess that the model is held against needs their labels.
    split = Split(rows, rows[:0], rows)
    return _Scored(info, data, split, task, y, scores_of(np.concatenate(outputs), task), unknown)


def _brightest(info: DatasetInfo) -> float:
    """The value of white: 255 in a picture file, but an array of pixels may run to 1. It is 1 for all other data."""
    if info.kind != "images" or info.levels or info.scaling == Scaling():
        return 1.0
    return 255.0


def _seen_and_unseen(scored: _Scored, model: Path, name: str) -> dict[str, Subset | None]:
    """The scores of the samples that the model was trained on, and of those that its search never saw.

    Empty if there is no record of the model's samples.
    """
    record = _record_of(model)
    if record is None or not scored.is_recognisable:
        return {}
    rows = scored.split.test
    audio = scored.info.audio
    digests = scored.data.digests[rows]
    if audio and audio.spectrogram:
        digests = digests_of(features(scored.data.x[row, :, 0], audio).astype(np.float32) for row in rows)
    is_trained_on = np.isin(digests, record.trained_on)
    parts = {"trained_on": is_trained_on, "unseen": ~is_trained_on & ~np.isin(digests, record.chosen_on)}
    subsets: dict[str, Subset | None] = dict.fromkeys(parts)
    for key, part in parts.items():
        if part.any():
            subsets[key] = Subset(samples=part.sum(), score=scored.answers.at(part).measure(name))
    return subsets


def _record_of(model: Path) -> SampleRecord | None:
    """The model's record of its samples. A converted file uses that of the same trial's `best.keras` beside it."""
    model = model_in(model)
    if record := SampleRecord.read(model):
        return record
    original = model_in(model.parent)
    if not original.is_file():
        return None
    try:
        card, original_card = read_card(model), read_card(original)
    except InputError:
        return None
    if (card.search_id, card.trial) != (original_card.search_id, original_card.trial):
        return None
    return SampleRecord.read(original)


def _compare(own: _Scored, other: _Scored, name: str) -> Comparison:
    if own.info.task != other.info.task:
        raise InputError(f"One model is for {own.info.task}, and the other for {other.info.task}.", "--against")
    mine, theirs = _by_source(own), _by_source(other)
    shared = [key for key in mine if key in theirs]
    if not shared:
        raise InputError("The two models cut the data into different samples, or share no class.", "--against")
    places, other_places = (np.array([found[key] for key in shared]) for found in (mine, theirs))
    units = units_of(own.data)[own.split.test[places]]
    return compare(own.answers.at(places), other.answers.at(other_places), name, [key[0] for key in shared], units)


def _by_source(scored: _Scored) -> dict[tuple[str | None, int, int], int]:
    """Each scored sample's place, by its file, which of the file's windows it is, and how many those are."""
    sources = [scored.data.source(row) for row in scored.split.test.tolist()]
    totals = Counter(sources)
    so_far: Counter[str | None] = Counter()
    places = {}
    for place, source in enumerate(sources):
        places[source, so_far[source], totals[source]] = place
        so_far[source] += 1
    return places


def _warnings(scored: _Scored, *, is_recorded: bool) -> list[str]:
    data = scored.data.info
    warnings = []
    if unknown := scored.unknown:
        if data.rules.is_independent:
            fate = "They are ignored"
        else:
            fate = f"{counted(sum(unknown.values()), 'sample is', 'samples are')} left out"
        warnings.append(f"The model does not know {some(list(unknown), 10)}. {fate}.")
    if data.skipped_count:
        first = data.skipped[0]
        warnings.append(
            f"{counted(data.skipped_count, 'file is', 'files are')} left out, such as {first.path}: {first.reason}."
        )
    if not scored.is_recognisable:
        warnings.append("It is not known which samples the model was trained on: it had image files, not arrays.")
    elif not is_recorded:
        warnings.append(
            "It is not known which samples the model was trained on. Put it beside its search's best.keras."
        )
    return warnings
