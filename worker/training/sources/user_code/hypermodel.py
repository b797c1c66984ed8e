"""`model: {hypermodel: "file.py:name"}`: an unchanged KerasTuner build function or HyperModel."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import keras_tuner
import numpy as np

from cnntune.spec.base import Params
from cnntune.spec.errors import InputError, suggest
from cnntune.spec.footprint import ModelSize
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Arrays, CodeError, FatalSearchError, Workspace
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import size_of
from cnntune.worker.training.sources.user_code import scaling
from cnntune.worker.training.sources.user_code.arguments import Binder
from cnntune.worker.training.sources.user_code.checks import check_against_spec, network_warnings
from cnntune.worker.training.sources.user_code.loader import explain, load_names, registered_file
from cnntune.worker.training.sources.user_code.model import build_for, check_kind, shape_for, wrong_shape
from cnntune.worker.training.sources.user_code.own_fit import OwnFit, has_own_fit
from cnntune.worker.training.sources.user_code.parameters import FIELD, TrialParameters
from cnntune.worker.training.sources.user_code.rehearsal import Rehearsal
from cnntune.worker.training.sources.user_code.space import SpaceExplorer
from cnntune.worker.training.sources.weights import contained, forget_metric_names, seeded
from cnntune.worker.training.tasks import task_for

_MISTAKES = (NameError, ImportError, AttributeError, TypeError)
"""Errors that come from a bug in the user's code. Others mean that one point has no model, as with too much pooling."""
_SCALED = "input_scaled"
"""The key in `Network.decisions` that says whether samples are scaled before the model."""
_ANY_LENGTH = 32
"""Stands in for an axis that the model's input leaves open."""


class HypermodelSource:
    """The source of models that the user's own KerasTuner code builds."""

    def __init__(self, workspace: Workspace, plan: SearchPlan) -> None:
        assert plan.spec.model is not None
        self._workspace = workspace
        self._plan = plan
        self._reference = plan.spec.code_references()[FIELD]
        self._arguments = plan.spec.model.arguments or {}
        self._replaced = plan.spec.model.parameters or {}
        self._task = task_for(plan.info)
        self.example: Network | None = None
        """One of the networks, once the space is known."""

    def space(self, prepared: Callable[[TrialParameters], SearchPlan] | None = None) -> Space:
        """Finds the space by building the model at many points, and checks one model against the spec.

        `prepared` gives the plan for the samples as a point's network gets them. It may declare parameters too.
        """
        failures: list[str] = []
        last_built: tuple[HypermodelSource, Network] | None = None

        def builds(hp: TrialParameters) -> bool:
            nonlocal last_built
            try:
                plan = prepared(hp) if prepared else self._plan
                source = self if plan is self._plan else HypermodelSource(self._workspace, plan)
                network, _ = source._sized(hp)
            except NoModelError as error:
                point = f"With {hp.values}, " if hp.values else ""
                failures.append(f"{point}{error}")
                return False
            last_built = source, network
            return True

        space = SpaceExplorer(builds, self._replaced).explore()
        if space is None:
            raise InputError(
                f"No model could be built for samples of shape {self._plan.info.shape} "
                f"(points tried: {len(failures)}). {failures[0]}",
                FIELD,
            )
        names = [parameter.name for parameter in space.parameters]
        for name in self._replaced.keys() - set(names):
            raise InputError(f"No parameter has this name. {suggest(name, names)}", f"model.parameters.{name}")
        assert last_built is not None
        source, network = last_built
        with _quietly():
            self.example = source.build(network.hp.values, seed=0)
        check_against_spec(self.example, self._plan)
        return space

    def size(self, params: Params) -> ModelSize | None:
        try:
            return self._sized(self._hp(params), params)[1]
        except NoModelError:
            return None

    def build(self, params: Params, seed: int, stored: Arrays | None = None) -> Network:
        with self._faults_of_the_code(), seeded(seed):
            network = self._network(self._hp(params))
        with self._faults_of_the_code(), contained(), _quietly():
            return self._with_scaling(network, params, stored)

    @cached_property
    def _hypermodel(self) -> keras_tuner.HyperModel:
        name, _, method = self._reference.rpartition(":")[2].partition(".")
        forget_metric_names()
        names = load_names(self._workspace, self._reference, FIELD, self._arguments)
        binder = Binder(self._reference, self._arguments, self._plan.info)
        return binder.hypermodel(names[name], method or None, names.keys())

    def _hp(self, params: Params) -> TrialParameters:
        return TrialParameters.at(self._plan, params)

    def _network(self, hp: TrialParameters) -> Network:
        """The model at one point, built for the data set's shape and compiled as the user compiled it."""
        self._workspace.show_life()
        info = self._plan.info
        self._hypermodel.declare_hyperparameters(hp)
        forget_metric_names()
        model = self._hypermodel.build(hp)
        check_kind(model, self._reference)
        shape = shape_for(model, info.shape)
        front: tuple[keras.Layer, ...] = ()
        if shape not in (None, info.shape):
            front = (keras.layers.Reshape(shape, name="channel_axis"),)
        own_fit = None
        if has_own_fit(self._hypermodel):
            own_fit = OwnFit(self._hypermodel, self._arguments, front=front)
            if shape is None:
                # The samples do not fit the model, but `fit` may reshape them so that they do.
                shape = tuple(size or _ANY_LENGTH for size in model.inputs[0].shape[1:])
                own_fit.prepared_shape = shape
        if shape is None:
            raise wrong_shape(model, info.shape, self._reference)
        build_for(model, shape, info, self._reference)
        return Network(model, self._task, front, hp, own_fit)

    def _sized(self, hp: TrialParameters, params: Params | None = None) -> tuple[Network, ModelSize]:
        """Builds the network and measures it. Raises NoModelError if the user's code fails at this point."""
        hypermodel = self._hypermodel
        try:
            with self._faults_of_the_code(), contained(), _quietly():
                network = self._network(hp)
                size = size_of(network.model)
                if has_own_fit(hypermodel):
                    epochs = 1 if params is None else self._plan.recipe(params).epochs
                    observed = Rehearsal(network, epochs).run(self._sample(network))
                    size = size._replace(resumable=False, epochs=max(observed.epochs, 1))
        except (InputError, FatalSearchError):
            raise
        except (Exception, SystemExit) as error:
            raise NoModelError(self._explain(error)) from error
        return network, size

    def _sample(self, network: Network) -> Any:
        """One made-up sample, as the user's `fit` would get it."""
        return np.asarray(network.prepare(scaling.probe_samples(self._plan.info, 1)))[0]

    def _with_scaling(self, network: Network, params: Params, stored: Arrays | None) -> Network:
        """Adds to the network's front what the user's `fit` does to samples, and any scaling that the model needs."""
        scaled_before = self._was_scaled(network, stored)
        prepare: Callable[[Any], Any] = network.prepare
        if network.own_fit is not None:
            network, prepare = self._with_steps_of_fit(network, params)
        decision = scaling.decide_scaling(self._plan, network.model, prepare, scaled_before)
        network = replace(
            network, input_scaling=decision.words, decisions={_SCALED: np.array(decision.scaling is not None)}
        )
        if decision.scaling is not None:
            layer = keras.layers.Rescaling(**decision.scaling.model_dump(), name="input_scaling")
            network.front = (layer, *network.front)
            if network.own_fit is not None:
                network.own_fit = replace(network.own_fit, front=(layer, *network.own_fit.front))
        return replace(network, warnings=(*decision.warnings, *network_warnings(network, self._plan)))

    def _was_scaled(self, network: Network, stored: Arrays | None) -> bool | None:
        """Whether the stored weights were trained on scaled samples. None if nothing is stored."""
        if stored is None:
            return None
        if _SCALED in stored:
            return bool(stored[_SCALED])
        return scaling.scaled_in_format_1(self._plan, network.model)

    def _with_steps_of_fit(self, network: Network, params: Params) -> tuple[Network, Callable[[Any], Any]]:
        """Finds what the user's `fit` does to samples, and adds it to the network's front where layers can do the same.

        Also returns a function from samples to the model's input, by way of `fit`.
        """
        # A rehearsal may train its network, so it gets a spare one.
        spare = self._network(self._hp(params))
        rehearsal = Rehearsal(spare, epochs=1)
        own_fit = spare.own_fit
        assert own_fit is not None

        def prepare(samples: Any) -> Any:
            given = np.asarray(network.prepare(samples))
            model_input = rehearsal.run(given[0]).model_input
            return given if model_input is None else model_input

        layers = rehearsal.front(self._sample(network))
        if layers is None:
            own_fit.prepared_shape = prepare(scaling.probe_samples(self._plan.info)).shape[1:]
            return replace(network, own_fit=own_fit), prepare
        if own_fit.prepared_shape and not layers:
            raise wrong_shape(network.model, self._plan.info.shape, self._reference)
        own_fit.prepared_shape = None
        return replace(network, own_fit=own_fit, front=(*network.front, *layers)), prepare

    @contextmanager
    def _faults_of_the_code(self) -> Iterator[None]:
        """Turns the errors that are the fault of the code, and not of one point, into CodeError or FatalSearchError."""
        try:
            yield
        except keras_tuner.errors.FatalError as error:
            raise FatalSearchError(self._explain(error)) from error
        except _MISTAKES as error:
            raise CodeError(f"The model cannot be built. {self._explain(error)}", FIELD) from error
        except InputError as error:
            raise CodeError(faults=error.faults) from error

    def _explain(self, error: BaseException) -> str:
        return explain(error, registered_file(self._workspace, self._reference, FIELD))


class NoModelError(Exception):
    """No model can be built at this point, though other points may have one."""


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides printed text and warnings, since many build functions print a summary."""
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
