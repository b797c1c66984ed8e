"""A run for each trial, with its curves as scalars and its point for the HParams page."""

import re
from pathlib import Path

from tensorboardX import FileWriter
from tensorboardX.summary import hparams, scalar

from cnntune.cli.tracking.record import SearchRecord, flat
from cnntune.spec.wire.payloads import Trial

_SUFFIX = ".cnntune"


def write_events(search: SearchRecord, logs: Path) -> None:
    """Writes a search into a folder of its own under TensorBoard's log folder."""
    folder = logs / re.sub(r"[^\w-]+", "-", f"{search.name[:50]}-{search.id}")
    for trial in search.trials:
        run = folder / f"trial-{trial.number:03}"
        # Logging a search again must not draw its curves twice.
        for earlier in run.glob(f"events.out.tfevents.*{_SUFFIX}"):
            earlier.unlink()
        writer = FileWriter(str(run.absolute()), filename_suffix=_SUFFIX)
        try:
            _write_trial(writer, search, trial)
        finally:
            writer.close()


def _write_trial(writer: FileWriter, search: SearchRecord, trial: Trial) -> None:
    # Without a list of columns, TensorBoard gathers them from all the runs: trials differ in their parameters.
    _columns, point, _success = hparams({name: flat(value) for name, value in trial.params.items()}, {})
    writer.add_summary(point)
    for epoch in trial.epochs:
        for name, value in epoch.metrics.items():
            writer.add_summary(scalar(name, value), epoch.epoch, epoch.finished_at.timestamp())
    for name, value in search.summary(trial).items():
        writer.add_summary(scalar(f"trial/{name}", value), trial.best_epoch or 0)
