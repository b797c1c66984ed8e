"""A handle on one search: an id with verbs. Every read asks the server."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cnntune.client.connection import NO_READ_LIMIT, Connection, segment
from cnntune.client.progress import SearchDisplay
from cnntune.client.specs import CORRECTIONS, HANDOVER, LocalSpec
from cnntune.client.statuses import dense_matrix, record_text, status_from
from cnntune.client.uploads import Upload
from cnntune.spec.errors import ConflictError, InputError, SearchFailedError, SetupError, WaitTimeoutError
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.text.writing import write_yaml
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.pareto import Cost
from cnntune.spec.wire.payloads import Best, Budget, SearchStatus, Trial, TrialDetail
from cnntune.spec.wire.reports import Assessment, Suspect
from cnntune.spec.wire.shipping import format_of

if TYPE_CHECKING:
    from pandas import DataFrame

_POLL_SECONDS = 0.5


class Search:
    def __init__(
        self,
        connection: Connection,
        search_id: str,
        store_data: Callable[[Any, dict[str, Any]], str],
        *,
        progress: bool = True,
        spec: LocalSpec | None = None,
    ) -> None:
        """`store_data` uploads data with its import options, and gives its id."""
        self._store_data = store_data
        self.id = search_id
        self._connection = connection
        self._path = f"/v1/searches/{segment(search_id)}"
        self._progress = progress
        self._spec = spec

    def __repr__(self) -> str:
        return f"Search({self.id!r})"

    def status(self, *, brief: bool = False) -> SearchStatus:
        """With `brief`, `test` holds only its scores: no confusion matrix, class reports or mistakes."""
        return status_from(self._connection.json("GET", self._path, params={"detail": "brief" if brief else "sparse"}))

    @property
    def state(self) -> SearchState:
        return self.status(brief=True).state

    @property
    def best(self) -> Best:
        """The best trial so far. Raises ConflictError while none has a score."""
        if best := self.status(brief=True).best:
            return best
        raise ConflictError("No trial has a score. Call wait() first.")

    def trials(self) -> list[Trial]:
        return [Trial.model_validate(item) for item in self._connection.items(f"{self._path}/trials")]

    def trial(self, number: int) -> TrialDetail:
        return TrialDetail.model_validate(self._connection.json("GET", f"{self._path}/trials/{number}"))

    def watch(self, *, through_pauses: bool = False, brief: bool = False) -> Iterator[tuple[SearchStatus, list[Trial]]]:
        """The status and the trials that changed, without their epochs, until the search has ended or is paused."""
        revision = 0
        while True:
            status, changed = self.status(brief=brief), []
            if status.revision > revision:
                pages = list(self._connection.pages(f"{self._path}/trials", after=revision, epochs="false"))
                changed = [Trial.model_validate(item) for page in pages for item in page["items"]]
                revision = pages[0]["revision"]
            yield status, changed
            at_rest = status.state is SearchState.PAUSED and TrialState.RUNNING not in status.trial_states
            if status.state.ended or (at_rest and (status.error or not through_pauses)):
                return
            time.sleep(_POLL_SECONDS)

    def wait(self, timeout: float | None = None, *, progress: bool | None = None) -> Self:
        """Returns when the search has ended or is paused. Raises SearchFailedError if it failed."""
        started = time.monotonic()
        with SearchDisplay(shown=self._progress if progress is None else progress) as display:
            for status, changed in self.watch(brief=True):
                display.update(status, changed)
                if timeout is not None and time.monotonic() - started > timeout and not status.state.ended:
                    raise WaitTimeoutError(f"Search {self.id} is still {status.state} after {timeout:g} s.")
        raise_if_failed(status)
        return self

    def pause(self) -> SearchStatus:
        """Running trials finish their epoch first."""
        return self._steer("pause")

    def resume(self) -> SearchStatus:
        return self._steer("resume")

    def cancel(self) -> SearchStatus:
        return self._steer("cancel")

    def extend(
        self, max_trials: int | None = None, max_minutes: float | None = None, *, lift: Sequence[Budget] | Budget = ()
    ) -> SearchStatus:
        """Takes the new totals, not what is to be added. `lift` names limits that are to hold no longer.

        >>> search.extend(max_trials=100, lift="max_minutes")
        """
        lifted = {"lift": [lift] if isinstance(lift, str) else list(lift)} if lift else {}
        return self._steer("extend", json={"max_trials": max_trials, "max_minutes": max_minutes, **lifted})

    def stop_trial(self, number: int) -> TrialDetail:
        return TrialDetail.model_validate(self._connection.json("POST", f"{self._path}/trials/{number}/stop"))

    def delete(self) -> None:
        self._connection.json("DELETE", self._path)

    def pareto_front(self, cost: Cost = "parameter_count") -> list[Trial]:
        return [Trial.model_validate(item) for item in self._connection.items(f"{self._path}/pareto", cost=cost)]

    def best_spec(self) -> dict[str, Any]:
        """A spec with the winner's values fixed."""
        return dict(self._connection.json("GET", f"{self._path}/best-spec"))

    def predict(self, file: str | os.PathLike[str]) -> dict[str, Any]:
        """The winner's answer for one file, as an item of `cnntune predict --json`.

        >>> search.predict("new.jpg")["label"]
        'daisy'
        """
        return self._ask(file)

    def timeline(self, file: str | os.PathLike[str]) -> list[dict[str, Any]]:
        """The events in a long recording, as `cnntune predict --timeline --json` gives them.

        >>> [(event["start"], event["label"]) for event in search.timeline("night.wav")]
        [(3.2, 'owl'), (41.0, 'fox')]
        """
        return list(self._ask(file, timeline=True)["events"])

    def evaluate(self, data: Any, *, against: "Search | str | None" = None, **options: Any) -> Assessment:
        """Scores the winner on all of some labelled data: a path, arrays, or a stored data set.

        `against` is another search, or its id, to compare with. `options` are those of a spec's `dataset`.

        >>> search.evaluate("new-photos", against=earlier).comparison.is_better
        True
        """
        query = {"dataset": self._store_data(data, options)}
        if against:
            query["against"] = against if isinstance(against, str) else against.id
        answer = self._connection.json("POST", f"{self._path}/evaluate", params=query, timeout=NO_READ_LIMIT)
        return Assessment.model_validate(answer)

    def explain(self, file: str | os.PathLike[str], out: str | os.PathLike[str], *, label: str | None = None) -> Path:
        """Writes a PNG of the file with a heat map of the evidence for the winner's answer, or for `label`.

        >>> search.explain("new.jpg", "why.png")
        """
        query = {"name": Path(file).name} | ({"label": label} if label else {})
        request = {"params": query, "content": _content_of(file), "timeout": NO_READ_LIMIT}
        return self._connection.download(f"{self._path}/explain", Path(out), "POST", **request)

    def least_sure(self, folder: str | os.PathLike[str], count: int = 20) -> list[dict[str, Any]]:
        """The answers for the files, of a folder or an archive, that are most worth labelling.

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
        """The samples whose labels are probably wrong, the worst first. There are none until the search has ended."""
        evaluation = self.status().evaluation
        return list(evaluation.suspects) if evaluation else []

    def correct(self, corrections: Iterable[Mapping[str, str]], name: str | None = None) -> StoredDataset:
        """Stores the search's data again with these labels. A search that continues this one gets them too.

        >>> search.correct([{"path": "a/7.jpg", "corrected": "b"}, {"path": "a/9.jpg", "action": "drop"}])
        """
        review = {"corrections": list(map(dict, corrections)), "name": name}
        answer = self._connection.json("POST", f"{self._path}/corrections", json=review, timeout=NO_READ_LIMIT)
        return StoredDataset.model_validate(answer)

    def _ask(self, file: str | os.PathLike[str], **query: Any) -> dict[str, Any]:
        request = {"params": {"name": Path(file).name, **query}, "timeout": NO_READ_LIMIT}
        content = _content_of(file)
        return dict(self._connection.json("POST", f"{self._path}/predict", body=lambda: [content], **request))

    def download_model(
        self, path: str | os.PathLike[str] = "best.keras", *, trial: int | None = None, int8: bool = False
    ) -> Path:
        """The winner, or a kept trial's model. A path that ends in .onnx or .tflite gives that format.

        In the format of `search.deploy`, it is the file that the search asked for.

        >>> search.download_model("third.onnx", trial=3, int8=True)
        """
        kind = format_of(Path(path))
        query = {"format": "keras" if kind == "saved_model" else kind, "int8": int8}
        owner = self._path if trial is None else f"{self._path}/trials/{trial}"
        return self._connection.download(f"{owner}/model", Path(path), params=query, timeout=NO_READ_LIMIT)

    def download_mistakes(self, path: str | os.PathLike[str] = "mistakes.csv") -> Path:
        """The winner's mistakes on the test split, the most confident first."""
        return self._connection.download(f"{self._path}/mistakes.csv", Path(path))

    def download_samples(self, path: str | os.PathLike[str] = "samples.csv") -> Path:
        """Each sample's path, label, side and group."""
        return self._connection.download(f"{self._path}/samples.csv", Path(path))

    def download_corrections(self, path: str | os.PathLike[str] = CORRECTIONS) -> Path:
        """Those that its data came with, and those that were saved for it since."""
        return self._connection.download(f"{self._path}/{CORRECTIONS}", Path(path))

    def download_trials(self, path: str | os.PathLike[str] = "trials.csv") -> Path:
        return self._connection.download(f"{self._path}/trials.csv", Path(path))

    def download_report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        return self._connection.download(f"{self._path}/report.html", Path(path))

    def download(self, folder: str | os.PathLike[str], *, spec: LocalSpec | None = None) -> list[Path]:
        """Writes what `cnntune run --out` does, and returns the files. Others in the folder are left alone.

        `best.yaml` gets the paths of `spec`, which by default is the one that this handle submitted.
        """
        out, spec = Path(folder), spec or self._spec
        files = [self.download_trials(out / "trials.csv"), out / "search.json"]
        record, earlier_format = self.record(), _deployed_format_in(out)
        (out / "search.json").write_text(record_text(record), encoding="utf-8")
        if record["best"]:
            files.append(self.download_model(out / "best.keras"))
        # An earlier search's file must not pass for this one's.
        if earlier_format not in (None, "keras"):
            (out / f"best.{earlier_format}").unlink(missing_ok=True)
        if record["best"] and (kind := _deployed_format(record)) not in (None, "keras"):
            # The verdict says why a model could not be converted.
            with suppress(ConflictError):
                files.append(self.download_model(out / f"best.{kind}"))
        if record["best"] and not (spec and spec.file == (out / "best.yaml").resolve()):
            best = spec.as_written_in(out, self.best_spec()) if spec else self.best_spec()
            (out / "best.yaml").write_text(write_yaml(best), encoding="utf-8")
            files.append(out / "best.yaml")
        # An earlier search's mistakes must not be left beside this one's model.
        evaluation = record["test"] or record.get("validation")
        if (evaluation and (evaluation["classes"] or evaluation["mistakes"])) or (out / "mistakes.csv").exists():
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
        """What search.json holds: the search as the API gives it, plus `trials`."""
        status = self._connection.json("GET", self._path, params={"detail": "sparse"})
        if (test := status["test"]) and test.get("confusion_cells"):
            test["confusion_matrix"] = list(dense_matrix(test["confusion_cells"], len(status["classes"])))
        return {**status, "trials": self._connection.items(f"{self._path}/trials")}

    def to_dataframe(self) -> "DataFrame":
        """A row for each trial, indexed by its number, with a column for each parameter."""
        try:
            import pandas as pd
        except ImportError:
            raise SetupError("to_dataframe() needs pandas: pip install pandas.") from None
        own = ["number", "state", "score", "best_epoch", "seconds", "parameter_count", "flops"]
        rows = [
            {
                **trial.model_dump(mode="json", include=set(own)),
                **{f"params.{name}" if name in own else name: value for name, value in trial.params.items()},
            }
            for trial in self.trials()
        ]
        return pd.DataFrame(rows, columns=None if rows else own).set_index("number")

    def _steer(self, verb: str, **request: Any) -> SearchStatus:
        return status_from(self._connection.json("POST", f"{self._path}/{verb}?detail=sparse", **request))


def _content_of(file: str | os.PathLike[str]) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def _deployed_format(record: dict[str, Any]) -> str | None:
    deploy = record["spec"].get("search", {}).get("deploy")
    return Deploy.model_validate(deploy).format if deploy is not None else None


def _deployed_format_in(folder: Path) -> str | None:
    """That of the search whose results the folder holds, if any."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        return _deployed_format(json.loads((folder / "search.json").read_bytes()))
    return None


def raise_if_failed(status: SearchStatus) -> None:
    """A search with an error is paused where it can go on once the cause is mended, such as a full disk."""
    if status.stop_reason is StopReason.BAD_INPUT:
        raise InputError(status.error or "")
    if status.state in (SearchState.FAILED, SearchState.PAUSED) and status.error:
        raise SearchFailedError(status.error)
