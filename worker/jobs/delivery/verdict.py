"""Says what the delivered model is, how good it is, and what is wrong with it, in words that a newcomer can act on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cnntune.models.tables import SearchRow, TrialRow
from cnntune.spec.backbones.wording import FROM_SCRATCH
from cnntune.spec.noise import margin, wilson
from cnntune.spec.objectives import is_better, is_maximized
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import TIME_BLOCKS
from cnntune.spec.sections.search import WantedRecall
from cnntune.spec.states import TrialState
from cnntune.spec.text.amounts import format_amount
from cnntune.spec.text.counting import counted
from cnntune.spec.wire.reports import ClassReport, Evaluation, Finding
from cnntune.spec.wire.wording import describe_comparison, describe_learning_curve, spoken

_LISTED = 5
_LEARNED_R2 = 0.05
_FEWEST_EPOCHS = 3


@dataclass
class Verdict:
    search: SearchRow
    plan: SearchPlan
    winner: TrialRow
    evaluation: Evaluation
    model_bytes: int
    origins: Sequence[str] = ()
    conversion_error: str = ""
    """Why there is no file as `search.deploy` asks."""

    def findings(self) -> tuple[Finding, ...]:
        """The problems come last, where the eye ends up."""
        plain = [*self._guess(), *self._covers(), *self._decisions(), *self._targets(), self._model(), *self.origins]
        plain += self._next_steps()
        return (*(Finding(text=text) for text in plain), *self._problems())

    def _model(self) -> str:
        description = self.plan.source.describe(self.winner.params, self.winner.parameter_count)
        return f"The winner is {description}. {self._file()}"

    def _file(self) -> str:
        file, deploy = self.evaluation.file, self.plan.spec.search.deploy
        if not (file and deploy):
            return f"The delivered file has {self.model_bytes / 1e6:.3g} MB."
        text = (
            f"Its {deploy.title} has {file.megabytes:.3g} MB, and takes {file.milliseconds:.3g} ms for one sample on "
            "the worker's processor."
        )
        if file.keras_score is None:
            return text
        return f"{text} The scores are that file's: best.keras gets {file.keras_score:.3g}."

    def _next_steps(self) -> Iterator[str]:
        evaluation = self.evaluation
        if evaluation.learning_curve:
            yield describe_learning_curve(evaluation.learning_curve)
        if evaluation.suspects:
            yield f"suspects.csv ranks {counted(len(evaluation.suspects), 'label')} that may be wrong."
        if evaluation.comparison:
            yield describe_comparison(evaluation.comparison, "the earlier search's model")

    def _guess(self) -> Iterator[str]:
        if (guess := self.evaluation.guess) and not self.evaluation.targets:
            yield (
                f"Its {spoken(guess.metric)} is {guess.model_score:.3g}, against {guess.score:.3g} for "
                f"{guess.description}."
            )

    def _covers(self) -> Iterator[str]:
        grouping, own_split = self.plan.info.grouping, self.plan.info.own_split
        if self.evaluation.split == "validation":
            yield "There is no test split. The winner was chosen on these samples, so new ones will score a bit worse."
        if grouping and grouping.is_shared:
            yield (
                f"The score covers the same {grouping.counted} as training ({grouping.origin}). "
                f"New {grouping.plural} may score far worse."
            )
        elif grouping and grouping.origin == TIME_BLOCKS:
            yield "The score covers other moments of the same recordings. New recordings may score far worse."
        elif grouping and grouping.origin:
            yield f"The score covers {grouping.plural} that the model has not seen ({grouping.origin})."
        elif self.evaluation.split in own_split:
            yield f"The score covers the data's own {self.evaluation.split} samples."
        else:
            yield (
                "The score covers samples drawn from the same collection as training. Those from another day, place "
                "or device may score worse."
            )
        if unfamiliar := self.evaluation.unfamiliar:
            yield f"The {unfamiliar.samples:,} samples least like any training sample score {unfamiliar.score:.3g}."

    def _decisions(self) -> Iterator[str]:
        decided = self._decided()
        for report in sorted(decided, key=lambda report: report.recall)[:_LISTED]:
            threshold = 0.5 if report.threshold is None else report.threshold
            yield (
                f"{report.name!r} at a threshold of {threshold:.3g}: recall {report.recall:.3g} on its "
                f"{counted(report.samples, 'sample')}, precision {report.precision:.3g}."
            )
        if len(decided) > _LISTED:
            yield f"The other {counted(len(decided) - _LISTED, 'tag')} have a higher recall."

    def _decided(self) -> list[ClassReport]:
        """The classes or tags that a threshold decides on."""
        info = self.plan.info
        present = [report for report in self.evaluation.classes if report.samples]
        return [report for report in present if info.rules.is_independent or report.name == info.positive_class]

    def _targets(self) -> Iterator[str]:
        targets = self.evaluation.targets
        for target in targets if len(targets) <= _LISTED else sorted(targets, key=lambda each: each.r2)[:_LISTED]:
            own, guessed = (format_amount(error, target.guess_mae) for error in (target.mae, target.guess_mae))
            yield f"{target.name}: R² {target.r2:.3f}. It is off by {own} on average, and the mean by {guessed}."
        if len(targets) > _LISTED:
            yield f"The other {counted(len(targets) - _LISTED, 'target')} have a higher R²."

    def _problems(self) -> Iterator[Finding]:
        guess, evaluation = self.evaluation.guess, self.evaluation
        if guess and not guess.is_beaten:
            if is_better(guess.model_score, guess.score, maximize=is_maximized(guess.metric)):
                text = "On so few samples, it cannot be told from a model that is no better than guessing. Add data."
                yield Finding(tone="warning", text=text)
            else:
                text = "The model is no better than guessing. Check that the labels can be seen in the samples."
                yield Finding(tone="bad", text=text)
        elif unlearned := [target.name for target in evaluation.targets if target.r2 < _LEARNED_R2]:
            yield Finding(tone="bad", text=f"It is no better than guessing the mean of {_some(unlearned)}.")
        if missed := [repr(report.name) for report in evaluation.classes if report.samples > 2 and not report.recall]:
            text = f"It never finds {_some(missed)}. Add samples of them."
            yield Finding(tone="bad" if len(evaluation.classes) == 2 else "warning", text=text)
        yield from self._missed_wishes()
        if evaluation.comparison and evaluation.comparison.is_better is False:
            yield Finding(
                tone="warning", text="It is worse than the earlier model. Keep that one, or give it more time."
            )
        if self.conversion_error:
            yield Finding(tone="bad", text=f"Only the Keras file is delivered. {self.conversion_error}")
        if evaluation.file and (limit := evaluation.file.exceeded_limit):
            text = f"The file is over search.deploy.{limit}, and no kept trial's was within it. Raise the limit."
            yield Finding(tone="bad", text=text)
        if self._is_undertrained():
            mend = "more time" if self.winner.state is TrialState.STOPPED else "more epochs"
            text = f"It is undertrained: it was still improving after {counted(len(self.winner.curve), 'epoch')}."
            yield Finding(tone="warning", text=f"{text} Give it {mend}.")
        for warning in self.search.warnings:
            if warning.startswith(FROM_SCRATCH):
                yield Finding(tone="warning", text=warning)

    def _missed_wishes(self) -> Iterator[Finding]:
        rule, target, score = self.plan.spec.search.threshold, self.search.target, self.evaluation.score
        if isinstance(rule, WantedRecall) and (
            short := [each for each in self._decided() if each.recall < rule.recall]
        ):
            is_sure = any(wilson(each.recall, each.samples)[1] < rule.recall for each in short)
            doubt = "" if is_sure else ", which on so few samples may be chance"
            yield Finding(
                tone="bad" if is_sure else "warning",
                text=f"It missed the recall of {rule.recall:g} that was asked for "
                f"{_some([repr(each.name) for each in short])}{doubt}. Add samples, or ask for a higher recall.",
            )
        if target is not None and not self.evaluation.metric and is_better(target, score, maximize=self.plan.maximize):
            yield Finding(tone="warning", text=f"It missed the target of {target:g} that was asked for.")

    def _is_undertrained(self) -> bool:
        """Its last epoch was its best, and the last third of its training gained more than noise would."""
        curve, is_pretrained = self.winner.curve, bool(self.plan.source.pretrained_weights(self.winner.params))
        is_perfect = self.plan.maximize and curve[-1] == 1
        if self.winner.best_epoch != len(curve) or is_perfect:
            return False
        if len(curve) < _FEWEST_EPOCHS or len(curve) < self.winner.max_epochs / 2:
            return not is_pretrained
        earlier = (max if self.plan.maximize else min)(curve[: len(curve) * 2 // 3])
        noise = margin(self.plan.objective, curve[-1], self.search.samples)
        return noise is not None and abs(curve[-1] - earlier) > noise


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
