"""The validation that follows each epoch of gradient descent."""

from dataclasses import dataclass

from cnntune.worker.training.engines.base import EpochControl, TrialSetup
from cnntune.worker.training.engines.predictor import Predictor


@dataclass(frozen=True)
class Validation:
    """An epoch's `val_` metrics, and the milliseconds that the model took for a sample."""

    metrics: dict[str, float]
    inference_ms: float


def validate(setup: TrialSetup, predictor: Predictor, loop: EpochControl, batch_size: int) -> Validation:
    """Scores the model on the validation samples, and leaves their scores in `setup.validation_scores`."""
    with setup.watch("tracing"):
        predictor.trace(setup.feed)
    with setup.watch("validation"):
        prediction = predictor(setup.feed, setup.feed.split.validation, batch_size, loop.show_life)
        setup.validation_scores = prediction.scores
        metrics = prediction.metrics(setup.assignment.plan.objective.removeprefix("val_"))
    return Validation({f"val_{name}": value for name, value in metrics.items()}, prediction.seconds_per_sample * 1000)
