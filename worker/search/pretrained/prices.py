"""Predicts how long work takes on this search's workers: from FLOPs at first, then from what trials measured."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.backbones.sections import ChosenBackbone
from cnntune.spec.plan import SearchPlan
from cnntune.worker.search.policy import TrialSnapshot
from cnntune.worker.search.pretrained.candidates import Candidate, SplitSizes

# For one core with AVX2. Any other device differs by factors that are measured.
_FROZEN_FLOPS_A_SECOND, _SECONDS_A_SAMPLE = 6.5e10, 5e-4
_TRAINING_FLOPS_A_SECOND = 1.45e10
"""In forward FLOPs: TensorFlow's step, with its gradients."""
_SECONDS_A_WEIGHT = 2e-8
"""Of each step, whatever the batch."""
_FORWARD_SHARE = 0.27
"""Of a training step's time."""
_TRACING_SECONDS = 5.0
_SOLVING_SECONDS, _SOLVING_FLOPS_A_SECOND, _SECONDS_A_FEATURE = 0.4, 4e10, 3e-8
_LOADING_SECONDS_A_WEIGHT, _EXPORT_SECONDS_A_WEIGHT, _EXPORT_SECONDS = 6e-8, 1e-7, 4.0
_CONVERSION_SECONDS, _CONVERSION_SECONDS_A_WEIGHT = 4.0, 4e-7
_CALIBRATION_SAMPLES, _INTEGER_PASSES = 768, 1.2
"""An integer file's head is fitted again on so many samples, which takes so many times as long as the file does."""
_HEAVY_WEIGHTS = 1e7
_HEAVY_WITH_BFLOAT16, _TRAINING_WITH_BFLOAT16 = 0.7, 1.5
"""Beside a light backbone's frozen pass. bfloat16 helps large matrix products the most, and training not at all."""
_TIMED, _UNTIMED = 0.04, 0.13
"""The deviation of the logarithm of a predicted time."""
_AUTO_BATCH = 32
TRAINING = "training"


class Price(NamedTuple):
    """In seconds of one worker."""

    features: tuple[float, ...]
    """For each backbone and mirror image. Workers can share this part, and later trials need not pay it again."""
    own: float
    closing: float
    """In wall-clock seconds, should it win: the test split, any refit, and the export."""
    kinds: frozenset[str]
    """What it measures the speed of: architectures, and training."""


class Prices:
    def __init__(
        self, plan: SearchPlan, sizes: SplitSizes, tried: Sequence[tuple[Candidate, TrialSnapshot]], workers: int
    ) -> None:
        self._plan, self._sizes, self._workers = plan, sizes, workers
        self._slowness: dict[str, float] = {}
        self._general = self._training_guess = 1.0
        self._heavy: float | None = None
        self._cached: dict[object, float] = {}
        for candidate, trial in tried:
            if trial.inference_ms and candidate.is_solved:
                self._learn_frozen(candidate, trial)
            if trial.curve or trial.state.pending:
                for key in candidate.features:
                    self._cached[key] = max(self._cached.get(key, 0.0), self.part_of(candidate))
        timed = [(each, trial) for each, trial in tried if trial.curve and not each.is_solved]
        if timed:
            self._slowness[TRAINING] = self._training_guess
            predicted = sum(self._training(each, len(trial.curve)) for each, trial in timed)
            measured = sum(
                trial.seconds - min(sum(self._features(each)), trial.seconds / 3) / 2 for each, trial in timed
            )
            self._slowness[TRAINING] *= measured / predicted
        self.of = lru_cache(maxsize=None)(self._of)

    @property
    def training_slowness(self) -> float:
        return self._slowness.get(TRAINING, self._training_guess)

    def part_of(self, candidate: Candidate) -> float:
        """The share of all training and validation samples that it needs features for."""
        sizes = self._sizes
        return (self._learned_from(candidate) + sizes.validation) / (sizes.train + sizes.validation)

    def unpaid(self, candidate: Candidate) -> list[float]:
        """For each backbone and mirror image, the seconds of features that are not cached yet."""
        part, prices = self.part_of(candidate), self.of(candidate).features
        lacking = (max(1 - self._cached.get(key, 0.0) / part, 0.0) for key in candidate.features)
        return [price * share for price, share in zip(prices, lacking, strict=True)]

    def doubts(self, candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
        """How uncertain each one's time is: now, and once the candidate of each row has run."""
        names = sorted({kind for each in candidates for kind in self.of(each).kinds} - self._slowness.keys())
        untimed = np.array([[name in self.of(each).kinds for name in names] for each in candidates], float)
        return np.where(untimed.any(1), _UNTIMED, _TIMED), np.where((1 - untimed) @ untimed.T, _UNTIMED, _TIMED)

    def _of(self, candidate: Candidate) -> Price:
        sizes, fits = self._sizes, self._plan.spec.fit_count
        solving = self._solving(candidate)
        own = solving if candidate.is_solved else solving + self._training(candidate, candidate.recipe.epochs)
        testing = sizes.test * sum(map(self._frozen, candidate.backbones)) / self._workers
        testing += sizes.test * _FORWARD_SHARE * self._step(candidate, 0.0)
        testing *= len(candidate.head.averaged_mirrors)
        refit = self._plan.spec.search.refits_trial_of(candidate.recipe.epochs)
        export = (_EXPORT_SECONDS + _EXPORT_SECONDS_A_WEIGHT * candidate.parameter_count) * min(self._general, 1)
        export += self._deploying(candidate)
        # The review of the labels solves twice more, on features that any tuned blocks have to give again.
        export += 2 * solving + (sizes.train + sizes.validation) * _FORWARD_SHARE * self._step(candidate, 0.0)
        kinds = {each.architecture for each in candidate.backbones} if candidate.is_solved else {TRAINING}
        return Price(self._features(candidate), own * fits, testing + 1.3 * own * refit + export, frozenset(kinds))

    def _features(self, candidate: Candidate) -> tuple[float, ...]:
        samples = self._learned_from(candidate) + self._sizes.validation
        return tuple(
            samples * self._frozen(each)
            + _LOADING_SECONDS_A_WEIGHT * each.frozen.size.parameter_count * self._workers * min(self._general, 1)
            for each, _ in candidate.frozen_passes
        )

    def _learned_from(self, candidate: Candidate) -> float:
        """How many samples, with those that a teacher labels."""
        return candidate.share * self._sizes.train + (self._sizes.unlabelled if candidate.teacher else 0)

    def _deploying(self, candidate: Candidate) -> float:
        """Converting it for `search.deploy`, and running the file: once to try it, and again after any refit."""
        if (deploy := self._plan.spec.search.deploy) is None:
            return 0.0
        sizes, is_refitted = self._sizes, self._plan.spec.search.refits_trial_of(candidate.recipe.epochs)
        one = (_CONVERSION_SECONDS + _CONVERSION_SECONDS_A_WEIGHT * candidate.parameter_count) * self._general
        if deploy.integer:
            one = 3 * one + _INTEGER_PASSES * min(sizes.train, _CALIBRATION_SAMPLES) * candidate.file_seconds
        scoring = (sizes.test + deploy.integer * sizes.validation) * candidate.file_seconds / self._workers
        return one * (2 if deploy.is_selective and is_refitted else 1) + scoring

    def _solving(self, candidate: Candidate) -> float:
        """Reading the features, and ridge regression by the smaller of its two Gram matrices."""
        head, samples = candidate.head, self._learned_from(candidate)
        width = sum(each.whole.size.width for each in candidate.backbones)
        copies = len(head.mirrors) / len(head.averaged_mirrors) if candidate.is_solved else 1
        shorter, longer = sorted((samples * copies, width))
        reading = (samples + self._sizes.validation) * len(head.mirrors) * width * _SECONDS_A_FEATURE
        algebra = shorter**2 * (longer + shorter) / _SOLVING_FLOPS_A_SECOND
        return (_SOLVING_SECONDS + reading + algebra) * self._general

    def _training(self, candidate: Candidate, epochs: int) -> float:
        recipe, train = candidate.recipe, self._learned_from(candidate)
        batch = _AUTO_BATCH if recipe.batch_size == "auto" else recipe.batch_size
        step = self._step(candidate, 1 / batch)
        if recipe.augmentation != type(recipe.augmentation)():
            step += sum(map(self._frozen, candidate.backbones))
        validated = epochs * self._sizes.validation * len(candidate.head.averaged_mirrors)
        forwards = (train + validated) * _FORWARD_SHARE * self._step(candidate, 1 / _AUTO_BATCH)
        return _TRACING_SECONDS * self.training_slowness + epochs * train * step + forwards

    def _step(self, candidate: Candidate, steps_a_sample: float) -> float:
        """Seconds to train on one sample."""
        tuned = [each.tuned.size for each in candidate.backbones if each.fine_tune]
        seconds = sum(
            size.flops / _TRAINING_FLOPS_A_SECOND + size.parameter_count * _SECONDS_A_WEIGHT * steps_a_sample
            for size in tuned
        )
        return (seconds + _SECONDS_A_SAMPLE * steps_a_sample) * self.training_slowness

    def _frozen(self, backbone: ChosenBackbone) -> float:
        """Seconds for one sample: by its own architecture's measurement, or else by that of one as heavy."""
        kin = self._heavy if self._heavy and _is_heavy(backbone.architecture) else self._general
        return _unmeasured(backbone.frozen) * self._slowness.get(backbone.architecture, kin)

    def _learn_frozen(self, candidate: Candidate, trial: TrialSnapshot) -> None:
        """A mixture's time is put down to its slowest backbone, as far as the others do not explain it."""
        *others, chief = sorted(candidate.backbones, key=lambda each: each.frozen.size.flops)
        seconds = trial.inference_ms / 1000 / len(candidate.head.averaged_mirrors)
        slowness = max(seconds - sum(map(self._frozen, others)), seconds / 3) / _unmeasured(chief.frozen)
        self._slowness[chief.architecture] = slowness
        if _is_heavy(chief.architecture):
            self._heavy = slowness
            return
        self._general = slowness
        self._training_guess = slowness * (_TRAINING_WITH_BFLOAT16 if trial.mixed_precision else 1)
        self._heavy = self._heavy or slowness * (_HEAVY_WITH_BFLOAT16 if trial.mixed_precision else 1)


def _unmeasured(block_range: BlockRange) -> float:
    return _SECONDS_A_SAMPLE + block_range.size.flops / _FROZEN_FLOPS_A_SECOND


def _is_heavy(architecture: str) -> bool:
    return BlockRange(architecture, 224).size.parameter_count > _HEAVY_WEIGHTS
