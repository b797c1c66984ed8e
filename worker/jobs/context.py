"""What a job works with."""

from dataclasses import dataclass

from sqlalchemy import select

from cnntune.models.database import Database
from cnntune.models.tables import DatasetRow, SearchRow, TrialRow
from cnntune.runtime.pack_cache import PackCache
from cnntune.runtime.store import Store
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Assignment, Trainer
from cnntune.worker.jobs.patience import patiently
from cnntune.worker.jobs.recorder import SupervisorLink


@dataclass(frozen=True)
class JobContext:
    database: Database
    store: Store
    packs: PackCache
    trainer: Trainer
    link: SupervisorLink

    def assignment(self, search: SearchRow, plan: SearchPlan, trial: TrialRow) -> Assignment:
        """Every trial gets the search's seed: trials then differ by their parameters alone, not by their luck."""
        with self.database.read() as session:
            pack_key = session.scalar(select(DatasetRow.pack_key).where(DatasetRow.id == search.dataset_id))
        assert pack_key is not None
        profile = Profile.model_validate(trial.profile) if trial.profile else None
        trial_id = f"{search.id}-{trial.number}"
        data = patiently(lambda: self.packs.folder(pack_key))
        return Assignment(plan, data, trial_id, trial.params, plan.seed, profile, trial.memory_kills)
