"""A handle on one search: an id with verbs. Every read asks the server."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cnntune.client.connection import NO_READ_LIMIT, Connection, segment
from cnntune.client.progress import SearchDisplay
from cnntune.client.results_folder import write_best_spec, write_record_and_models
from cnntune.client.specs import CORRECTIONS, HANDOVER, LocalSpec
from cnntune.client.statuses import dense_matrix, detail_for, status_from
from cnntune.client.storing import content_of
from cnntune.client.uploads import Upload
from cnntune.spec.errors import ConflictError, InputError, SearchFailedError, SetupError, WaitTimeoutError
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.pareto import Cost
from cnntune.spec.wire.payloads import Best, Budget, SearchStatus, Trial, TrialDetail
from cnntune.spec.wire.reports import Assessment, Suspect
from cnntune.spec.wire.shipping import format_of

if TYPE_CHECKING:
    from pandas import DataFrame

_POLL_SECONDS = 0.5
_TRIAL_COLUMNS = ["number", "state", "score", "best_epoch", "seconds", "parameter_count", "flops"]


class Search:
    """A handle on one search, from `Client.submit` or `Client.search`. It holds only the search's `id`, so each call
    asks the server.

    Example:
        >>> search = client.search(search.id)
        >>> search.wait().download_model("best.keras")
        PosixPath('best.keras')
    """

    def __init__(
        self,
        connection: Connection,
        search_id: str,
        store_data: Callable[[Any, dict[str, Any]], str],
        *,
        progress: bool = True,
        spec: LocalSpec | None = None,
    ) -> None:
        """Only `Client` calls this. `store_data` uploads data with its import options, and returns its id."""
        self._store_data = store_data
        self.id = search_id
        self._connection = connection
        self._path = f"/v1/searches/{segment(search_id)}"
        self._progress = progress
        self._spec = spec

    def __repr__(self) -> str:
        return f"Search({self.id!r})"

    def status(self, *, brief: bool = False) -> SearchStatus:
        """Gets the search's state, budget, best trial and, once it has ended, its test results. With `brief`, `test`
        holds only its scores, which is much less with many classes.

        Args:
            brief: Whether to leave the confusion matrix, the class reports, the curves and the mistakes out of `test`.
        Returns:
            The search as it is at this moment.

        Example:
            >>> status = search.status()
            >>> status.objective, status.trial_count
            ('val_accuracy', 3)
        """
        return status_from(self._connection.json("GET", self._path, params={"detail": detail_for(brief=brief)}))

    @property
    def state(self) -> SearchState:
        """The search's state: queued, running, paused, completed, failed or cancelled.

        Example:
            >>> search.state == "completed"
            True
        """
        return self.status(brief=True).state

    @property
    def best(self) -> Best:
        """The best trial so far, with its score and its parameters' values.

        Raises:
            ConflictError: No trial has a score yet.

        Example:
            >>> search.best.params
            {'units': ...}
        """
        if best := self.status(brief=True).best:
            return best
        raise ConflictError("No trial has a score. Call wait() first.")

    def trials(self) -> list[Trial]:
        """Lists the search's trials, with each epoch's metrics.

        Returns:
            The trials, by rising number.

        Example:
            >>> [trial.number for trial in search.trials()]
            [1, 2, 3]
        """
        return [Trial.model_validate(item) for item in self._connection.items(f"{self._path}/trials")]

    def trial(self, number: int) -> TrialDetail:
        """Gets one trial, with its layers and its log.

        Args:
            number: The trial's number, counted from 1.

        Returns:
            The trial.

        Raises:
            NotFoundError: There is no such trial.

        Example:
            >>> len(search.trial(1).epochs)
            3
        """
        return TrialDetail.model_validate(self._connection.json("GET", f"{self._path}/trials/{number}"))

    def watch(self, *, through_pauses: bool = False, brief: bool = False) -> Iterator[tuple[SearchStatus, list[Trial]]]:
        """Polls the search twice a second and yields each poll, until the search has ended or is paused.

        Args:
            through_pauses: Whether to go on while the search is paused, unless an error paused it.
            brief: Whether each status is brief, as in `status`.

        Yields:
            The status, and the trials that changed since the poll before, without their `epochs`.

        Example:
            >>> for status, changed in search.watch():
            ...     print(status.state, len(changed))
            completed 3
        """
        revision = 0
        while True:
            status = self.status(brief=brief)
            changed = []
            if status.revision > revision:
                pages = list(self._connection.pages(f"{self._path}/trials", after=revision, epochs="false"))
                changed = [Trial.model_validate(item) for page in pages for item in page["items"]]
                revision = pages[0]["revision"]
            yield status, changed
            at_rest = status.state is SearchState.PAUSED and TrialState.RUNNING not in status.trial_states
            if status.state.ended or (at_rest and (status.error or not through_pauses)):
                return
            time.sleep(_POLL_SECONDS)

    def wait(self, timeout: float | None = None) -> Self:
        """Shows progress, in a notebook too, until the search has ended or is paused.

        Args:
            timeout: The most seconds to wait. The default is no limit.

        Returns:
            This handle, so that calls can be chained.

        Raises:
            WaitTimeoutError: The time ran out. The search goes on.
            SearchFailedError: The search failed, or an error such as a full disk paused it.
            InputError: A worker found that the spec, its code or its data is wrong.

        Example:
            >>> search.wait(timeout=600).best.number in (1, 2, 3)
            True
        """
        started = time.monotonic()
        with SearchDisplay(shown=self._progress) as display:
            for status, changed in self.watch(brief=True):
                display.update(status, changed)
                if timeout is not None and time.monotonic() - started > timeout and not status.state.ended:
                    raise WaitTimeoutError(f"Search {self.id} is still {status.state} after {timeout:g} s.")
        raise_if_failed(status)
        return self

    def pause(self) -> SearchStatus:
        """Pauses the search. Running trials finish their epoch and wait, and paused time uses no budget.

        Returns:
            The search's new status.

        Raises:
            ConflictError: The search has ended.

        Example:
            >>> print(search.pause().state)
            paused
        """
        return self._steer("pause")

    def resume(self) -> SearchStatus:
        """Lets a paused search go on. Its trials continue from their checkpoints.

        Returns:
            The search's new status.

        Raises:
            ConflictError: The search has ended.

        Example:
            >>> paused = search.pause()
            >>> search.resume().state in ("queued", "running")
            True
        """
        return self._steer("resume")

    def cancel(self) -> SearchStatus:
        """Ends the search for good. The best model so far can still be downloaded.

        Returns:
            The search's new status.

        Raises:
            ConflictError: The search has already completed or failed.

        Example:
            >>> print(search.cancel().state)
            cancelled
        """
        return self._steer("cancel")

    def extend(
        self, max_trials: int | None = None, max_minutes: float | None = None, *, lift: Sequence[Budget] | Budget = ()
    ) -> SearchStatus:
        """Sets new totals for the budget, also on a completed search. A limit that is already spent and is not raised
        is lifted, as is a target that was reached.

        Args:
            max_trials: The new total of trials, not the number to add.
            max_minutes: The new total of minutes.
            lift: Limits that are to hold no longer: "max_trials", "max_minutes" or "target", or several of them.

        Returns:
            The search's new status.

        Raises:
            ConflictError: The search was cancelled, or has failed.
            InputError: A total is not valid.

        Example:
            >>> search.extend(max_trials=100, lift="max_minutes").max_trials
            100
        """
        lifted = [lift] if isinstance(lift, str) else list(lift or ())
        return self._steer("extend", json={"max_trials": max_trials, "max_minutes": max_minutes, "lift": lifted})

    def stop_trial(self, number: int) -> TrialDetail:
        """Stops one trial. The trial keeps its score, and the search goes on.

        Args:
            number: The trial's number.

        Returns:
            The stopped trial.

        Raises:
            NotFoundError: There is no such trial.
            ConflictError: The trial has already ended in another way.

        Example:
            >>> print(search.stop_trial(1).state)
            stopped
        """
        return TrialDetail.model_validate(self._connection.json("POST", f"{self._path}/trials/{number}/stop"))

    def delete(self) -> None:
        """Deletes the search, with its trials and its files.

        Raises:
            ConflictError: The search is queued or running.

        Example:
            >>> search.wait().delete()
        """
        self._connection.json("DELETE", self._path)

    def pareto_front(self, cost: Cost = "parameter_count") -> list[Trial]:
        """Lists the trials that no other beats in both score and cost, cheapest first. The cost is `parameter_count`,
        `flops`, `inference_ms`, `file_megabytes` or `file_milliseconds`.

        Args:
            cost: What to weigh the score against. Trials without this measure are left out.

        Returns:
            The trials, without their `epochs`.

        Example:
            >>> search.pareto_front("flops")[-1].number == search.best.number
            True
        """
        return [Trial.model_validate(item) for item in self._connection.items(f"{self._path}/pareto", cost=cost)]

    def best_spec(self) -> dict[str, Any]:
        """Gets a spec with the winner's values fixed, which trains that one point again.

        Returns:
            The spec, as a dict that `Client.submit` takes.

        Raises:
            ConflictError: No trial has a score yet.

        Example:
            >>> search.best_spec()["model"]["layers"][0]["units"] == search.best.params["units"]
            True
        """
        return dict(self._connection.json("GET", f"{self._path}/best-spec"))

    def predict(self, file: str | os.PathLike[str]) -> dict[str, Any]:
        """Gets the winner's answer for one file, from the server.

        Args:
            file: One sample's file, of up to 100 MiB.

        Returns:
            An item of `cnntune predict --json`: for classes, the `label`, its `confidence` and all `probabilities`.

        Raises:
            InputError: The file cannot be read as a sample.
            ConflictError: No trial has a score yet.

        Example:
            >>> search.predict("new.jpg")["label"]
            'daisy'
        """
        return self._predict(file)

    def timeline(self, file: str | os.PathLike[str]) -> list[dict[str, Any]]:
        """Gets the events that the winner finds in a long recording, from the server.

        Args:
            file: The recording, of up to 100 MiB.

        Returns:
            The events as `cnntune predict --timeline --json` gives them, each with its `start`, `end` and `label`.

        Raises:
            InputError: The file cannot be read, or the model is not one for classes or tags of recordings.

        Example:
            >>> [(event["start"], event["label"]) for event in search.timeline("night.wav")]
            [(3.2, 'owl'), (41.0, 'fox')]
        """
        return list(self._predict(file, timeline=True)["events"])

    def evaluate(self, data: Any, *, against: "Search | str | None" = None, **options: Any) -> Assessment:
        """Scores the winner on all of some labelled data, and can compare it with another search's winner.

        Args:
            data: A stored data set or its name, or anything that `Client.upload_dataset` takes.
            against: Another search, or its id, whose winner is scored on the same samples.
            **options: Import options for the data, as in a spec's `dataset` section.

        Returns:
            The scores, each class's report, the mistakes and any `comparison`.

        Raises:
            InputError: The data cannot be read, or does not suit the model.
            ConflictError: No trial has a score yet.

        Example:
            >>> search.evaluate("new-photos", against=earlier).comparison.is_better
            True
        """
        query = {"dataset": self._store_data(data, options)}
        if isinstance(against, Search):
            against = against.id
        if against:
            query["against"] = against
        answer = self._connection.json("POST", f"{self._path}/evaluate", params=query, timeout=NO_READ_LIMIT)
        return Assessment.model_validate(answer)

    def explain(self, file: str | os.PathLike[str], out: str | os.PathLike[str], *, label: str | None = None) -> Path:
        """Writes a PNG of a file with a heat map of the parts that speak for the winner's answer.

        Args:
            file: One sample's file.
            out: Where to write the PNG.
            label: The class, tag or target to explain. The default is the winner's answer.

        Returns:
            The path of the PNG.

        Raises:
            InputError: The file cannot be read as a sample, or the model has no such label.

        Example:
            >>> search.explain("new.jpg", "why.png", label="daisy")
            PosixPath('why.png')
        """
        query = {"name": Path(file).name}
        if label:
            query["label"] = label
        request = {"params": query, "content": content_of(file), "timeout": NO_READ_LIMIT}
        return self._connection.download(f"{self._path}/explain", Path(out), "POST", **request)

    def least_sure(self, folder: str | os.PathLike[str], count: int = 20) -> list[dict[str, Any]]:
        """Finds the unlabelled files that are most worth labelling, by how unsure the winner is of them.

        Args:
            folder: A folder or an archive of files.
            count: How many to choose, up to 10,000.

        Returns:
            The winner's answer for each chosen file, as in `predict`.

        Raises:
            InputError: The folder is missing or empty.

        Example:
            >>> [answer["path"] for answer in search.least_sure("unlabelled", 2)]
            ['0412.jpg', '0077.jpg']
        """
        request: dict[str, Any] = {
            "params": {"count": count},
            "body": Upload.of(Path(folder)).chunks,
            "timeout": NO_READ_LIMIT,
        }
        return list(self._connection.json("POST", f"{self._path}/least-sure", **request))

    def suspects(self) -> list[Suspect]:
        """Lists the samples whose labels are probably wrong. There are none until the search has ended.

        Returns:
            The samples, the most doubtful first.

        Example:
            >>> for suspect in search.suspects():
            ...     print(suspect.path, suspect.label, suspect.suggested)
        """
        evaluation = self.status().evaluation
        if evaluation is None:
            return []
        return list(evaluation.suspects)

    def correct(self, corrections: Iterable[Mapping[str, str]], name: str | None = None) -> StoredDataset:
        """Stores the search's data again with corrected labels. A search that continues this one gets the corrections
        too.

        Args:
            corrections: A mapping for each sample: its `path` as in `samples.csv`, and its `corrected` label or else an
                `action` of "drop" or "confirm".
            name: The new data set's name. The default is the search's name with " (corrected)".

        Returns:
            The new data set.

        Raises:
            InputError: The data has no sample of some path, or a correction is malformed.

        Example:
            >>> corrections = [{"path": "cat/0.png", "corrected": "dog"}, {"path": "cat/2.png", "action": "drop"}]
            >>> search.correct(corrections).name
            'pets (corrected)'
        """
        review = {"corrections": list(map(dict, corrections)), "name": name}
        answer = self._connection.json("POST", f"{self._path}/corrections", json=review, timeout=NO_READ_LIMIT)
        return StoredDataset.model_validate(answer)

    def _predict(self, file: str | os.PathLike[str], **query: Any) -> dict[str, Any]:
        request = {"params": {"name": Path(file).name, **query}, "timeout": NO_READ_LIMIT}
        content = content_of(file)
        return dict(self._connection.json("POST", f"{self._path}/predict", body=lambda: [content], **request))

    def download_model(
        self, path: str | os.PathLike[str] = "best.keras", *, trial: int | None = None, int8: bool = False
    ) -> Path:
        """Saves the winner, or a kept trial by itself. A path that ends in `.onnx` or `.tflite` gives that format.

        In the format of `search.deploy`, the file is the very one that the search scored.

        Args:
            path: Where to write the model.
            trial: The number of a trial whose weights are kept. The default is the winner.
            int8: Whether to store the weights in 8 bits. This is for ONNX and LiteRT.

        Returns:
            The path of the file.

        Raises:
            ConflictError: There is no such model, or it cannot be converted.
            UnavailableError: No worker was free to export it in time.

        Example:
            >>> search.download_model("pets.keras")
            PosixPath('pets.keras')
        """
        file_format: str = format_of(Path(path))
        if file_format == "saved_model":
            # That is what `format_of` calls any other suffix.
            file_format = "keras"
        route = f"{self._path}/model"
        if trial is not None:
            route = f"{self._path}/trials/{trial}/model"
        query = {"format": file_format, "int8": int8}
        return self._connection.download(route, Path(path), params=query, timeout=NO_READ_LIMIT)

    def download_mistakes(self, path: str | os.PathLike[str] = "mistakes.csv") -> Path:
        """Saves a table of the winner's 1,000 most confident mistakes on the test split, with their file or row.

        Args:
            path: Where to write the CSV file.

        Returns:
            The path of the file. It has no rows until the search has ended.

        Example:
            >>> search.download_mistakes()
            PosixPath('mistakes.csv')
        """
        return self._connection.download(f"{self._path}/mistakes.csv", Path(path))

    def download_samples(self, path: str | os.PathLike[str] = "samples.csv") -> Path:
        """Saves a table of each sample's path, label, side and group, as this search divides them.

        Args:
            path: Where to write the CSV file.

        Returns:
            The path of the file.

        Raises:
            ConflictError: The server has lost the data set's files.

        Example:
            >>> search.download_samples()
            PosixPath('samples.csv')
        """
        return self._connection.download(f"{self._path}/samples.csv", Path(path))

    def download_corrections(self, path: str | os.PathLike[str] = CORRECTIONS) -> Path:
        """Saves a table of the corrections that the search's data came with, and of those saved for it since.

        Args:
            path: Where to write the CSV file.

        Returns:
            The path of the file.

        Example:
            >>> search.download_corrections()
            PosixPath('corrections.csv')
        """
        return self._connection.download(f"{self._path}/{CORRECTIONS}", Path(path))

    def download_trials(self, path: str | os.PathLike[str] = "trials.csv") -> Path:
        """Saves a table with a row for each trial: its state, score, size and parameters.

        Args:
            path: Where to write the CSV file.

        Returns:
            The path of the file.

        Example:
            >>> search.download_trials()
            PosixPath('trials.csv')
        """
        return self._connection.download(f"{self._path}/trials.csv", Path(path))

    def download_report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Saves the search's pages of the dashboard as one HTML file, which opens with no server and no network.

        Args:
            path: Where to write the file.

        Returns:
            The path of the file.

        Example:
            >>> search.download_report()
            PosixPath('report.html')
        """
        return self._connection.download(f"{self._path}/report.html", Path(path))

    def download(self, folder: str | os.PathLike[str], *, spec: LocalSpec | None = None) -> list[Path]:
        """Writes the folder that `cnntune run --out` does: the model, its spec, the tables and the report.
        `mistakes.csv` needs an ended search with classes, or with mistakes to list.

        Args:
            folder: Where to write the files. Other files in it are left alone.
            spec: For cnntune's own commands: the spec whose local paths go into `best.yaml`. The default is the one
                that this handle submitted.

        Returns:
            The paths of the files.

        Example:
            >>> sorted(file.name for file in search.download("results"))
            ['best.keras', 'best.yaml', ..., 'trials.csv']
        """
        out = Path(folder)
        files = [self.download_trials(out / "trials.csv")]
        record = self.record()
        files += write_record_and_models(out, record, self.download_model)
        if record["best"]:
            files += write_best_spec(out, spec or self._spec, self.best_spec)
        evaluation = record["test"] or record["validation"]
        has_mistakes = evaluation and (evaluation["classes"] or evaluation["mistakes"])
        # An earlier search's tables are overwritten, even by empty ones, so that they do not pass for this one's.
        if has_mistakes or (out / "mistakes.csv").exists():
            files.append(self.download_mistakes(out / "mistakes.csv"))
        # The model is still worth having when the data set's files are gone.
        with suppress(ConflictError):
            files.append(self.download_samples(out / "samples.csv"))
        (out / HANDOVER).unlink(missing_ok=True)
        with suppress(ConflictError):
            files.append(self._connection.download(f"{self._path}/{HANDOVER}", out / HANDOVER, timeout=NO_READ_LIMIT))
        if evaluation or (out / "suspects.csv").exists():
            files.append(self._connection.download(f"{self._path}/suspects.csv", out / "suspects.csv"))
        if "corrections" in record["spec"]["dataset"]:
            files.append(self.download_corrections(out / CORRECTIONS))
        return [*files, self.download_report(out / "report.html")]

    def record(self) -> dict[str, Any]:
        """Gets what `search.json` holds: the search as the REST API gives it, plus its `trials`.

        Returns:
            A dict of plain JSON values.

        Example:
            >>> len(search.record()["trials"])
            3
        """
        status = self._connection.json("GET", self._path, params={"detail": "sparse"})
        test = status["test"]
        if test and test["confusion_cells"]:
            test["confusion_matrix"] = list(dense_matrix(test["confusion_cells"], len(status["classes"])))
        return {**status, "trials": self._connection.items(f"{self._path}/trials")}

    def to_dataframe(self) -> "DataFrame":
        """Gets the trials as a table, with a column for each parameter. It needs pandas.

        Returns:
            A `DataFrame` with a row for each trial, indexed by its number.

        Raises:
            SetupError: pandas is not installed.

        Example:
            >>> list(search.to_dataframe().columns)
            ['state', 'score', ..., 'units']
        """
        try:
            import pandas as pd
        except ImportError:
            raise SetupError("to_dataframe() needs pandas: pip install pandas.") from None
        rows = [_table_row(trial) for trial in self.trials()]
        if not rows:
            return pd.DataFrame([], columns=_TRIAL_COLUMNS).set_index("number")
        return pd.DataFrame(rows).set_index("number")

    def _steer(self, verb: str, **request: Any) -> SearchStatus:
        return status_from(self._connection.json("POST", f"{self._path}/{verb}?detail=sparse", **request))


def raise_if_failed(status: SearchStatus) -> None:
    """Raises the search's error. One that can be mended, such as a full disk, only pauses a search."""
    if status.stop_reason is StopReason.BAD_INPUT:
        raise InputError(status.error or "")
    if status.state in (SearchState.FAILED, SearchState.PAUSED) and status.error:
        raise SearchFailedError(status.error)


def _table_row(trial: Trial) -> dict[str, Any]:
    row = trial.model_dump(mode="json", include=set(_TRIAL_COLUMNS))
    for name, value in trial.params.items():
        if name in _TRIAL_COLUMNS:
            name = f"params.{name}"
        row[name] = value
    return row
