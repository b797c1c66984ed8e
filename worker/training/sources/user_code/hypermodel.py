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
"""These come from a slip in the code. Other errors mean that one point has no model, as when the image runs out."""
_SCALED = "input_scaled"


class HypermodelSource:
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
        """`prepared` gives the plan for the samples that a point's network gets. It may ask for parameters too."""
        failures: list[str] = []
        built: list[tuple[HypermodelSource, Network]] = []

        def builds(hp: TrialParameters) -> bool:
            try:
                plan = prepared(hp) if prepared else self._plan
                source = self if plan is self._plan else HypermodelSource(self._workspace, plan)
                built[:] = [(source, source._sized(hp)[0])]
            except NoModelError as error:
                failures.append(f"With {hp.values}, {error}" if hp.values else str(error))
                return False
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
        source, network = built[0]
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
        return TrialParameters(params, replaced=self._replaced)

    def _network(self, hp: TrialParameters) -> Network:
        """The model at one point, built for the data set's shape and compiled as the user compiled it."""
        self._workspace.show_life()
        info, own_fit = self._plan.info, None
        self._hypermodel.declare_hyperparameters(hp)
        forget_metric_names()
        model = self._hypermodel.build(hp)
        check_kind(model, self._reference)
        shape = shape_for(model, info.shape)
        front = () if shape in (None, info.shape) else (keras.layers.Reshape(shape, name="channel_axis"),)
        if has_own_fit(self._hypermodel):
            declared = None if shape else tuple(size or 32 for size in model.inputs[0].shape[1:])
            own_fit = OwnFit(self._hypermodel, self._arguments, front=front, prepared_shape=declared)
            shape = shape or declared
        if shape is None:
            raise wrong_shape(model, info.shape, self._reference)
        build_for(model, shape, info, self._reference)
        return Network(model, self._task, front, hp, own_fit)

    def _sized(self, hp: TrialParameters, params: Params | None = None) -> tuple[Network, ModelSize]:
        hypermodel = self._hypermodel
        try:
            with self._faults_of_the_code(), contained(), _quietly():
                network = self._network(hp)
                size = size_of(network.model)
                if has_own_fit(hypermodel):
                    observed = self._rehearsal(network, params)(self._sample(network))
                    size = size._replace(resumable=False, epochs=max(observed.epochs, 1))
        except (InputError, FatalSearchError):
            raise
        except (Exception, SystemExit) as error:
            raise NoModelError(self._explain(error)) from error
        return network, size

    def _rehearsal(self, network: Network, params: Params | None) -> Rehearsal:
        assert network.own_fit is not None
        epochs = 1 if params is None else self._plan.recipe(params).epochs
        return Rehearsal(network.own_fit, network, epochs)

    def _sample(self, network: Network) -> Any:
        return np.asarray(network.prepare(scaling.probe_samples(self._plan.info, 1)))[0]

    def _with_scaling(self, network: Network, params: Params, stored: Arrays | None) -> Network:
        before = None
        if stored is not None:
            before = (
                bool(stored[_SCALED]) if _SCALED in stored else scaling.scaled_in_format_1(self._plan, network.model)
            )
        own_fit, front, prepare = None, network.front, network.prepare
        if network.own_fit is not None:
            spare = self._network(self._hp(params))
            own_fit, rehearsal = spare.own_fit, self._rehearsal(spare, None)
            assert own_fit is not None

            def prepare(x: Any) -> Any:
                x = np.asarray(network.prepare(x))
                made = rehearsal(x[0]).model_input
                return x if made is None else made

            if (layers := rehearsal.front(self._sample(network))) is None:
                own_fit.prepared_shape = prepare(scaling.probe_samples(self._plan.info)).shape[1:]
            elif own_fit.prepared_shape and not layers:
                raise wrong_shape(network.model, self._plan.info.shape, self._reference)
            else:
                own_fit.prepared_shape, front = None, (*front, *layers)
        verdict = scaling.judge_scaling(self._plan, network.model, prepare, before)
        first = (
            (keras.layers.Rescaling(**verdict.scaling.model_dump(), name="input_scaling"),) if verdict.scaling else ()
        )
        network = replace(
            network,
            front=(*first, *front),
            own_fit=own_fit and replace(own_fit, front=(*first, *own_fit.front)),
            input_scaling=verdict.words,
            decisions={_SCALED: np.array(bool(first))},
        )
        return replace(network, warnings=(*verdict.warnings, *network_warnings(network, self._plan)))

    @contextmanager
    def _faults_of_the_code(self) -> Iterator[None]:
        """They say nothing about the point."""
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
    """This point has none, though others may."""


@contextmanager
def _quietly() -> Iterator[None]:
    """Many build functions print a summary."""
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
