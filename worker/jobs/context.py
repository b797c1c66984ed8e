"""What a job works with."""

from dataclasses import dataclass
from pathlib import Path

from cnntune.models import files
from cnntune.models.database import Database
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.pack_cache import PackCache
from cnntune.runtime.store import ATTACHMENT, Store, attachment_folder
from cnntune.spec.base import Params
from cnntune.spec.footprint import ModelSize
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Assignment, Trainer
from cnntune.worker.jobs.link import SupervisorLink
from cnntune.worker.jobs.patience import patiently


class UnwantedError(Exception):
    """The job's search was cancelled or is out of time, or its worker is stopping."""


@dataclass(frozen=True)
class JobContext:
    """The services that every job of one trainer process uses."""

    database: Database
    store: Store
    packs: PackCache
    trainer: Trainer
    link: SupervisorLink

    def check_in(self) -> None:
        """Sends a sign of life, and raises UnwantedError if the job is to stop. For long work outside a trial."""
        self.link.show_life()
        if self.link.stop_requested:
            raise UnwantedError

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        """Builds a point's model in the trainer to find its size. None if it cannot be built."""
        self.check_in()
        return self.trainer.measure(plan, params)

    def data(self, search: SearchRow) -> Path:
        """The folder of the search's packed set on this machine."""
        pack_key = files.pack_key(self.database, search.dataset_id)
        return patiently(lambda: self.packs.folder(pack_key))

    def assignment(self, search: SearchRow, plan: SearchPlan, trial: TrialRow) -> Assignment:
        """What the trainer needs to train or export this trial."""
        profile = None
        if trial.profile:
            profile = Profile.model_validate(trial.profile)
        return Assignment(
            plan=plan,
            data=self.data(search),
            trial_id=f"{search.id}-{trial.number}",
            params=trial.params,
            # With one seed for all, trials differ by their parameters alone, and not by luck.
            seed=plan.seed,
            profile=profile,
            memory_kills=trial.memory_kills,
            inherited_epochs=trial.inherited_epochs or 0,
            handover=self._handover(plan),
        )

    def _handover(self, plan: SearchPlan) -> Path | None:
        """The local copy of the file that `search.continue_from` names, if the spec has that key."""
        if (reference := plan.spec.search.continue_from) is None:
            return None
        return patiently(lambda: self.packs.folder(attachment_folder(reference))) / ATTACHMENT
