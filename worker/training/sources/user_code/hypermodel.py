"""`model: {hypermodel: "file.py:name"}`: an unchanged KerasTuner build function or HyperModel."""

import inspect
import io
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import keras
import keras_tuner

from cnntune.spec.base import Params
from cnntune.spec.errors import InputError
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import ModelSize
from cnntune.worker.contract import Workspace
from cnntune.worker.training.sources.user_code.loader import explain, load, registered_file
from cnntune.worker.training.sources.user_code.model import count_flops, fit_to_data
from cnntune.worker.training.sources.user_code.parameters import FIELD, TrialParameters
from cnntune.worker.training.sources.user_code.space import SpaceExplorer

_MISTAKES = (NameError, ImportError, AttributeError, TypeError)
"""These come from a slip in the code. Other errors mean that one point has no model, as when the image runs out."""


def build_user_model(workspace: Workspace, plan: SearchPlan, params: Params) -> keras.Model:
    """The model at one point, built for the data set's shape and compiled as the user compiled it."""
    return _builder(workspace, plan)(TrialParameters(params))


def discover_space(workspace: Workspace, plan: SearchPlan) -> Space:
    build = _builder(workspace, plan)
    file = registered_file(workspace, _reference(plan), FIELD)
    failures: list[str] = []
    built: list[keras.Model] = []

    def builds(hp: TrialParameters) -> bool:
        try:
            built[:] = [build(hp)]
        except InputError:
            raise
        except _MISTAKES as error:
            raise InputError(f"The model cannot be built. {explain(error, file)}", FIELD) from error
        except (Exception, SystemExit) as error:
            failures.append(f"With {hp.values}, {explain(error, file)}" if hp.values else explain(error, file))
            return False
        return True

    with _quietly():
        space = SpaceExplorer(builds).explore()
    if space is None:
        raise InputError(
            f"No model could be built for samples of shape {plan.info.shape} (points tried: {len(failures)}). "
            f"{failures[0]}",
            FIELD,
        )
    _check_it_can_be_saved(built[0])
    return space


def _check_it_can_be_saved(model: keras.Model) -> None:
    """Now, rather than when the search is over."""
    try:
        with _quietly():
            json.dumps(keras.saving.serialize_keras_object(model))
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"Keras could not save this model. Give your own layers a get_config(). {cause}", FIELD
        ) from None


def measure(workspace: Workspace, plan: SearchPlan, params: Params) -> ModelSize | None:
    """The parameter count and one sample's FLOPs, or None if there is no model at this point."""
    build = _builder(workspace, plan)
    try:
        with _quietly():
            model = build(TrialParameters(params))
    except Exception:
        return None
    return ModelSize(model.count_params(), count_flops(model))


def _builder(workspace: Workspace, plan: SearchPlan) -> Callable[[TrialParameters], keras.Model]:
    reference = _reference(plan)
    hypermodel = _as_hypermodel(load(workspace, reference, FIELD), reference)

    def build(hp: TrialParameters) -> keras.Model:
        hypermodel.declare_hyperparameters(hp)
        return fit_to_data(hypermodel.build(hp), plan.info, reference)

    return build


def _as_hypermodel(target: Any, reference: str) -> Any:
    if inspect.isclass(target) and issubclass(target, keras_tuner.HyperModel):
        _check_call(
            target, (), f"{reference} needs arguments", f"Add `hypermodel = {target.__name__}(...)` to the file"
        )
        try:
            target = target()
        except Exception as error:
            raise InputError(f"{reference} cannot be created: {type(error).__name__}: {error}", FIELD) from error
    if isinstance(target, keras_tuner.HyperModel):
        if type(target).fit is not keras_tuner.HyperModel.fit:
            raise InputError(
                f"{reference} overrides `fit`, which would never run: cnntune has its own training loop. Move what it "
                "sets, such as the batch size, to the spec's `training`. Then remove `fit`, or add "
                f"`def build(hp): return {type(target).__name__}(...).build(hp)` to the file and name that.",
                FIELD,
            )
        return target
    if not callable(target) or inspect.isclass(target) or isinstance(target, keras.Model):
        raise InputError(f"{reference} is neither a function that takes `hp` nor a keras_tuner.HyperModel.", FIELD)
    _check_call(target, (None,), f"{reference} must take just `hp`", "Add a function that calls it with the rest")
    hypermodel = keras_tuner.HyperModel()
    hypermodel.build = target
    return hypermodel


def _check_call(target: Callable[..., Any], arguments: tuple[Any, ...], fault: str, mend: str) -> None:
    try:
        inspect.signature(target).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{fault} ({error}). {mend}, and name that.", FIELD) from None


def _reference(plan: SearchPlan) -> str:
    return plan.spec.code_references()[FIELD]


@contextmanager
def _quietly() -> Iterator[None]:
    """Many build functions print a summary."""
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
