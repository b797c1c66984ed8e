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
    database: Database
    store: Store
    packs: PackCache
    trainer: Trainer
    link: SupervisorLink

    def check_in(self) -> None:
        """Between the steps of long work outside a trial: shows life, and leaves if the supervisor has said to."""
        self.link.show_life()
        if self.link.stop_requested:
            raise UnwantedError

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        self.check_in()
        return self.trainer.measure(plan, params)

    def data(self, search: SearchRow) -> Path:
        """The folder of its packed set on this machine."""
        pack_key = files.pack_key(self.database, search.dataset_id)
        return patiently(lambda: self.packs.folder(pack_key))

    def assignment(self, search: SearchRow, plan: SearchPlan, trial: TrialRow) -> Assignment:
        """Every trial gets the search's seed: trials then differ by their parameters alone, not by their luck."""
        profile = Profile.model_validate(trial.profile) if trial.profile else None
        trial_id = f"{search.id}-{trial.number}"
        given = plan, self.data(search), trial_id, trial.params, plan.seed, profile, trial.memory_kills
        return Assignment(*given, inherited_epochs=trial.inherited_epochs or 0, handover=self._handover(plan))

    def _handover(self, plan: SearchPlan) -> Path | None:
        if (reference := plan.spec.search.continue_from) is None:
            return None
        return patiently(lambda: self.packs.folder(attachment_folder(reference))) / ATTACHMENT
