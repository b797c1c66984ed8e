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

_WINNER_ALONE = Selection(members=(0,), thresholds={}, score=None)


@dataclass
class Composer:
    """Chooses the delivered model's members and thresholds, and loads the members' weights."""

    context: JobContext
    search: SearchRow
    plan: SearchPlan
    _notes: list[str] = field(default_factory=list)

    def compose(self, winner: TrialRow) -> Delivery | None:
        """What to deliver, or None if that is just the winner's one model.

        Before the search's end there is no ensemble, and no refit.
        """
        options = self.plan.spec.search
        has_folds = bool(self.plan.spec.dataset.folds)
        most_members = 1
        if self.search.stop_reason:
            most_members = options.ensemble or 1
        ended_normally = self.search.stop_reason not in (None, StopReason.CANCELLED, StopReason.FAILURES)
        refits = ended_normally and options.refits_trial_of(winner.max_epochs)
        if options.refit and not options.refits:
            self._notes.append("It is not trained again, since a threshold holds only for the model it was chosen on.")
        if most_members == 1 and not (refits or options.threshold_rule or has_folds):
            return None

        candidates = [winner]
        if most_members > 1:
            ranked = files.ranked_with_weights(self.context.database, self.search)
            candidates += [trial for trial in ranked if trial.number != winner.number]
        selection = self._select(candidates, most_members)
        chosen = [candidates[place] for place in selection.members]
        members = list(self._members(chosen, refits=refits))

        if not self.plan.has_test_split and (has_folds or any(member.refitted for member in members)):
            self._notes.append(
                "It has no score of its own: it has learned from the validation samples, and there is no test split."
            )
        # A refitted member lists no fits, and is one model.
        model_counts = [len(member.fits) or 1 for member in members]
        parameter_count = sum(trial.parameter_count * count for trial, count in zip(chosen, model_counts, strict=True))
        return Delivery(
            members=tuple(members),
            parameter_count=parameter_count,
            thresholds=selection.thresholds,
            summary=(*_summary(members, selection, self.plan), *self._notes),
        )

    def models(self, members: Sequence[Member]) -> list[Trained]:
        """Loads the members' models. Raises UnreadableCheckpointError where a member's weights are gone."""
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
        """Loads the trial's best weights: a model for each fold, or just one without folds."""
        self.context.link.show_life()
        assignment = self.context.assignment(self.search, self.plan, trial)
        return fits.trained(assignment, checkpoints.load(self.context.store, trial.weights_key or "The weights"))

    def _select(self, candidates: list[TrialRow], most_members: int) -> Selection:
        """Has the trainer choose the ensemble and the thresholds. The first candidate is the winner."""
        if len(candidates) == 1 and not self.plan.spec.search.threshold_rule:
            return _WINNER_ALONE

        def loaded() -> Iterator[list[Trained]]:
            yield self.fits_of(candidates[0])
            for trial in candidates[1:]:
                found = []
                with suppress(UnreadableCheckpointError):
                    found = self.fits_of(trial)
                yield found

        def allowed(places: Sequence[int]) -> bool:
            return len(places) <= most_members and self._is_within_limits([candidates[place] for place in places])

        if selection := self.context.trainer.choose(loaded(), allowed):
            return selection
        self._notes.append("There is no ensemble or threshold, since the model takes what its own `fit` prepares.")
        return _WINNER_ALONE

    def _members(self, chosen: list[TrialRow], *, refits: bool) -> Iterator[Member]:
        """A member for each chosen trial. With `refits`, the winner is refitted, and the others while time remains."""
        folds = tuple(range(self._folds_to_keep(chosen)))
        seconds_left = math.inf
        if self.search.max_minutes is not None:
            seconds_left = self.search.max_minutes * 60 - self.search.seconds
        for place, trial in enumerate(chosen):
            assert trial.best_epoch is not None
            seconds_for_all_epochs = seconds_to_refit(self.plan, Profile.model_validate(trial.profile or {}))
            seconds_left -= seconds_for_all_epochs * trial.best_epoch / len(trial.curve)
            has_time = place == 0 or seconds_left >= 0
            if refits and not has_time:
                self._notes.append(f"The time budget left no room to train trial {trial.number} again.")
            if refits and has_time and self._refit(trial):
                yield Member(trial=trial.number, epoch=trial.best_epoch, fits=())
            else:
                yield Member(trial=trial.number, epoch=trial.best_epoch, fits=folds)

    def _folds_to_keep(self, chosen: list[TrialRow]) -> int:
        """The most folds of each trial that `search.ensemble` and the size limits have room for."""
        most_models = self.plan.spec.search.ensemble or math.inf
        for folds in range(self.plan.spec.fold_count, 1, -1):
            if folds * len(chosen) <= most_models and self._is_within_limits(chosen * folds):
                return folds
        return 1

    def _refit(self, trial: TrialRow) -> bool:
        """Refits the trial, and returns whether that worked. If not, the trial's own model is delivered."""
        cause = "The attempts at it ended the trainer."
        try:
            # One more crash would fail the search, so the last try at the export does without the refit.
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
        """The trial's row has its weights and FLOPs. Only the limits of `search.deploy` need the full size."""
        recorded = ModelSize(trial.parameter_count, trial.flops)
        deploy = self.plan.spec.search.deploy
        if not (deploy and deploy.has_limits):
            return recorded
        return self.plan.size(trial.params, partial(self.context.measure, self.plan)) or recorded


def _summary(members: Sequence[Member], selection: Selection, plan: SearchPlan) -> Iterator[str]:
    """Sentences that tell the user what the delivered model is made of."""
    if len(members) > 1:
        score = ""
        if selection.score is not None:
            score = f", with {plan.objective} {selection.score:.4g}"
        yield f"The model is an ensemble of {_name_trials(members)}{score}."
    if again := [member for member in members if member.refitted]:
        yield f"The model holds {_name_trials(again)}, trained again with the validation samples too."
    folds = max(len(member.fits) for member in members)
    if plan.spec.dataset.folds and folds:
        yield f"It uses the models of {folds} of the {plan.spec.fold_count} folds."
    deploy = plan.spec.search.deploy
    if selection.thresholds and deploy and deploy.format != "keras":
        yield f"The {deploy.title} and best.keras each hold their own threshold, chosen on validation data."
    elif len(selection.thresholds) == 1:
        [(name, threshold)] = selection.thresholds.items()
        yield f"{name!r} is predicted from a probability of {threshold:.3g}, chosen on validation data."
    elif selection.thresholds:
        yield f"{len(selection.thresholds)} tags have thresholds of their own, chosen on validation data."


def _name_trials(members: Sequence[Member]) -> str:
    *others, last = (str(member.trial) for member in members)
    if not others:
        return f"trial {last}"
    return f"trials {', '.join(others)} and {last}"
