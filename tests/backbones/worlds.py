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


@dataclass
class World(SimulatedPhotos):
    """Each factor multiplies the error."""

    error: float = 0.2
    strong: float = 0.6
    zoomed: float = 1.1
    tuned: float = 1.1
    scratch: float = 4.0
    info: object = PHOTOS
    sections: dict = field(default_factory=dict)

    def make_plan(self):
        search = {"max_minutes": self.minutes, "seed": self.seed, **self.sections.get("search", {})}
        return plan_of(info=self.info, **self.sections | {"search": search})

    def true_error(self, params):
        model, epochs = self.plan.source.model(params), self.plan.recipe(params).epochs
        if model is None:
            return min(self.error * self.scratch, 0.85)
        errors = sorted(self._error_of(each, self.plan.recipe(params)) for each in model.backbones)
        helped = math.prod(1 - 0.1 * (errors[0] / other) ** 3 for other in errors[1:])
        return min(
            errors[0]
            * helped
            * model.head.share ** (-0.35 if epochs == 1 else -0.6)
            * (1 + (epochs > 1) * 0.5 / epochs),
            0.85,
        )

    def validation_error(self, params):
        return self.true_error(params) * Random(f"{self.seed}{point_key(params)}").lognormvariate(0, 0.04)

    def _error_of(self, backbone, recipe):
        error = self.error * (224 / backbone.resolution) ** 0.6 * self.zoomed ** min(2 * (backbone.zoom - 1), 1.2)
        if backbone.fine_tune:
            best_rate = 2e-3 if backbone.has_live_norms else 2e-4
            depth = 1 if backbone.fine_tune == "all" else min(backbone.fine_tune / 6, 1)
            error *= self.tuned**depth * (1 + 0.15 * math.log(recipe.optimizer.learning_rate / best_rate) ** 2)
        return error * (1 if "mobilenet" in backbone.name else self.strong)
