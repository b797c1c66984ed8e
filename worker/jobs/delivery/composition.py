"""Decides what the delivered model is made of: which trials, which of their models, and what thresholds."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cnntune.models import files
from cnntune.models.queries import trial_row
from cnntune.models.recovery import MAX_STRIKES
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.spec.footprint import ModelSize
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import StopReason
from cnntune.spec.wire.reports import Delivery, Member, Profile
from cnntune.worker.contract import Selection, Trained
from cnntune.worker.jobs import checkpoints, fits
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.context import JobContext, UnwantedError
from cnntune.worker.jobs.delivery.refit import refitted, seconds_to_refit
from cnntune.worker.jobs.failures import describe, is_about_one_trial


@dataclass
class Composer:
    context: JobContext
    search: SearchRow
    plan: SearchPlan
    _notes: list[str] = field(default_factory=list)

    def compose(self, winner: TrialRow) -> Delivery | None:
        """None for the winner's one model as it is. Before the search's end there is no ensemble, and no refit."""
        options, reason = self.plan.spec.search, self.search.stop_reason
        most = (options.ensemble or 1) if reason else 1
        is_over = reason not in (None, StopReason.CANCELLED, StopReason.FAILURES)
        refits = is_over and options.refits_trial_of(winner.max_epochs)
        if options.refit and not options.refits:
            self._notes.append("It is not trained again, since a threshold holds only for the model it was chosen on.")
        if most == 1 and not (refits or options.threshold_rule or self.plan.spec.dataset.folds):
            return None
        ranked = files.ranked_with_weights(self.context.database, self.search) if most > 1 else []
        candidates = [winner, *(trial for trial in ranked if trial.number != winner.number)]
        is_open = len(candidates) > 1 or options.threshold_rule
        choice = self._choose(candidates, most) if is_open else Selection((0,), {}, None)
        chosen = [candidates[place] for place in choice.members]
        members = list(self._members(chosen, refits=refits))
        counts = [len(member.fits) or 1 for member in members]
        if not self.plan.has_test_split and (self.plan.spec.dataset.folds or any(each.refitted for each in members)):
            self._notes.append(
                "It has no score of its own: it has learned from the validation samples, and there is no test split."
            )
        return Delivery(
            members=tuple(members),
            parameter_count=sum(trial.parameter_count * count for trial, count in zip(chosen, counts, strict=True)),
            thresholds=choice.thresholds,
            summary=(*_sentences(members, choice, self.plan), *self._notes),
        )

    def models(self, members: Sequence[Member]) -> list[Trained]:
        """Raises UnreadableCheckpointError where a member's weights are gone."""
        models = []
        for member in members:
            with self.context.database.read() as session:
                trial = trial_row(session, self.search.id, member.trial)
            if trial.best_epoch != member.epoch:
                raise UnreadableCheckpointError(f"Trial {trial.number} has trained on.")
            if member.refitted:
                models.append(refitted(self.context, self.search, self.plan, trial))
            else:
                models += self.fits_of(trial)[: len(member.fits)]
        return models

    def fits_of(self, trial: TrialRow) -> list[Trained]:
        self.context.link.show_life()
        assignment = self.context.assignment(self.search, self.plan, trial)
        return fits.trained(assignment, checkpoints.load(self.context.store, trial.weights_key or "The weights"))

    def _choose(self, candidates: list[TrialRow], most: int) -> Selection:
        def loaded() -> Iterator[list[Trained]]:
            yield self.fits_of(candidates[0])
            for trial in candidates[1:]:
                found = []
                with suppress(UnreadableCheckpointError):
                    found = self.fits_of(trial)
                yield found

        def allowed(places: Sequence[int]) -> bool:
            return len(places) <= most and self._is_within_limits([candidates[place] for place in places])

        if choice := self.context.trainer.choose(loaded(), allowed):
            return choice
        self._notes.append("There is no ensemble or threshold, since the model takes what its own `fit` prepares.")
        return Selection((0,), {}, None)

    def _members(self, chosen: list[TrialRow], *, refits: bool) -> Iterator[Member]:
        most = self.plan.spec.search.ensemble or math.inf
        counts = range(self.plan.spec.fold_count, 1, -1)
        folds = next((k for k in counts if k * len(chosen) <= most and self._is_within_limits(chosen * k)), 1)
        budget = self.search.max_minutes
        seconds = math.inf if budget is None else budget * 60 - self.search.seconds
        for place, trial in enumerate(chosen):
            assert trial.best_epoch is not None
            whole = seconds_to_refit(self.plan, Profile.model_validate(trial.profile or {}))
            seconds -= whole * trial.best_epoch / len(trial.curve)
            if refits and place and seconds < 0:
                self._notes.append(f"The time budget left no room to train trial {trial.number} again.")
            is_refitted = refits and (not place or seconds >= 0) and self._refit(trial)
            yield Member(trial=trial.number, epoch=trial.best_epoch, fits=() if is_refitted else tuple(range(folds)))

    def _refit(self, trial: TrialRow) -> bool:
        """Whatever goes wrong with it, the trial's own model is still delivered."""
        cause = "The attempts at it ended the trainer."
        try:
            if self.search.strikes < MAX_STRIKES - 1:
                refitted(self.context, self.search, self.plan, trial)
                return True
        except Exception as error:
            if isinstance(error, UnwantedError | OSError) or not is_about_one_trial(error):
                raise
            cause = describe(error)
        self._notes.append(f"Trial {trial.number} could not be trained again, and is used as it was. {cause}")
        return False

    def _is_within_limits(self, trials: Sequence[TrialRow]) -> bool:
        return self.plan.exceeded_limit(ModelSize.of_ensemble(list(map(self._size_of, trials)))) is None

    def _size_of(self, trial: TrialRow) -> ModelSize:
        """A trial's row lacks what only the limits of `search.deploy` need."""
        plan, recorded = self.plan, ModelSize(trial.parameter_count, trial.flops)
        if not (plan.spec.search.deploy and plan.spec.search.deploy.has_limits):
            return recorded
        return plan.size(trial.params, partial(self.context.measure, plan)) or recorded


def _sentences(members: Sequence[Member], choice: Selection, plan: SearchPlan) -> Iterator[str]:
    if len(members) > 1:
        score = "" if choice.score is None else f", with {plan.objective} {choice.score:.4g}"
        yield f"The model is an ensemble of {_trials(members)}{score}."
    if again := [member for member in members if member.refitted]:
        yield f"The model holds {_trials(again)}, trained again with the validation samples too."
    if plan.spec.dataset.folds and (folds := max(len(member.fits) for member in members)):
        yield f"It uses the models of {folds} of the {plan.spec.fold_count} folds."
    if choice.thresholds and (deploy := plan.spec.search.deploy) and deploy.format != "keras":
        yield f"The {deploy.title} and best.keras each hold their own threshold, chosen on validation data."
    elif len(choice.thresholds) == 1:
        [(name, threshold)] = choice.thresholds.items()
        yield f"{name!r} is predicted from a probability of {threshold:.3g}, chosen on validation data."
    elif choice.thresholds:
        yield f"{len(choice.thresholds)} tags have thresholds of their own, chosen on validation data."


def _trials(members: Sequence[Member]) -> str:
    *others, last = (str(member.trial) for member in members)
    return f"trials {', '.join(others)} and {last}" if others else f"trial {last}"
