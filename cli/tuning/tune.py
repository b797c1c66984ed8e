"""The call, and its result."""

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
Section = Mapping[str, Any] | None


class TuneResult:
    """What `tune` found. It needs no server, and its files last as long as it does unless `out` was given.

    >>> result.best.params, result.test.score
    ({'filters': 32}, 0.975)
    >>> result.model().predict(pixels)
    """

    def __init__(self, search: Search, folder: Path, spec: LocalSpec) -> None:
        self.status: SearchStatus = search.status()
        if self.status.best is None:
            raise SearchFailedError(f"The search was {self.status.state} before any trial had a score.")
        self.best: Best = self.status.best
        self.test: Evaluation | None = self.status.test
        """The winner's scores on the test split."""
        self.folder = folder
        """It holds what `cnntune run --out` writes, `best.keras` among it."""
        self._trials = search.trials()
        self._code = list(spec.code.values())
        search.download(folder, spec=spec)

    def __repr__(self) -> str:
        return f"<TuneResult: {self.status.objective} {self.best.score:.4g} with {self.best.params}>"

    def trials(self) -> list[Trial]:
        return list(self._trials)

    def model(self) -> Any:
        """The winner, as a Keras model that takes raw samples and gives probabilities, or the predicted numbers."""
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

    `data` is a path, `(x, y)` arrays, or whatever else `Client.submit` takes as `dataset`. `model` is a KerasTuner
    build function or HyperModel, `"file.py:name"`, a list of layers, or a spec's `model` section; without one, cnntune
    chooses. `arguments` and `parameters` are those of that section, and `dataset`, `training` and `search` are the
    spec's other sections. `pipeline` is a function from `hp`, a `tf.data.Dataset` of single samples and `training` to
    another, whose parameters are searched too. With a `home`, imported data and the search are kept there for later.

    >>> def build(hp, input_shape, num_classes):
    ...     convolution = keras.layers.Conv2D(hp.Int("filters", 8, 32), 3, activation="relu")
    ...     return keras.Sequential([convolution, keras.layers.Flatten(), keras.layers.Dense(num_classes)])
    >>> model = cnntune.tune((x, y), build, minutes=2, training={"epochs": 5}).model()
    """
    folder = Path(tempfile.mkdtemp(prefix="cnntune-") if out is None else out).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        budget = _given(max_minutes=minutes, max_trials=trials, objective=objective)
        document = {
            "dataset": dict(dataset or {}),
            "model": _model_section(model, folder, _given(arguments=arguments, parameters=parameters)),
            "training": {
                **(training or {}),
                **_given(pipeline=pipeline and _reference(pipeline, "pipeline", "pipeline", folder)),
            },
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


def _source(data: Any, folder: Path) -> str | os.PathLike[str]:
    """Data in memory is saved beside the results, so that `best.yaml` can be run again."""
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
    """Waits for its end. Ctrl-C ends it with the best model so far."""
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


def _reference(code: Any, name: str, argument: str, folder: Path) -> str:
    from cnntune.cli.tuning.live_code import write_code

    return code if isinstance(code, str) else write_code(code, name, argument, folder)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
