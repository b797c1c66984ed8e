"""A search's space and each point's size, where the user's code has a say in them. No data is needed."""

from cnntune.spec.base import Params
from cnntune.spec.errors import ImpossiblePointError, InputError
from cnntune.spec.footprint import ModelSize
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import preparation_at
from cnntune.worker.contract import Workspace
from cnntune.worker.training.preparation.pipeline import FIELD, Pipeline, PointError
from cnntune.worker.training.sources import source_for
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.hypermodel import HypermodelSource, NoModelError
from cnntune.worker.training.sources.user_code.parameters import OutOfRangeError, TrialParameters
from cnntune.worker.training.sources.user_code.scaling import probe_samples
from cnntune.worker.training.sources.user_code.space import SpaceExplorer


class Sizer:
    def __init__(self, workspace: Workspace, plan: SearchPlan) -> None:
        self._workspace, self._plan = workspace, plan
        self.example: Network | None = None
        """One of a hypermodel's networks, once the space is known."""

    def space(self) -> Space:
        """Raises InputError if the code cannot be searched."""
        plan, failures = self._plan, []
        if plan.source.is_code:
            source = HypermodelSource(self._workspace, plan)
            space = source.space(lambda hp: self._prepared_plan(hp, plan.space.at(0.5)))
            self.example = source.example
            return space

        def prepares(hp: TrialParameters) -> bool:
            try:
                self._prepared_plan(hp, {})
            except NoModelError as error:
                failures.append(str(error))
                return False
            return True

        if not plan.spec.has_pipeline:
            return Space()
        if (found := SpaceExplorer(prepares).explore()) is None:
            raise InputError(f"It fails at every point that was tried. {failures[0].removeprefix(f'{FIELD}: ')}", FIELD)
        return found

    def size(self, params: Params) -> ModelSize | None:
        """None if there is no model at this point."""
        plan = self._plan
        hp = TrialParameters(params, replaced=plan.spec.model.parameters if plan.spec.model else None)
        try:
            size = source_for(self._workspace, self._prepared_plan(hp, params)).size(params)
        except (NoModelError, ImpossiblePointError):
            return None
        windows = len(preparation_at(plan.compiled, params).window_starts(plan.info))
        return size and size.on_windows(windows)

    def _prepared_plan(self, hp: TrialParameters, params: Params) -> SearchPlan:
        plan = self._plan
        if not plan.spec.has_pipeline:
            info = preparation_at(plan.compiled, params).info(plan.info)
            return plan if info is plan.info else plan.on_prepared(info)
        pipeline, samples = Pipeline(self._workspace, plan, hp), probe_samples(plan.info)
        self._workspace.show_life()
        try:
            pipeline.declare(samples)
            return plan.on_prepared(pipeline.info(samples))
        except (PointError, OutOfRangeError) as error:
            raise NoModelError(str(error)) from error
