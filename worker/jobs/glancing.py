"""Takes a glance at a trial. Only what it measured is kept, in the profile: the trial's own epochs start afresh."""

import logging
from dataclasses import dataclass, replace

from cnntune.spec.glances import glance_for
from cnntune.spec.wire.reports import GlanceScore, Profile
from cnntune.worker.contract import Assignment, EpochReport, Trainer
from cnntune.worker.jobs.failures import describe, is_about_one_trial
from cnntune.worker.jobs.recorder import Recorder

log = logging.getLogger(__name__)


def take_glance(trainer: Trainer, trial: Assignment, recorder: Recorder) -> bool:
    """Trains one epoch on less data. False if that cannot be done, and the trial needs a real epoch instead."""
    if (glance := glance_for(trial.plan)) is None:
        return False
    reduced = replace(trial, plan=glance.plan(trial.plan), trial_id=f"{trial.trial_id}-glance", glance=glance)
    try:
        trainer.train(reduced, None, _Monitor(recorder, trial.plan.objective))
    except Exception as error:
        if not is_about_one_trial(error):
            raise
        log.info("No glance could be taken. %s", describe(error))
        return False
    return True


@dataclass
class _Monitor:
    """The monitor of a glance. It ends training after one epoch, and records the score in the profile only."""

    recorder: Recorder
    objective: str

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        return self.recorder.on_steps(step, steps, samples_per_second)

    def on_epoch(self, report: EpochReport) -> bool:
        glance = GlanceScore(score=report.metrics[self.objective], seconds=report.seconds)
        log.info("A glance gave %s %.4g. That is no score, and cannot win.", self.objective, glance.score)
        tracing_seconds = report.profile.seconds.get("tracing", 0.0)
        self.recorder.on_profile(Profile(glance=glance, seconds={"tracing": tracing_seconds}))
        return False
