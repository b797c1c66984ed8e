"""`cnntune.tune` and its result."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cnntune.client.arrays import save_arrays
from cnntune.client.client import Client
from cnntune.client.search import Search
from cnntune.client.specs import LocalSpec, load_spec
from cnntune.spec.errors import InputError, SearchFailedError
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.payloads import Best, SearchStatus, Trial
from cnntune.spec.wire.reports import Evaluation

_ARRAYS = "cnntune-arrays"
"""The folder among the results that holds data which was given in memory."""
Section = Mapping[str, Any] | None


class TuneResult:
    """What `tune` found. It needs no server, and its files last as long as it does unless `out` was given.

    Attributes:
        best: The winning trial's number, score and parameters.
        test: The winner's scores on the test split, or None if there is no such split.
        status: The ended search, with its complete spec and its warnings.
        folder: Holds what `cnntune run --out` writes, `best.keras` among it.

    Example:
        >>> result = cnntune.tune((x, y), build, minutes=2)
        >>> result.best.params, result.test.score
        ({'filters': 32}, 0.975)
    """

    def __init__(self, search: Search, folder: Path, spec: LocalSpec) -> None:
        self.status: SearchStatus = search.status()
        if self.status.best is None:
            raise SearchFailedError(f"The search was {self.status.state} before any trial had a score.")
        self.best: Best = self.status.best
        self.test: Evaluation | None = self.status.test
        self.folder = folder
        self._trials = search.trials()
        self._code = list(spec.code.values())
        search.download(folder, spec=spec)

    def __repr__(self) -> str:
        return f"<TuneResult: {self.status.objective} {self.best.score:.4g} with {self.best.params}>"

    def trials(self) -> list[Trial]:
        """Lists the search's trials, with each epoch's metrics.

        Returns:
            The trials, by rising number.

        Example:
            >>> [trial.score for trial in result.trials()]
            [0.961, 0.978, 0.953]
        """
        return list(self._trials)

    def model(self) -> Any:
        """Loads the winner as a Keras model that takes raw samples and gives probabilities, or the predicted numbers.

        Returns:
            The `keras.Model`.

        Example:
            >>> probabilities = result.model().predict(x)
        """
        from cnntune.worker.training.export.loading import load_model

        return load_model(self.folder / "best.keras", self._code)


def tune(
    data: Any,
    model: Any = None,
    *,
    minutes: float | None = None,
    trials: int | None = None,
    objective: str | None = None,
    pipeline: Any = None,
    arguments: Section = None,
    parameters: Section = None,
    dataset: Section = None,
    training: Section = None,
    search: Section = None,
    out: str | os.PathLike[str] | None = None,
    home: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> TuneResult:
    """Runs one search on this machine, and returns when it has ended. Ctrl-C ends it with the best model so far.

    Args:
        data: A path, `(x, y)` arrays, or whatever else `Client.submit` takes as `dataset`.
        model: A KerasTuner build function or HyperModel, `"file.py:name"`, a list of layers, or a spec's `model`
            section. Without one, cnntune chooses.
        minutes: The time budget, as `search.max_minutes`.
        trials: The most trials, as `search.max_trials`.
        objective: The metric that ranks the trials, as `search.objective`.
        pipeline: A function from `hp`, a `tf.data.Dataset` of single samples and `training` to another such data set.
            The parameters that it declares are searched too.
        arguments: Keyword arguments for the hypermodel, as `model.arguments`.
        parameters: Fixed values or other ranges for the hypermodel's parameters, as `model.parameters`.
        dataset: The spec's `dataset` section, without its `source`.
        training: The spec's `training` section, such as `{"epochs": 5}`.
        search: The spec's `search` section.
        out: A folder for the results. The default is a temporary one, which lasts as long as the result.
        home: A folder in which the imported data and the search are kept for later.
        workers: How many workers to start. The default is one for each GPU or core.
        progress: Whether to show progress on standard error.

    Returns:
        The winner, its test scores and the trials.

    Raises:
        InputError: The data, the model or a section is wrong.
        SearchFailedError: No trial gave a score.
        SetupError: The `worker` extra is not installed.

    Example:
        >>> def build(hp, input_shape, num_classes):
        ...     convolution = keras.layers.Conv2D(hp.Int("filters", 8, 32), 3, activation="relu")
        ...     return keras.Sequential([convolution, keras.layers.Flatten(), keras.layers.Dense(num_classes)])
        >>> model = cnntune.tune((x, y), build, minutes=2, training={"epochs": 5}).model()
    """
    folder = _results_folder(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        budget = _given(max_minutes=minutes, max_trials=trials, objective=objective)
        document = {
            "dataset": dict(dataset or {}),
            "model": _model_section(model, folder, _given(arguments=arguments, parameters=parameters)),
            "training": _training_section(training, pipeline, folder),
            "search": {**(search or {}), **budget},
        }
        # A fault in the spec shows before a large data set is saved.
        load_spec(_given(**document), dataset="stored:later").existing_code()
        spec = load_spec(_given(**document), dataset=_source(data, folder))
        with Client.local(home, workers, progress=progress) as client:
            result = TuneResult(finished(client.submit(spec)), folder, spec)
    except BaseException:
        if out is None:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return result


def _results_folder(out: str | os.PathLike[str] | None) -> Path:
    if out is None:
        out = tempfile.mkdtemp(prefix="cnntune-")
    return Path(out).absolute()


def _source(data: Any, folder: Path) -> str | os.PathLike[str]:
    """The data as a spec's source. Data in memory is saved beside the results, so that `best.yaml` can run."""
    if isinstance(data, str | os.PathLike):
        return data
    if isinstance(data, StoredDataset):
        return f"stored:{data.id}"
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as draft:
        save_arrays(data, Path(draft))
        shutil.rmtree(folder / _ARRAYS, ignore_errors=True)
        shutil.move(draft, folder / _ARRAYS)
    return folder / _ARRAYS


def finished(search: Search) -> Search:
    """Waits for the search to end. Ctrl-C cancels it, and keeps the best model so far."""
    try:
        return search.wait()
    except KeyboardInterrupt:
        if search.status(brief=True).best is None:
            raise
        search.cancel()
        return search.wait()


def _model_section(model: Any, folder: Path, more: dict[str, Any]) -> dict[str, Any] | None:
    if model is None or isinstance(model, Mapping):
        return {**(model or {}), **more} or None
    if isinstance(model, list | tuple):
        return {"layers": model, **more}
    if hasattr(model, "trainable_weights") and not isinstance(model, type):
        raise InputError("This is one finished model. Give a function that takes `hp` and builds it.", "model")
    return {"hypermodel": _reference(model, "hypermodel", "model", folder), **more}


def _training_section(training: Section, pipeline: Any, folder: Path) -> dict[str, Any]:
    if pipeline:
        pipeline = _reference(pipeline, "pipeline", "pipeline", folder)
    return {**(training or {}), **_given(pipeline=pipeline)}


def _reference(code: Any, name: str, argument: str, folder: Path) -> str:
    """The `file.py:name` of some code. A live object is first written to a file in the folder."""
    from cnntune.cli.tuning.live_code import write_code

    if isinstance(code, str):
        return code
    return write_code(code, name, argument, folder)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
