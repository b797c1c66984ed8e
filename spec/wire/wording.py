"""Scores in words, for the verdict on a search and for `evaluate`."""

from cnntune.spec.text.counting import counted
from cnntune.spec.wire.reports import Comparison, LearningCurve


def spoken(metric: str) -> str:
    """A metric's name as it is written in a sentence."""
    return {"auc": "AUC", "macro_f1": "macro F1", "micro_f1": "micro F1"}.get(metric, metric.replace("_", " "))


def describe_comparison(comparison: Comparison, other: str) -> str:
    """A comparison in sentences. `other` names the other model, such as "the earlier model"."""
    low, high = comparison.interval
    outcome = {True: "It is better", False: "It is worse", None: "That is within chance"}[comparison.is_better]
    return (
        f"On the same {counted(comparison.samples, 'sample')}, its {spoken(comparison.metric)} is "
        f"{comparison.score:.3g}, against {comparison.other_score:.3g} for {other}. {outcome}: the difference lies "
        f"between {low:+.2g} and {high:+.2g}."
    )


def describe_learning_curve(curve: LearningCurve) -> str:
    """Says whether more labels would help, from the scores with a quarter of the samples and with all."""
    answer = "would probably help" if curve.is_rising else "may help little"
    return (
        f"More labels {answer}: a linear head's validation {spoken(curve.metric)} is {curve.scores[-3]:.3g} with "
        f"{curve.samples[-3]:,} training samples, and {curve.scores[-1]:.3g} with {curve.samples[-1]:,}."
    )
