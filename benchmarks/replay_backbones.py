"""Runs the real policy for backbones on a simulated clock. Times follow other formulas than the policy's own."""

from dataclasses import dataclass
from itertools import product

from benchmarks.replay_clock import Run, Simulation
from cnntune.spec.decisions import Estimate
from cnntune.spec.errors import InputError
from cnntune.spec.network.nearest import size_at
from cnntune.worker.search.policy import Problem
from cnntune.worker.search.registry import policy_for


@dataclass(kw_only=True)
class SimulatedPhotos:
    """A subclass gives `make_plan()`, and `validation_error(params)` for a point that is trained to its end."""

    speed: float = 1.0
    """1 is a core with AVX2."""
    heavy_speed: float = 1.0
    """Of large backbones, beside the others."""
    minutes: float | None = 3
    workers: int = 2
    seed: int = 0

    def __post_init__(self):
        self.plan = self.make_plan()
        self.problem = Problem(self.plan.space, True, self.seed, self.estimate)
        self._ready_at = {}

    def search(self, **settings):
        seconds = self.minutes and 60 * self.minutes
        policy = policy_for(self.plan, self.problem)
        self.simulation = Simulation(policy, self, self.workers, max_seconds=seconds, **settings)
        return self.simulation.run()

    def estimate(self, params):
        try:
            size = size_at(self.plan, params)
        except InputError:
            return None
        is_allowed = not self.plan.exceeded_limit(size)
        return Estimate(self.plan.recipe(params).epochs, size.flops, size.parameter_count) if is_allowed else None

    def model(self, trial):
        return self.plan.source.model(trial.params)

    def winner(self):
        return max((trial for trial in self.simulation.trials if trial.curve), key=lambda trial: max(trial.curve))

    def run(self, params):
        model, epochs = self.plan.source.model(params), self.plan.recipe(params).epochs
        error = self.validation_error(params)
        curve = [1 - min(error * (epochs / epoch) ** 0.4, 0.9) for epoch in range(1, epochs + 1)]
        samples = self.plan.info.samples * (0.7 * (model.head.share if model else 1) + 0.2)
        if model is None:
            return Run(curve, [samples * self.plan.blueprint(params).flops / 1.2e10 / self.speed] * epochs)
        tuned = sum(0.002 + each.tuned.size.flops / 2e10 for each in model.backbones if each.fine_tune)
        passes = len(model.head.averaged_mirrors)
        seconds = [(0.75 + 0.05 * passes) * samples * tuned / self.speed] * epochs
        seconds[0] += self._wait_for_features(model, samples) + (1 + 7 * bool(tuned)) / self.speed
        milliseconds = 1000 * passes * sum(map(self._frozen_seconds, model.backbones)) if model.is_solved else 0.0
        return Run(curve, seconds, inference_ms=milliseconds)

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
        for each, mirror in product(model.backbones, model.head.mirrors):
            done, at = self._ready_at.get(key := (each.frozen, each.zoom, each.fit, mirror), (0, now))
            ready = max(ready, at) + max(samples - done, 0) * self._frozen_seconds(each) / sharers
            self._ready_at[key] = max(done, samples), ready
        return ready - now
