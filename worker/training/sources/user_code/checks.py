"""Checks a user's model against the rest of the spec. A setting that cannot apply gets an error or a warning."""

from collections.abc import Iterator

from cnntune.spec.errors import InputError, suggest
from cnntune.spec.plan import SearchPlan
from cnntune.worker.training.sources.compilation import has_schedule
from cnntune.worker.training.sources.network import Network


def check_against_spec(network: Network, plan: SearchPlan) -> None:
    """Raises InputError for a setting that this network cannot honour."""
    if network.own_fit is not None:
        _check_beside_own_fit(plan)
    else:
        _check_soft_targets(network, plan)
        _check_objective(network, plan)


def _check_beside_own_fit(plan: SearchPlan) -> None:
    training = plan.spec.training
    is_set = {
        "augmentation": training.get("augmentation"),
        "label_smoothing": training.get("label_smoothing"),
        "method": training.get("method", "gradient") != "gradient",
        "pipeline": plan.spec.has_pipeline,
        "schedule": training.get("schedule") and training["schedule"] != "constant",
    }
    for key in is_set:
        if is_set[key]:
            raise InputError(
                "The hypermodel's own `fit` decides this. Do it there, or remove `fit`.", f"training.{key}"
            )


def _check_soft_targets(network: Network, plan: SearchPlan) -> None:
    """Label smoothing and mixup need cnntune's loss, which a step of the user's own would not use."""
    augmentation = plan.spec.training.get("augmentation")
    if plan.spec.training.get("label_smoothing"):
        key = "label_smoothing"
    elif isinstance(augmentation, dict) and augmentation.get("mixup"):
        key = "augmentation.mixup"
    else:
        return
    for method in network.compilation.overridden:
        if method in ("train_step", "compute_loss"):
            raise InputError(
                f"This replaces the loss, but the model has its own `{method}`. Do it there.", f"training.{key}"
            )


def _check_objective(network: Network, plan: SearchPlan) -> None:
    compilation = network.compilation
    logged = list(network.task.rules.metrics)
    for name in compilation.metric_names:
        logged += [f"val_{name}", name]
    # A step of the user's own may log anything.
    if plan.objective not in logged and not compilation.overridden and "genetic" not in plan.spec.training:
        raise InputError(f"The model logs no {plan.objective}. {suggest(plan.objective, logged)}", "search.objective")


def network_warnings(network: Network, plan: SearchPlan) -> Iterator[str]:
    if not network.takes_samples:
        yield (
            "The hypermodel's `fit` changes the samples in a way that cannot be put into the model. So there is no "
            "test score, and best.keras takes samples as `fit` prepares them. Move that step into the model."
        )
    optimizer = getattr(network.model, "optimizer", None)
    asks_for_schedule = plan.spec.training.get("schedule", "constant") != "constant"
    if optimizer is not None and asks_for_schedule and has_schedule(optimizer):
        yield "The model's optimizer has a schedule of its own, so `training.schedule` is not used."
