"""The class that scripts use."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np
import tensorflow as tf

from cnntune.cli.output.printing import say
from cnntune.cli.running import find_or_start
from cnntune.cli.tuning.live_code import write_code
from cnntune.cli.tuning.stand_in import draws, sections
from cnntune.cli.tuning.stand_in.call import SearchCall
from cnntune.cli.tuning.stand_in.data import SavedData
from cnntune.cli.tuning.stand_in.hypermodels import SentModel, SentModelWithFit
from cnntune.cli.tuning.stand_in.results import WEIGHTS, RankingOracle, take_over
from cnntune.cli.tuning.tune import finished
from cnntune.client.client import Client
from cnntune.client.specs import load_spec
from cnntune.spec.errors import ConflictError, InputError, SearchFailedError
from cnntune.worker.training.sources.user_code.own_fit import has_own_fit
from cnntune.worker.training.sources.weights import load_weights

_USUAL_TRIALS, _KEPT_MODELS = 10, 10
_OF_THEIR_POLICIES = {"num_initial_points", "alpha", "beta", "max_retries_per_trial", "max_consecutive_failed_trials"}
"""They steer how KerasTuner picks and retries points, which is the very thing that is replaced."""
_HOOKS = (
    "pre_create_trial", "on_trial_begin", "on_trial_end", "on_epoch_begin", "on_epoch_end", "on_batch_begin",
    "on_batch_end", "save_model", "_build_and_fit_model",
)  # fmt: skip


class Tuner(keras_tuner.Tuner):
    """Stands in for `keras_tuner.RandomSearch`, `Hyperband` and `BayesianOptimization`, and takes their arguments.

    Trials run on this machine's cores or GPUs under cnntune's own policy, and can be watched in the dashboard. Beyond
    KerasTuner's arguments it takes `minutes`, a time budget; `workers`; and `algorithm`, as in a spec.

    >>> tuner = cnntune.Tuner(build_model, objective="val_accuracy", max_trials=20)
    >>> tuner.search(x, y, epochs=10, validation_split=0.2)
    >>> model = tuner.get_best_models()[0]
    """

    def __init__(
        self,
        hypermodel: Any = None,
        objective: Any = None,
        max_trials: int | None = None,
        *,
        seed: int | None = None,
        hyperparameters: keras_tuner.HyperParameters | None = None,
        tune_new_entries: bool = True,
        allow_new_entries: bool = True,
        max_epochs: int | None = None,
        factor: float = 3,
        hyperband_iterations: int = 1,
        executions_per_trial: int = 1,
        max_model_size: int | None = None,
        optimizer: Any = None,
        loss: Any = None,
        metrics: Any = None,
        directory: Any = None,
        project_name: str | None = None,
        overwrite: bool = False,
        minutes: float | None = None,
        workers: int | None = None,
        algorithm: str = "auto",
        **others: Any,
    ) -> None:
        self._refuse_what_cannot_be_honoured(hypermodel, objective, others)
        _leave_gpu_memory_to_workers()
        if max_trials is None and minutes is None:
            points = sections.hyperband_points(max_epochs, factor) * hyperband_iterations if max_epochs else None
            max_trials = points or _USUAL_TRIALS
        self._parameters = sections.parameters_section(hyperparameters) if hyperparameters else {}
        self._max_epochs, self._workers, self._input_shape = max_epochs, workers, list[int]()
        self._options = {"algorithm": algorithm, "max_minutes": minutes, "seed": seed, "max_parameters": max_model_size}
        oracle = RankingOracle(objective, max_trials, hyperparameters, allow_new_entries, tune_new_entries)
        # In a folder of its own, so that `overwrite` leaves alone what KerasTuner itself found in this project.
        project = f"{project_name or 'untitled_project'}/cnntune"
        place = {"directory": directory, "project_name": project, "overwrite": overwrite}
        super().__init__(oracle, hypermodel, executions_per_trial=executions_per_trial, **place)
        given = {"optimizer": optimizer, "loss": loss, "metrics": metrics}
        compiled_with = {name: value for name, value in given.items() if value is not None}
        self._sent = SentModel(self.hypermodel, compiled_with, tunes_new_entries=tune_new_entries)

    def search(self, *args: Any, **kwargs: Any) -> None:
        """Takes the arguments of `model.fit`, or of the hypermodel's own `fit`. Ctrl-C ends it with the best so far.

        Called again with the same model, data and arguments, it goes on where it was interrupted.
        """
        own_fit = self.hypermodel.fit if has_own_fit(self.hypermodel) or self._has_own_run_trial else None
        call = SearchCall.of(args, kwargs | ({"epochs": self._max_epochs} if self._max_epochs else {}), own_fit)
        folder, is_shown = Path(self.project_dir).absolute(), call.arguments.get("verbose", 1) != 0
        with ExitStack() as stack:
            # First, so that the workers load TensorFlow while the data is saved.
            client = stack.enter_context(Client.local(folder / "home", self._workers, progress=is_shown))
            data = SavedData.of(call, Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder))))
            spec = load_spec(self._document(call, data, folder, has_own_fit=own_fit is not None))
            if data.changing:
                stack.enter_context(draws.drawing(data.changing, folder / "draws"))
            search = find_or_start(client, spec, folder / "home", fresh=False, anew="Give overwrite=True")
            self._check_split(client.dataset(search.status(brief=True).dataset_id).origin, data)
            if is_shown:
                say(f"Dashboard: {client.dashboard}")
            if (status := finished(search).status(brief=True)).best is None:
                raise SearchFailedError(f"The search was {status.state} before any trial had a score.")
            hyperbands = {"tuner/epochs": self._max_epochs, "tuner/initial_epoch": 0} if self._max_epochs else {}
            take_over(self, search, folder / "home", hyperbands)

    def run_trial(self, trial: Any, *args: Any, **kwargs: Any) -> Any:
        """Only a subclass's own `run_trial` calls this, in a worker."""
        hp = trial.hyperparameters
        return self.hypermodel.fit(hp, self.hypermodel.build(hp), *args, **kwargs)

    def load_model(self, trial: Any) -> keras.Model:
        """As the hypermodel builds and compiles it, with the weights of the trial's best epoch."""
        file = Path(self.get_trial_dir(trial.trial_id), WEIGHTS)
        if not file.exists():
            raise ConflictError(f"Trial {trial.trial_id} has no model. Those of the best {_KEPT_MODELS} are kept.")
        model = self._sent.build(trial.hyperparameters.copy())
        if not model.built:
            model(np.zeros((2, *self._input_shape), np.float32))
        with np.load(file) as weights:
            load_weights(model, dict(weights))
        return model

    def get_state(self) -> dict[str, Any]:
        return {"format": 1, "input_shape": self._input_shape}

    def set_state(self, state: dict[str, Any]) -> None:
        self._input_shape = state["input_shape"]

    @property
    def _has_own_run_trial(self) -> bool:
        return type(self).run_trial is not Tuner.run_trial

    def _refuse_what_cannot_be_honoured(self, hypermodel: Any, objective: Any, others: dict[str, Any]) -> None:
        for name in others.keys() - _OF_THEIR_POLICIES:
            if others[name] is not None:
                raise InputError("cnntune.Tuner cannot honour this argument. Remove it.", name)
        for name in _HOOKS:
            if getattr(type(self), name) is not getattr(Tuner, name):
                raise InputError("Trials run in other processes, which do not call this. Use a Keras callback.", name)
        if hypermodel is None:
            raise InputError("Give a function that takes `hp` and builds the model, or a HyperModel.", "hypermodel")
        if isinstance(objective, list):
            raise InputError("Give one objective, such as a metric that adds the others.", "objective")

    def _document(self, call: SearchCall, data: SavedData, folder: Path, *, has_own_fit: bool) -> dict[str, Any]:
        def write(code: Any, name: str) -> str:
            return write_code(code, name, name, folder)

        x, objective = data.training("x"), self.oracle.objective
        self._input_shape = list(x.shape[1:])
        dataset = data.section(self._sent.build(self.oracle.get_space()))
        hypermodel: keras_tuner.HyperModel = self._sent
        if has_own_fit and data.changing:
            raise InputError("An own `fit` or `run_trial` gets the same samples in each epoch. Augment in there.", "x")
        if has_own_fit:
            hypermodel = SentModelWithFit(self._sent, call, data, type(self) if self._has_own_run_trial else None)
            training = {}
        else:
            training = sections.training_section(call, dataset, write, has_repeats=self.executions_per_trial > 1)
        if data.changing:
            training["pipeline"] = write(draws.pipeline_of(folder / "draws", x, data.training("y")), "pipeline")
        search = self._options | {"objective": objective.name, "direction": objective.direction, "keep": _KEPT_MODELS}
        search |= {"max_trials": self.oracle.max_trials, "repeats": self.executions_per_trial}
        return {
            "name": Path(self.project_name).parent.name,
            "dataset": dataset,
            "model": {"hypermodel": write(hypermodel, "hypermodel"), "parameters": self._parameters},
            "training": training | {"batch_size": data.batch_size},
            "search": {key: value for key, value in search.items() if value is not None},
        }

    def _check_split(self, origin: str, data: SavedData) -> None:
        if not data.has_validation:
            say("No validation data was given, so a fifth of the samples is held out to compare the trials on.")
        elif "drawn" in origin:
            if data.changing:
                raise InputError("Most of these samples are training samples too. Give others.", "validation_data")
            say("Most validation samples are training samples too, so a fifth of all is held out in their place.")


def _leave_gpu_memory_to_workers() -> None:
    """The first model that is built here would otherwise take all of it. Once one has been, it is too late."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with suppress(RuntimeError):
            tf.config.experimental.set_memory_growth(gpu, True)
