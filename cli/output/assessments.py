"""Prints what `cnntune evaluate` has found."""

from cnntune.cli.output.printing import show, table
from cnntune.client.leaderboard import format_score
from cnntune.spec.text.counting import counted
from cnntune.spec.wire.reports import Assessment, Comparison
from cnntune.spec.wire.wording import describe_comparison, spoken

_LISTED = 10


def show_assessment(assessment: Assessment, other_model: str) -> None:
    """Prints the score, and the start of each long list. `--json` has the lists whole."""
    low, high = map(format_score, assessment.interval)
    metric = spoken(assessment.metric or "score")
    certainty = f"95% interval {low} to {high}, {counted(assessment.samples, 'sample')}"
    show(f"{metric[0].upper()}{metric[1:]}: {format_score(assessment.score)} ({certainty})")
    _show_seen(assessment)
    _show_outputs(assessment)
    if mistakes := assessment.mistakes[:_LISTED]:
        rows = [[each.source or str(each.sample), each.label, each.predicted] for each in mistakes]
        show("The worst mistakes:", table(["sample", "label", "answer"], rows))
    if assessment.comparison:
        _show_comparison(assessment.comparison, other_model)
    show(*(f"warning: {warning}" for warning in assessment.warnings))


def _show_seen(assessment: Assessment) -> None:
    trained_on = assessment.trained_on
    if trained_on is None:
        return
    show(f"It was trained on {trained_on.samples:,} of them, which score {format_score(trained_on.score)}.")
    if unseen := assessment.unseen:
        show(f"The {unseen.samples:,} that it has never seen score {format_score(unseen.score)}. Go by those.")
    else:
        show("warning: It has seen all of these samples, so the score says nothing about new ones.")


def _show_outputs(assessment: Assessment) -> None:
    if assessment.targets:
        rows = [[each.name, f"{each.r2:.3f}", f"{each.mae:.4g}"] for each in assessment.targets[:_LISTED]]
        show(table(["target", "R²", "mean error"], rows))
        return
    weakest = sorted((each for each in assessment.classes if each.samples), key=lambda each: each.f1)[:_LISTED]
    rows = [[each.name, f"{each.precision:.3f}", f"{each.recall:.3f}", f"{each.samples:,}"] for each in weakest]
    show(table(["weakest first", "precision", "recall", "samples"], rows))


def _show_comparison(comparison: Comparison, other_model: str) -> None:
    show(describe_comparison(comparison, other_model))
    if differences := comparison.differences[:_LISTED]:
        rows = [[each.source or "", each.label, each.answer, each.other_answer] for each in differences]
        show(f"They differ on {comparison.differing:,}:", table(["sample", "label", "this model", "the other"], rows))
