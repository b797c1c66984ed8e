"""Made-up photo sets, on which the real policy runs with a simulated clock.

Their errors follow other formulas than the policy's own, with luck that depends only on the point.
"""

import math
from dataclasses import dataclass, field
from random import Random

from benchmarks.replay_backbones import SimulatedPhotos
from cnntune.spec.language.space import point_key
from tests.spec.plans import info_of, plan_of

PHOTOS = info_of((224, 224, 3), samples=3000)
WORST_ERROR = 0.85


@dataclass
class World(SimulatedPhotos):
    """A photo set on which a frozen MobileNet at 224 pixels has the error rate `error`.

    The next four fields are factors on that error.
    """

    error: float = 0.2
    strong: float = 0.6
    """For any other backbone."""
    zoomed: float = 1.1
    """For a zoom of 1.5."""
    tuned: float = 1.1
    """For a deep fine-tuning at the best learning rate."""
    scratch: float = 4.0
    """For a network from scratch."""
    info: object = PHOTOS
    sections: dict = field(default_factory=dict)

    def make_plan(self):
        search = {"max_minutes": self.minutes, "seed": self.seed, **self.sections.get("search", {})}
        return plan_of(info=self.info, **self.sections | {"search": search})

    def true_error(self, params):
        model = self.plan.source.model(params)
        recipe = self.plan.recipe(params)
        if model is None:
            return min(self.error * self.scratch, WORST_ERROR)
        best, *others = sorted(self._error_of(each, recipe) for each in model.backbones)
        # Each further backbone helps, the more so the closer it is to the best.
        error = best * math.prod(1 - 0.1 * (best / other) ** 3 for other in others)
        if recipe.epochs == 1:
            error *= model.head.share**-0.35
        else:
            error = error * model.head.share**-0.6 * (1 + 0.5 / recipe.epochs)
        return min(error, WORST_ERROR)

    def validation_error(self, params):
        return self.true_error(params) * Random(f"{self.seed}{point_key(params)}").lognormvariate(0, 0.04)

    def _error_of(self, backbone, recipe):
        error = self.error * (224 / backbone.resolution) ** 0.6 * self.zoomed ** min(2 * (backbone.zoom - 1), 1.2)
        if backbone.fine_tune:
            best_rate = 2e-3 if backbone.has_live_norms else 2e-4
            depth = 1 if backbone.fine_tune == "all" else min(backbone.fine_tune / 6, 1)
            error *= self.tuned**depth * (1 + 0.15 * math.log(recipe.optimizer.learning_rate / best_rate) ** 2)
        if "mobilenet" not in backbone.name:
            error *= self.strong
        return error
