"""A run for the search, and one under it for each trial. Logging a search again adds only what is new."""

import os
import re
from datetime import datetime
from typing import TYPE_CHECKING, Any

from cnntune.cli.tracking.record import SearchRecord, flat
from cnntune.spec.errors import CnntuneError
from cnntune.spec.wire.payloads import Trial

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# Tags by which a later call finds the runs that exist, and how many epochs each of them has.
_SEARCH_TAG = "cnntune.search"
_RUN_TAG = "cnntune.run"
_EPOCHS_TAG = "cnntune.epochs"
_STATUSES = {
    **dict.fromkeys(("queued", "running", "paused"), "RUNNING"),
    **dict.fromkeys(("failed", "diverged", "out_of_memory"), "FAILED"),
    "cancelled": "KILLED",
}
"""MLflow's status for the state of a trial or a search. Any other state is FINISHED."""


def write_runs(search: SearchRecord, uri: str) -> None:
    """Logs a search to the MLflow store or server at `uri`, in an experiment of the search's name."""
    # MLflow reads these as it loads. Otherwise it reports its use to its makers, and retries for minutes.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        _Experiment(MlflowClient(uri), search).write()
    except MlflowException as error:
        # A database's address can hold a password.
        cause = " ".join(str(error).replace(uri, "the URI").split())[:300]
        raise CnntuneError(f"MLflow did not take the search. {cause}") from error


class _Experiment:
    def __init__(self, client: "MlflowClient", search: SearchRecord) -> None:
        self._client = client
        self._search = search
        if known := client.get_experiment_by_name(search.name):
            self._id = known.experiment_id
        else:
            self._id = client.create_experiment(search.name)
        self._runs: dict[str, Run] = {}
        token = None
        while True:
            page = client.search_runs([self._id], f"tags.`{_SEARCH_TAG}` = '{search.id}'", page_token=token)
            self._runs |= {run.data.tags[_RUN_TAG]: run for run in page}
            token = page.token
            if not token:
                break

    def write(self) -> None:
        search = self._search
        parent = self._run(f"{search.name}-{search.id}", search.created_at, {}).info.run_id
        for trial in search.trials:
            self._write_trial(trial, parent)
            if search.is_winner(trial):
                self._log(parent, self._summary(trial), {}, {"cnntune.winner": trial.number})
        self._log(parent, [], {"objective": search.objective}, {"cnntune.state": search.state})
        self._close(parent, search.state, search.finished_at)

    def _write_trial(self, trial: Trial, parent: str) -> None:
        started = self._search.created_at
        ended = None
        if trial.attempts:
            started = trial.attempts[0].started_at
            ended = trial.attempts[-1].finished_at
        run = self._run(f"trial-{trial.number:03}", started, {"mlflow.parentRunId": parent})
        logged = int(run.data.tags.get(_EPOCHS_TAG, 0))
        curves = [
            (name, value, epoch.finished_at, epoch.epoch)
            for epoch in trial.epochs[logged:]
            for name, value in epoch.metrics.items()
        ]
        news = [metric for metric in self._summary(trial) if run.data.metrics.get(_key(metric[0])) != metric[1]]
        tags = {"cnntune.state": trial.state, _EPOCHS_TAG: max(logged, len(trial.epochs))}
        self._log(run.info.run_id, curves + news, trial.params, tags)
        self._close(run.info.run_id, trial.state, ended)

    def _summary(self, trial: Trial) -> list[tuple[str, float, datetime, int]]:
        # MLflow shows the value with the highest step and time, and a new winner may have trained for fewer epochs.
        when = self._search.created_at
        if self._search.finished_at:
            when = self._search.finished_at
        elif trial.epochs:
            when = trial.epochs[-1].finished_at
        return [(name, value, when, 0) for name, value in self._search.summary(trial).items()]

    def _run(self, name: str, started: datetime, tags: dict[str, str]) -> "Run":
        return self._runs.get(name) or self._client.create_run(
            self._id, _milliseconds(started), {_SEARCH_TAG: self._search.id, _RUN_TAG: name, **tags}, name
        )

    def _log(
        self, run_id: str, metrics: list[tuple[str, float, datetime, int]], params: dict[str, Any], tags: dict[str, Any]
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self._client.log_batch(
            run_id,
            [Metric(_key(name), value, _milliseconds(when), step) for name, value, when, step in metrics],
            [Param(_key(name), str(flat(value))) for name, value in params.items()],
            [RunTag(name, str(value)) for name, value in tags.items()],
        )

    def _close(self, run_id: str, state: str, ended: datetime | None) -> None:
        status = _STATUSES.get(state, "FINISHED")
        if status == "RUNNING":
            self._client.update_run(run_id, status)
        else:
            end_time = _milliseconds(ended) if ended else None
            self._client.set_terminated(run_id, status, end_time)


def _key(name: str) -> str:
    """A name that MLflow accepts: it allows few punctuation marks, and nothing that reads as a path out of a folder."""
    return re.sub(r"[^\w\-. /]|^[./]|/(?=[./]|$)", "_", name)


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)
