"""`cnntune.Tuner`, the class that KerasTuner scripts use."""

import os
import tempfile
from contextlib import ExitStack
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

_DEFAULT_TRIALS = 10
"""KerasTuner's own default for `max_trials`."""
_KEPT_MODELS = 10
"""More would let `get_best_models` return more, and take more disk."""
_IGNORED_ARGUMENTS = {"num_initial_points", "alpha", "beta", "max_retries_per_trial", "max_consecutive_failed_trials"}
"""These steer how KerasTuner picks and retries points, which cnntune's own policy does in its place."""
_HOOKS = (
    "pre_create_trial", "on_trial_begin", "on_trial_end", "on_epoch_begin", "on_epoch_end", "on_batch_begin",
    "on_batch_end", "save_model", "_build_and_fit_model",
)  # fmt: skip
"""Methods that a subclass may not override, since trials run in other processes, which never call them."""


class Tuner(keras_tuner.Tuner):
    """Stands in for `keras_tuner.RandomSearch`, `Hyperband` and `BayesianOptimization`, and takes their arguments.
    Trials run on this machine under cnntune's own policy, and can be watched in the dashboard.

    Args:
        hypermodel: A function that takes `hp` and builds the model, or a `HyperModel`.
        objective: The name of the metric that ranks the trials, or one `keras_tuner.Objective`.
        max_trials: The most trials. Without it or `minutes`, there are as many as Hyperband would start if `max_epochs`
            is given, and otherwise 10.
        seed: Seeds the search.
        hyperparameters: Fixed values or other ranges for parameters that the hypermodel declares.
        tune_new_entries: Whether to search the parameters that `hyperparameters` leaves out.
        allow_new_entries: Whether the hypermodel may declare parameters that `hyperparameters` leaves out.
        max_epochs: The most epochs of a trial, in place of the `epochs` given to `search`.
        factor: Hyperband's reduction factor. It sets only the default number of trials.
        hyperband_iterations: Multiplies the default number of trials that `max_epochs` gives.
        executions_per_trial: How many models each trial trains. Its score is their mean.
        max_model_size: The most weights that a model may have.
        optimizer: Replaces the optimizer that the hypermodel compiles with.
        loss: Replaces the loss that the hypermodel compiles with.
        metrics: Replaces the metrics that the hypermodel compiles with.
        directory: The folder that holds the project's folder.
        project_name: The project's folder. Results lie in its subfolder `cnntune`.
        overwrite: Whether to delete that subfolder, and so start anew.
        minutes: A time budget. KerasTuner has no such argument.
        workers: How many workers to start. The default is one for each GPU or core.
        algorithm: As `search.algorithm` in a spec.
        **others: `num_initial_points`, `alpha`, `beta`, `max_retries_per_trial` and `max_consecutive_failed_trials` are
            accepted, and have no effect. Any other must be None.

    Raises:
        InputError: cnntune cannot honour an argument, or a subclass overrides a hook such as `on_epoch_end`.

    Example:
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
            max_trials = _default_trials(max_epochs, factor, hyperband_iterations)
        self._parameters = {}
        if hyperparameters:
            self._parameters = sections.parameters_section(hyperparameters)
        self._max_epochs = max_epochs
        self._workers = workers
        self._input_shape: list[int] = []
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
        """Runs the search with the arguments of `model.fit`, or of the hypermodel's own `fit`. Ctrl-C ends it with the
        best so far, and the same call goes on with a search that was interrupted.

        Args:
            *args: Usually `x` and `y`, or batches of both.
            **kwargs: Such as `epochs`, `validation_data`, `validation_split`, `batch_size`, `class_weight`, `callbacks`
                and `verbose`.

        Raises:
            InputError: cnntune cannot honour an argument, such as `sample_weight`.
            SearchFailedError: No trial gave a score.

        Example:
            >>> tuner.search(x, y, epochs=10, validation_data=(x_val, y_val))
        """
        own_fit = None
        if has_own_fit(self.hypermodel) or self._has_own_run_trial:
            own_fit = self.hypermodel.fit
        hyperband_values = {}
        if self._max_epochs:
            kwargs["epochs"] = self._max_epochs
            # Scripts that were written for Hyperband read these from a trial's hyperparameters.
            hyperband_values = {"tuner/epochs": self._max_epochs, "tuner/initial_epoch": 0}
        call = SearchCall.of(args, kwargs, own_fit)
        folder = Path(self.project_dir).absolute()
        is_shown = call.arguments.get("verbose", 1) != 0
        with ExitStack() as stack:
            # First, so that the workers load TensorFlow while the data is saved.
            client = stack.enter_context(Client.local(folder / "home", self._workers, progress=is_shown))
            data = SavedData.of(call, Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder))))
            spec = load_spec(self._spec_document(call, data, folder, has_own_fit=own_fit is not None))
            if data.changing:
                stack.enter_context(draws.drawing(data.changing, folder / "draws"))
            search = find_or_start(client, spec, folder / "home", fresh=False, anew="Give overwrite=True")
            self._report_split(client.dataset(search.status(brief=True).dataset_id).origin, data)
            if is_shown:
                say(f"Dashboard: {client.dashboard}")
            status = finished(search).status(brief=True)
            if status.best is None:
                raise SearchFailedError(f"The search was {status.state} before any trial had a score.")
            take_over(self, search, folder / "home", hyperband_values)

    def run_trial(self, trial: Any, *args: Any, **kwargs: Any) -> Any:
        """Builds and fits one trial's model. Only a subclass's own `run_trial` calls this, in a worker.

        Args:
            trial: The KerasTuner trial, with its `hyperparameters`.
            *args: Passed on to the hypermodel's `fit`.
            **kwargs: Passed on to the hypermodel's `fit`.

        Returns:
            What that `fit` returns, which is usually a Keras `History`.

        Example:
            >>> class BatchTuner(cnntune.Tuner):
            ...     def run_trial(self, trial, *args, **kwargs):
            ...         kwargs["batch_size"] = trial.hyperparameters.Choice("batch_size", [32, 64])
            ...         return super().run_trial(trial, *args, **kwargs)
        """
        hp = trial.hyperparameters
        return self.hypermodel.fit(hp, self.hypermodel.build(hp), *args, **kwargs)

    def load_model(self, trial: Any) -> keras.Model:
        """Loads a trial's model as the hypermodel builds and compiles it, with the weights of its best epoch.

        Args:
            trial: One of the best ten trials, from `tuner.oracle`.

        Returns:
            The `keras.Model`.

        Raises:
            ConflictError: The trial's weights were not kept.

        Example:
            >>> model = tuner.load_model(tuner.oracle.get_best_trials(1)[0])
        """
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
        """Gets what the tuner saves in its project beside the trials. KerasTuner's `save` calls this.

        Returns:
            A dict of plain JSON values.

        Example:
            >>> tuner.get_state()
            {'format': 1, 'input_shape': [28, 28, 1]}
        """
        return {"format": 1, "input_shape": self._input_shape}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restores what `get_state` gave. KerasTuner's `reload` calls this.

        Args:
            state: The dict from `get_state`.

        Example:
            >>> tuner.set_state(tuner.get_state())
        """
        self._input_shape = state["input_shape"]

    @property
    def _has_own_run_trial(self) -> bool:
        return type(self).run_trial is not Tuner.run_trial

    def _refuse_what_cannot_be_honoured(self, hypermodel: Any, objective: Any, others: dict[str, Any]) -> None:
        for name in others.keys() - _IGNORED_ARGUMENTS:
            if others[name] is not None:
                raise InputError("cnntune.Tuner cannot honour this argument. Remove it.", name)
        for name in _HOOKS:
            if getattr(type(self), name) is not getattr(Tuner, name):
                raise InputError("Trials run in other processes, which do not call this. Use a Keras callback.", name)
        if hypermodel is None:
            raise InputError("Give a function that takes `hp` and builds the model, or a HyperModel.", "hypermodel")
        if isinstance(objective, list):
            raise InputError("Give one objective, such as a metric that adds the others.", "objective")

    def _spec_document(self, call: SearchCall, data: SavedData, folder: Path, *, has_own_fit: bool) -> dict[str, Any]:
        def write(code: Any, name: str) -> str:
            return write_code(code, name, name, folder)

        x = data.training("x")
        objective = self.oracle.objective
        self._input_shape = list(x.shape[1:])
        dataset = data.section(self._sent.build(self.oracle.get_space()))
        hypermodel: keras_tuner.HyperModel = self._sent
        if has_own_fit and data.changing:
            raise InputError("An own `fit` or `run_trial` gets the same samples in each epoch. Augment in there.", "x")
        if has_own_fit:
            own_tuner = type(self) if self._has_own_run_trial else None
            hypermodel = SentModelWithFit(self._sent, call, data, own_tuner)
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

    def _report_split(self, origin: str, data: SavedData) -> None:
        """Tells the user when the trials are not compared on validation data of their own."""
        if not data.has_validation:
            say("No validation data was given, so a fifth of the samples is held out to compare the trials on.")
        elif "drawn" in origin:
            if data.changing:
                raise InputError("Most of these samples are training samples too. Give others.", "validation_data")
            say("Most validation samples are training samples too, so a fifth of all is held out in their place.")


def _default_trials(max_epochs: int | None, factor: float, hyperband_iterations: int) -> int:
    if not max_epochs:
        return _DEFAULT_TRIALS
    return sections.hyperband_points(max_epochs, factor) * hyperband_iterations or _DEFAULT_TRIALS


def _leave_gpu_memory_to_workers() -> None:
    """Stops this process's first model from taking all of a GPU's memory, or warns that it is too late for that."""
    if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true":
        return
    for gpu in tf.config.get_visible_devices("GPU"):
        # The script may have given the GPU a memory limit of its own.
        if tf.config.get_logical_device_configuration(gpu):
            continue
        try:
            tf.config.experimental.set_memory_growth(gpu, True)
        except RuntimeError:
            say(
                "This script has used TensorFlow already, and may hold the GPU memory that the workers need. "
                "Make the tuner first, or start the script with TF_FORCE_GPU_ALLOW_GROWTH=true."
            )
            return
