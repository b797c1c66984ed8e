"""Predicts how long backbones take on this search's workers and data: from FLOPs at first, then from trials."""

from collections.abc import Sequence

from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.sections import FEWEST_OF_A_CLASS, ChosenBackbone
from cnntune.spec.backbones.stretch import Stretch
from cnntune.spec.plan import SearchPlan
from cnntune.worker.search.policy import Start, TrialView

Sides = dict[str, int]
"""The resolution of each backbone in a model."""

_LIGHT_FLOPS_A_SECOND, _HEAVY_FLOPS_A_SECOND = 9.5e10, 1.25e11
"""On one core with bfloat16. Depthwise networks are limited by memory, and the others by arithmetic."""
_HEAVY_FLOPS = 2e9
_LIGHT_WITHOUT_BFLOAT16, _HEAVY_WITHOUT_BFLOAT16 = 1.3, 1.9
_SECONDS_A_SAMPLE = 3e-4
_TRAINING_FLOPS_A_SECOND = 1e10
"""In forward FLOPs: TensorFlow's step, with its gradients."""
_STEP_SECONDS = 4.0
"""To load a backbone and solve a head."""


def sides_of(trial: TrialView | Start) -> Sides:
    return {name: side for name, side in trial.params.items() if name in CATALOGUE and side}


class Pace:
    def __init__(self, plan: SearchPlan, frozen: Sequence[TrialView], workers: int) -> None:
        info, shares, own = plan.info, plan.spec.dataset, plan.info.own_split
        drawn = 0 if "validation" in own else own.get("train", info.samples)
        self._validation = own.get("validation", shares.validation * drawn)
        self._test = own.get("test", shares.test * drawn) if shares.test else 0
        self.train = max(
            own.get("train", info.samples) - shares.validation * drawn - self._test * ("test" not in own), 1
        )
        self._fewest = FEWEST_OF_A_CLASS * len(info.classes)
        self._workers = workers
        timed = [trial for trial in frozen if trial.inference_ms]
        self._has_bfloat16 = not timed or timed[-1].mixed_precision
        # A backbone's own newest measurement, or else that of one as heavy, or else that of any.
        self._slowness: dict[str | bool | None, float] = {}
        for trial in timed:
            sides = sides_of(trial)
            slowness = trial.inference_ms / 1000 / sum(map(self._expected, sides, sides.values()))
            chief = max(sides, key=lambda name: _flops(name, sides[name]))
            self._slowness |= dict.fromkeys([None, _is_heavy(chief), chief], slowness)

    def frozen(self, name: str, side: int, share: float, *, probe: bool = False) -> float:
        """Seconds for a backbone's features, with all workers at it. A probe leaves out the test samples."""
        samples = (
            min(max(share * self.train, self._fewest), self.train) + self._validation + (0 if probe else self._test)
        )
        return _STEP_SECONDS + samples * self._a_sample(name, side) / self._workers

    def epoch(self, backbone: ChosenBackbone) -> float:
        """Seconds for one worker to fine-tune with augmentation."""
        forward = self._a_sample(backbone.name, backbone.resolution)
        tuned = backbone.tuned.size.flops / _TRAINING_FLOPS_A_SECOND * self._slowness.get(None, 1.0)
        return (forward + tuned) * (self.train + self._validation / 3)

    def testing(self, name: str, side: int) -> float:
        return self._test * self._a_sample(name, side) / self._workers

    def _a_sample(self, name: str, side: int) -> float:
        known = (self._slowness[key] for key in (name, _is_heavy(name), None) if key in self._slowness)
        return self._expected(name, side) * next(known, 1.0)

    def _expected(self, name: str, side: int) -> float:
        if _is_heavy(name):
            rate = _HEAVY_FLOPS_A_SECOND / (1 if self._has_bfloat16 else _HEAVY_WITHOUT_BFLOAT16)
        else:
            rate = _LIGHT_FLOPS_A_SECOND / (1 if self._has_bfloat16 else _LIGHT_WITHOUT_BFLOAT16)
        return _SECONDS_A_SAMPLE + _flops(name, side) / rate


def _is_heavy(name: str) -> bool:
    return _flops(name, 224) >= _HEAVY_FLOPS


def _flops(name: str, side: int) -> int:
    return Stretch(name, CATALOGUE[name].side(side)).size.flops
