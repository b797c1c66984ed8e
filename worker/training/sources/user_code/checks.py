"""Holds a user's model against the rest of the spec: what cannot be honoured is refused or said, never dropped."""

from collections.abc import Iterator

from cnntune.spec.errors import InputError, suggest
from cnntune.spec.plan import SearchPlan
from cnntune.worker.training.sources.compilation import has_schedule
from cnntune.worker.training.sources.network import Network


def check_against_spec(network: Network, plan: SearchPlan) -> None:
    training, compilation = plan.spec.training, network.compilation
    augmentation = training.get("augmentation")
    asked = {key for key in ("augmentation", "label_smoothing", "schedule") if training.get(key)}
    asked -= {"schedule"} if training.get("schedule") == "constant" else set()
    if network.own_fit is not None:
        asked |= {"pipeline"} if plan.spec.has_pipeline else set()
        for key in sorted(asked | ({"method"} if training.get("method", "gradient") != "gradient" else set())):
            raise InputError(
                "The hypermodel's own `fit` decides this. Do it there, or remove `fit`.", f"training.{key}"
            )
        return
    softens = "label_smoothing" in asked or (isinstance(augmentation, dict) and augmentation.get("mixup"))
    if softens and (own := [name for name in compilation.overridden if name in ("train_step", "compute_loss")]):
        key = "label_smoothing" if "label_smoothing" in asked else "augmentation.mixup"
        raise InputError(
            f"This replaces the loss, but the model has its own `{own[0]}`. Do it there.", f"training.{key}"
        )
    logged = [*network.task.rules.metrics, *(side + name for name in compilation.metric_names for side in ("val_", ""))]
    # A step of the user's own may log anything.
    if plan.objective not in logged and not compilation.overridden and "genetic" not in training:
        raise InputError(f"The model logs no {plan.objective}. {suggest(plan.objective, logged)}", "search.objective")


def network_warnings(network: Network, plan: SearchPlan) -> Iterator[str]:
    if not network.takes_samples:
        yield (
            "The hypermodel's `fit` changes the samples in a way that cannot be put into the model. So there is no "
            "test score, and best.keras takes samples as `fit` prepares them. Move that step into the model."
        )
    optimizer = getattr(network.model, "optimizer", None)
    if (
        optimizer is not None
        and plan.spec.training.get("schedule", "constant") != "constant"
        and has_schedule(optimizer)
    ):
        yield "The model's optimizer has a schedule of its own, so `training.schedule` is not used."
