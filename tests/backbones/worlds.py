"""Made-up photo sets, on which the real policy runs with a simulated clock.

Their errors and times follow other formulas than the policy's own, with luck that depends only on the point.
"""

import math
from dataclasses import dataclass, field
from random import Random

from benchmarks.replay_clock import Run, Simulation
from cnntune.spec.decisions import Estimate
from cnntune.spec.errors import InputError
from cnntune.spec.language.space import point_key
from cnntune.worker.search.policy import Problem
from cnntune.worker.search.registry import policy_for
from tests.spec.plans import info_of, plan_of

PHOTOS = info_of((224, 224, 3), samples=3000)


@dataclass
class World:
    """Each factor multiplies the error."""

    error: float = 0.2
    strong: float = 0.6
    zoomed: float = 1.1
    tuned: float = 1.1
    scratch: float = 4.0
    speed: float = 1.0
    heavy_speed: float = 1.0
    """Of large backbones, beside the others."""
    minutes: float | None = 3
    workers: int = 2
    info: object = PHOTOS
    sections: dict = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self):
        search = {"max_minutes": self.minutes, "seed": self.seed, **self.sections.get("search", {})}
        self.plan = plan_of(info=self.info, **self.sections | {"search": search})
        self.problem = Problem(self.plan.space, True, self.seed, self.estimate)
        self._ready_at = {}

    def search(self, **settings):
        seconds = self.minutes and 60 * self.minutes
        policy = policy_for(self.plan, self.problem)
        self.simulation = Simulation(policy, self, self.workers, max_seconds=seconds, **settings)
        return self.simulation.run()

    def estimate(self, params):
        try:
            size = self.plan.blueprint(params)
        except InputError:
            return None
        is_allowed = not self.plan.exceeded_limit(size.parameter_count, size.flops)
        return Estimate(self.plan.recipe(params).epochs, size.flops, size.parameter_count) if is_allowed else None

    def model(self, trial):
        return self.plan.source.model(trial.params)

    def winner(self):
        return max((trial for trial in self.simulation.trials if trial.curve), key=lambda trial: max(trial.curve))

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

    def run(self, params):
        model, epochs = self.plan.source.model(params), self.plan.recipe(params).epochs
        error = self.true_error(params) * Random(f"{self.seed}{point_key(params)}").lognormvariate(0, 0.04)
        curve = [1 - min(error * (epochs / epoch) ** 0.4, 0.9) for epoch in range(1, epochs + 1)]
        samples = self.info.samples * (0.7 * (model.head.share if model else 1) + 0.2)
        if model is None:
            return Run(curve, [samples * self.plan.blueprint(params).flops / 1.2e10 / self.speed] * epochs)
        tuned = sum(0.002 + each.tuned.size.flops / 1.5e10 for each in model.backbones if each.fine_tune)
        seconds = [0.8 * samples * tuned / self.speed] * epochs
        seconds[0] += self._wait_for_features(model, samples) + (1 + 10 * bool(tuned)) / self.speed
        milliseconds = 1000 * sum(map(self._frozen_seconds, model.backbones)) if model.is_solved else 0.0
        return Run(curve, seconds, inference_ms=milliseconds)

    def _error_of(self, backbone, recipe):
        error = self.error * (224 / backbone.resolution) ** 0.6 * self.zoomed ** min(2 * (backbone.zoom - 1), 1.2)
        if backbone.fine_tune:
            best_rate = 2e-3 if backbone.has_live_norms else 2e-4
            depth = 1 if backbone.fine_tune == "all" else min(backbone.fine_tune / 6, 1)
            error *= self.tuned**depth * (1 + 0.15 * math.log(recipe.optimizer.learning_rate / best_rate) ** 2)
        return error * (1 if "mobilenet" in backbone.name else self.strong)

    def _frozen_seconds(self, backbone):
        speed = self.speed * (1 if "mobilenet" in backbone.name else self.heavy_speed)
        return (4e-4 + backbone.frozen.size.flops / 6e10) / speed

    def _wait_for_features(self, model, samples):
        """Workers that are free join in, as the policy lets them."""
        now, trials = self.simulation.now, self.simulation.trials
        alone = [
            trial for trial in trials if trial.state.pending and not (self.model(trial) and self.model(trial).is_solved)
        ]
        sharers = max(self.workers - len(alone), 1) if model.is_solved else 1
        ready = now
        for each in model.backbones:
            done, at = self._ready_at.get(key := (each.frozen, each.zoom), (0, now))
            ready = max(ready, at) + max(samples - done, 0) * self._frozen_seconds(each) / sharers
            self._ready_at[key] = max(done, samples), ready
        return ready - now
