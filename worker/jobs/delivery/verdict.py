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
from cnntune.spec.tasks.multilabel import DEFAULT_THRESHOLD
from cnntune.spec.text.amounts import format_amount
from cnntune.spec.text.counting import counted
from cnntune.spec.wire.reports import ClassReport, Evaluation, Finding
from cnntune.spec.wire.wording import describe_comparison, describe_learning_curve, spoken

_LISTED = 5
"""The most classes, tags or targets that the verdict names one by one."""
_LEARNED_R2 = 0.05
"""A target with a lower R² is predicted hardly better than by its mean."""
_FEWEST_EPOCHS = 3
"""A shorter curve has no last third to show whether it has levelled off."""
_FEWEST_TO_MISS = 3
"""A class with fewer samples may be missed altogether by chance, so that is not reported."""


@dataclass
class Verdict:
    """Turns a delivered model's evaluation into the sentences that end a search."""

    search: SearchRow
    plan: SearchPlan
    winner: TrialRow
    evaluation: Evaluation
    model_bytes: int
    origins: Sequence[str] = ()
    conversion_error: str = ""
    """Why there is no file as `search.deploy` asks."""

    def findings(self) -> tuple[Finding, ...]:
        """The facts, and then the problems: the last lines in a terminal are those that get read."""
        facts = [
            *self._against_guessing(),
            *self._what_the_score_covers(),
            *self._thresholds(),
            *self._targets(),
            self._model(),
            *self.origins,
            *self._next_steps(),
        ]
        return (*(Finding(text=text) for text in facts), *self._problems())

    def _model(self) -> str:
        description = self.plan.source.describe(self.winner.params, self.winner.parameter_count)
        return f"The winner is {description}. {self._file()}"

    def _file(self) -> str:
        file = self.evaluation.file
        deploy = self.plan.spec.search.deploy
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

    def _against_guessing(self) -> Iterator[str]:
        guess = self.evaluation.guess
        if guess and not self.evaluation.targets:
            yield (
                f"Its {spoken(guess.metric)} is {guess.model_score:.3g}, against {guess.score:.3g} for "
                f"{guess.description}."
            )

    def _what_the_score_covers(self) -> Iterator[str]:
        grouping = self.plan.info.grouping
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
        elif self.evaluation.split in self.plan.info.own_split:
            yield f"The score covers the data's own {self.evaluation.split} samples."
        else:
            yield (
                "The score covers samples drawn from the same collection as training. Those from another day, place "
                "or device may score worse."
            )
        if unfamiliar := self.evaluation.unfamiliar:
            yield f"The {unfamiliar.samples:,} samples least like any training sample score {unfamiliar.score:.3g}."

    def _thresholds(self) -> Iterator[str]:
        decided = self._thresholded_classes()
        for report in sorted(decided, key=lambda report: report.recall)[:_LISTED]:
            threshold = report.threshold
            if threshold is None:
                threshold = DEFAULT_THRESHOLD
            yield (
                f"{report.name!r} at a threshold of {threshold:.3g}: recall {report.recall:.3g} on its "
                f"{counted(report.samples, 'sample')}, precision {report.precision:.3g}."
            )
        if len(decided) > _LISTED:
            yield f"The other {counted(len(decided) - _LISTED, 'tag')} have a higher recall."

    def _thresholded_classes(self) -> list[ClassReport]:
        """The classes or tags that a threshold decides on."""
        info = self.plan.info
        present = [report for report in self.evaluation.classes if report.samples]
        return [report for report in present if info.rules.is_independent or report.name == info.positive_class]

    def _targets(self) -> Iterator[str]:
        targets = self.evaluation.targets
        listed = list(targets)
        if len(targets) > _LISTED:
            listed = sorted(targets, key=lambda target: target.r2)[:_LISTED]
        for target in listed:
            own, guessed = (format_amount(error, target.guess_mae) for error in (target.mae, target.guess_mae))
            yield f"{target.name}: R² {target.r2:.3f}. It is off by {own} on average, and the mean by {guessed}."
        if len(targets) > _LISTED:
            yield f"The other {counted(len(targets) - _LISTED, 'target')} have a higher R²."

    def _problems(self) -> Iterator[Finding]:
        yield from self._not_learned()
        yield from self._classes_never_found()
        yield from self._missed_recall()
        yield from self._missed_target()
        comparison = self.evaluation.comparison
        if comparison and comparison.is_better is False:
            text = "It is worse than the earlier model. Keep that one, or give it more time."
            yield Finding(tone="warning", text=text)
        yield from self._file_problems()
        yield from self._undertraining()
        for warning in self.search.warnings:
            if warning.startswith(FROM_SCRATCH):
                yield Finding(tone="warning", text=warning)

    def _not_learned(self) -> Iterator[Finding]:
        evaluation = self.evaluation
        guess = evaluation.guess
        if guess and not guess.is_beaten:
            if is_better(guess.model_score, guess.score, maximize=is_maximized(guess.metric)):
                text = "On so few samples, it cannot be told from a model that is no better than guessing. Add data."
                yield Finding(tone="warning", text=text)
            else:
                text = "The model is no better than guessing. Check that the labels can be seen in the samples."
                yield Finding(tone="bad", text=text)
        elif unlearned := [target.name for target in evaluation.targets if target.r2 < _LEARNED_R2]:
            yield Finding(tone="bad", text=f"It is no better than guessing the mean of {_some(unlearned)}.")

    def _classes_never_found(self) -> Iterator[Finding]:
        classes = self.evaluation.classes
        missed = [repr(report.name) for report in classes if report.samples >= _FEWEST_TO_MISS and not report.recall]
        if not missed:
            return
        text = f"It never finds {_some(missed)}. Add samples of them."
        if len(classes) == 2:
            yield Finding(tone="bad", text=text)
        else:
            yield Finding(tone="warning", text=text)

    def _file_problems(self) -> Iterator[Finding]:
        file = self.evaluation.file
        if self.conversion_error:
            yield Finding(tone="bad", text=f"Only the Keras file is delivered. {self.conversion_error}")
        if file and file.exceeded_limit:
            limit = file.exceeded_limit
            text = f"The file is over search.deploy.{limit}, and no kept trial's was within it. Raise the limit."
            yield Finding(tone="bad", text=text)

    def _undertraining(self) -> Iterator[Finding]:
        if not self._is_undertrained():
            return
        text = f"It is undertrained: it was still improving after {counted(len(self.winner.curve), 'epoch')}."
        if self.winner.state is TrialState.STOPPED:
            yield Finding(tone="warning", text=f"{text} Give it more time.")
        else:
            yield Finding(tone="warning", text=f"{text} Give it more epochs.")

    def _missed_recall(self) -> Iterator[Finding]:
        rule = self.plan.spec.search.threshold
        if not isinstance(rule, WantedRecall):
            return
        short = [report for report in self._thresholded_classes() if report.recall < rule.recall]
        if not short:
            return
        names = _some([repr(report.name) for report in short])
        missed = f"It missed the recall of {rule.recall:g} that was asked for {names}"
        advice = "Add samples, or ask for a higher recall."
        upper_bounds = [wilson(report.recall, report.samples)[1] for report in short]
        if min(upper_bounds) < rule.recall:
            yield Finding(tone="bad", text=f"{missed}. {advice}")
        else:
            yield Finding(tone="warning", text=f"{missed}, which on so few samples may be chance. {advice}")

    def _missed_target(self) -> Iterator[Finding]:
        target = self.search.target
        # An evaluation names a metric only where its score is not the objective, which the target is for.
        if target is None or self.evaluation.metric:
            return
        if is_better(target, self.evaluation.score, maximize=self.plan.maximize):
            yield Finding(tone="warning", text=f"It missed the target of {target:g} that was asked for.")

    def _is_undertrained(self) -> bool:
        """Whether the winner's last epoch was its best, and its last third gained more than noise would."""
        curve = self.winner.curve
        is_perfect = self.plan.maximize and curve[-1] == 1
        if self.winner.best_epoch != len(curve) or is_perfect:
            return False
        if len(curve) < _FEWEST_EPOCHS or len(curve) < self.winner.max_epochs / 2:
            # So short a training is enough only for a pretrained model.
            return not self.plan.source.pretrained_weights(self.winner.params)
        best_of = max if self.plan.maximize else min
        earlier = best_of(curve[: len(curve) * 2 // 3])
        noise = margin(self.plan.objective, curve[-1], self.search.samples)
        return noise is not None and abs(curve[-1] - earlier) > noise


def _some(names: list[str]) -> str:
    """Lists the first few names, and counts the rest."""
    listed = ", ".join(names[:_LISTED])
    if len(names) > _LISTED:
        return f"{listed} and {len(names) - _LISTED:,} more"
    return listed
