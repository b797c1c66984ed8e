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
    """Finds the parameters that the user's code declares, and the size of the model at a point."""

    def __init__(self, workspace: Workspace, plan: SearchPlan) -> None:
        self._workspace = workspace
        self._plan = plan
        self.example: Network | None = None
        """One of a hypermodel's networks, once the space is known."""

    def space(self) -> Space:
        """The parameters of the hypermodel and the pipeline. Raises InputError if the code cannot be searched."""
        plan = self._plan
        if plan.source.is_code:
            source = HypermodelSource(self._workspace, plan)
            space = source.space(lambda hp: self._prepared_plan(hp, plan.space.at(0.5)))
            self.example = source.example
            return space
        if plan.spec.has_pipeline:
            return self._pipeline_space()
        return Space()

    def _pipeline_space(self) -> Space:
        failures = []

        def prepares(hp: TrialParameters) -> bool:
            try:
                self._prepared_plan(hp, {})
            except NoModelError as error:
                failures.append(str(error).removeprefix(f"{FIELD}: "))
                return False
            return True

        space = SpaceExplorer(prepares).explore()
        if space is None:
            raise InputError(f"It fails at every point that was tried. {failures[0]}", FIELD)
        return space

    def size(self, params: Params) -> ModelSize | None:
        """The size of the model at this point, over all of a sample's windows. None if the point has no model."""
        plan = self._plan
        hp = TrialParameters.at(plan, params)
        try:
            size = source_for(self._workspace, self._prepared_plan(hp, params)).size(params)
        except (NoModelError, ImpossiblePointError):
            return None
        windows = len(preparation_at(plan.compiled, params).window_starts(plan.info))
        if size is None:
            return None
        return size.on_windows(windows)

    def _prepared_plan(self, hp: TrialParameters, params: Params) -> SearchPlan:
        """The plan for the samples as this point's network gets them."""
        plan = self._plan
        if not plan.spec.has_pipeline:
            info = preparation_at(plan.compiled, params).info(plan.info)
            if info is plan.info:
                return plan
            return plan.on_prepared(info)
        pipeline = Pipeline(self._workspace, plan, hp)
        samples = probe_samples(plan.info)
        self._workspace.show_life()
        try:
            pipeline.declare(samples)
            return plan.on_prepared(pipeline.info(samples))
        except (PointError, OutOfRangeError) as error:
            raise NoModelError(str(error)) from error
