"""Predicts how long work takes on this search's workers: from FLOPs at first, then from what trials measured.

The constants describe a reference machine, one CPU core with AVX2. A *slowness* is how many times as long this search's
workers take. There is one for each architecture's frozen pass, and one for training.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.backbones.sections import ChosenBackbone
from cnntune.spec.plan import SearchPlan
from cnntune.worker.search.policy import TrialSnapshot
from cnntune.worker.search.pretrained.candidates import Candidate, SplitSizes, Tried

# A frozen backbone's pass.
_FROZEN_FLOPS_A_SECOND = 6.5e10
_OVERHEAD_SECONDS = 5e-4
"""Of one sample in a frozen pass, and of one step in training."""
_LOADING_SECONDS_A_WEIGHT = 6e-8

# Training by gradient descent.
_TRAINING_FLOPS_A_SECOND = 1.9e10
"""In forward FLOPs: TensorFlow's step, with its gradients."""
_UPDATE_SECONDS_A_WEIGHT = 2e-8
"""Of each step, whatever the batch."""
_FORWARD_SHARE = 0.27
"""The forward pass's share of a training step's time."""
_TRACING_SECONDS = 3.5
_AUTO_BATCH = 32
"""Stands for a batch size that the trainer chooses."""

# Solving a head.
_SOLVING_SECONDS = 0.4
_SOLVING_FLOPS_A_SECOND = 4e10
_READING_SECONDS_A_FEATURE = 3e-8

# Delivering the winner.
_REFIT_FACTOR = 1.3
"""A refit learns from the validation samples too, and so takes longer than the trial did."""
_REVIEW_SOLVES = 2
"""The review of the labels takes about as long as solving so many more heads."""
_EXPORT_SECONDS = 4.0
_EXPORT_SECONDS_A_WEIGHT = 1e-7
_CONVERSION_SECONDS = 4.0
_CONVERSION_SECONDS_A_WEIGHT = 4e-7
_INTEGER_CONVERSIONS = 3
"""Making an integer file takes as long as so many plain conversions."""
_CALIBRATION_SAMPLES = 768
"""An integer file's head is fitted again on so many samples."""
_CALIBRATION_PASSES = 1.2
"""That fit takes as long as so many runs of the file on those samples."""

# Guesses at a slowness that has not been measured, from that of a light backbone.
_HEAVY_WEIGHTS = 1e7
"""An architecture with more weights is heavy, and any other is light."""
_HEAVY_WITH_BFLOAT16 = 0.7
"""bfloat16 helps large matrix products the most, so heavy backbones gain more than a light one showed."""
_TRAINING_WITH_BFLOAT16 = 1.5
"""bfloat16 does not help training, which lacks the gain that a light backbone showed."""

# The standard deviation of the logarithm of a predicted time, with its slowness measured and without.
_TIMED_DEVIATION = 0.04
_UNTIMED_DEVIATION = 0.13
_TRAINING = "training"
"""The key of training's slowness, beside those of the architectures."""


class Duration(NamedTuple):
    """How long the parts of one candidate's work take."""

    features: tuple[float, ...]
    """One worker's seconds for each frozen pass. Workers can share these, and later trials find them cached."""
    own: float
    """One worker's seconds for solving its head, and for any training."""
    delivery: float
    """The wall-clock seconds that follow if it wins: the test split, any refit, and the export."""
    measures: frozenset[str]
    """The slownesses that running it would measure."""


class Durations:
    """The time that any candidate would take, given the speeds that trials measured and the features they cached."""

    def __init__(self, plan: SearchPlan, sizes: SplitSizes, tried: Tried, workers: int) -> None:
        self._plan = plan
        self._sizes = sizes
        self._workers = workers
        self._measured: dict[str, float] = {}
        """The slowness of each architecture that has run, and of training."""
        self._light_slowness = 1.0
        """Of the light backbone that was timed last. It also stands for the machine's speed in general."""
        self._heavy_slowness: float | None = None
        self.training_slowness = 1.0
        self._cached: dict[object, float] = {}
        """For each key in `Candidate.features`, the share of the samples that is cached, or is about to be."""
        for candidate, trial in tried:
            if trial.inference_ms and candidate.is_solved:
                self._learn_frozen_speed(candidate, trial)
            if trial.curve or trial.state.pending:
                for key in candidate.features:
                    self._cached[key] = max(self._cached.get(key, 0.0), self._needed_share(candidate))
        trained = [(each, trial) for each, trial in tried if trial.curve and not each.is_solved]
        if trained:
            self._learn_training_speed(trained)
        self.of = lru_cache(maxsize=None)(self._predict)
        """Gives a candidate's `Duration`, as if nothing were cached."""

    def uncached(self, candidate: Candidate) -> list[float]:
        """For each of its frozen passes, the seconds of features that are not cached yet."""
        needed = self._needed_share(candidate)
        lacking = (max(1 - self._cached.get(key, 0.0) / needed, 0.0) for key in candidate.features)
        return [seconds * share for seconds, share in zip(self.of(candidate).features, lacking, strict=True)]

    def deviations(self, candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
        """The deviation of each one's log time: now, and (as a matrix) once the candidate of each row has run."""
        unmeasured = sorted({name for each in candidates for name in self.of(each).measures} - self._measured.keys())
        measures = np.array([[name in self.of(each).measures for name in unmeasured] for each in candidates], float)
        # [x, y]: how many of the slownesses that y depends on are still unknown after x.
        still_unknown = (1 - measures) @ measures.T
        return (
            np.where(measures.any(1), _UNTIMED_DEVIATION, _TIMED_DEVIATION),
            np.where(still_unknown, _UNTIMED_DEVIATION, _TIMED_DEVIATION),
        )

    def _predict(self, candidate: Candidate) -> Duration:
        one_fit = self._solving(candidate)
        measures = {each.architecture for each in candidate.backbones}
        if not candidate.is_solved:
            one_fit += self._training(candidate, candidate.recipe.epochs)
            measures = {_TRAINING}
        return Duration(
            features=self._features(candidate),
            own=one_fit * self._plan.spec.fit_count,
            delivery=self._delivery(candidate, one_fit),
            measures=frozenset(measures),
        )

    def _features(self, candidate: Candidate) -> tuple[float, ...]:
        samples = self._training_samples(candidate) + self._sizes.validation
        return tuple(samples * self._frozen_pass(each) + self._loading(each) for each, _ in candidate.frozen_passes)

    def _loading(self, backbone: ChosenBackbone) -> float:
        """Every worker that shares a pass loads the weights for itself."""
        seconds = _LOADING_SECONDS_A_WEIGHT * backbone.frozen.size.parameter_count
        return seconds * self._workers * min(self._light_slowness, 1)

    def _solving(self, candidate: Candidate) -> float:
        """Reading the features, and ridge regression by the smaller of its two Gram matrices."""
        head = candidate.head
        samples = self._training_samples(candidate)
        width = sum(each.whole.size.width for each in candidate.backbones)
        copies = 1.0
        if candidate.is_solved:
            copies = len(head.mirrors) / len(head.averaged_mirrors)
        shorter, longer = sorted((samples * copies, width))
        reading = (samples + self._sizes.validation) * len(head.mirrors) * width * _READING_SECONDS_A_FEATURE
        algebra = shorter**2 * (longer + shorter) / _SOLVING_FLOPS_A_SECOND
        return (_SOLVING_SECONDS + reading + algebra) * self._light_slowness

    def _training(self, candidate: Candidate, epochs: int) -> float:
        """Tracing, the steps of so many epochs, and the forward passes that come before and between them."""
        recipe = candidate.recipe
        samples = self._training_samples(candidate)
        batch = _AUTO_BATCH if recipe.batch_size == "auto" else recipe.batch_size
        a_sample = self._tuned_pass(candidate, steps_a_sample=1 / batch)
        if candidate.is_augmented:
            # An augmented sample is new each time, so its frozen features cannot come from the cache.
            a_sample += sum(map(self._frozen_pass, candidate.backbones))
        validated = epochs * self._sizes.validation * len(candidate.head.averaged_mirrors)
        forwards = (samples + validated) * _FORWARD_SHARE * self._tuned_pass(candidate, steps_a_sample=1 / _AUTO_BATCH)
        return _TRACING_SECONDS * self.training_slowness + epochs * samples * a_sample + forwards

    def _delivery(self, candidate: Candidate, one_fit: float) -> float:
        sizes = self._sizes
        tuned_pass = self._tuned_pass(candidate, steps_a_sample=0.0)
        testing = sizes.test * sum(map(self._frozen_pass, candidate.backbones)) / self._workers
        testing += sizes.test * _FORWARD_SHARE * tuned_pass
        testing *= len(candidate.head.averaged_mirrors)
        refit = 0.0
        if self._is_refitted(candidate):
            refit = _REFIT_FACTOR * one_fit
        export = (_EXPORT_SECONDS + _EXPORT_SECONDS_A_WEIGHT * candidate.parameter_count) * min(self._light_slowness, 1)
        export += self._deploying(candidate)
        # The review of the labels solves its heads on features that any tuned blocks have to give again.
        tuned_features = (sizes.train + sizes.validation) * _FORWARD_SHARE * tuned_pass
        review = _REVIEW_SOLVES * self._solving(candidate) + tuned_features
        return testing + refit + (export + review)

    def _deploying(self, candidate: Candidate) -> float:
        """Converting the model for `search.deploy`, and scoring the file."""
        deploy = self._plan.spec.search.deploy
        if deploy is None:
            return 0.0
        converting = _CONVERSION_SECONDS + _CONVERSION_SECONDS_A_WEIGHT * candidate.parameter_count
        converting *= self._light_slowness
        scored_samples = self._sizes.test
        if deploy.integer:
            calibrating = _CALIBRATION_PASSES * min(self._sizes.train, _CALIBRATION_SAMPLES) * candidate.file_seconds
            converting = _INTEGER_CONVERSIONS * converting + calibrating
            scored_samples += self._sizes.validation
        if deploy.is_selective and self._is_refitted(candidate):
            # Once to try the trial's own file, and again after the refit.
            converting *= 2
        return converting + scored_samples * candidate.file_seconds / self._workers

    def _is_refitted(self, candidate: Candidate) -> bool:
        return self._plan.spec.search.refits_trial_of(candidate.recipe.epochs)

    def _frozen_pass(self, backbone: ChosenBackbone) -> float:
        """Seconds for one sample: by its own architecture's slowness, or else by that of one as heavy."""
        guess = self._light_slowness
        if self._heavy_slowness and _is_heavy(backbone.architecture):
            guess = self._heavy_slowness
        return _reference_seconds(backbone.frozen) * self._measured.get(backbone.architecture, guess)

    def _tuned_pass(self, candidate: Candidate, steps_a_sample: float) -> float:
        """Seconds to train its tuned blocks on one sample, with that sample's share of a step's fixed costs."""
        tuned = [each.tuned.size for each in candidate.backbones if each.fine_tune]
        seconds = sum(
            size.flops / _TRAINING_FLOPS_A_SECOND + size.parameter_count * _UPDATE_SECONDS_A_WEIGHT * steps_a_sample
            for size in tuned
        )
        return (seconds + _OVERHEAD_SECONDS * steps_a_sample) * self.training_slowness

    def _training_samples(self, candidate: Candidate) -> float:
        """How many samples it learns from, with those that a teacher labels."""
        samples = candidate.share * self._sizes.train
        if candidate.teacher:
            samples += self._sizes.unlabelled
        return samples

    def _needed_share(self, candidate: Candidate) -> float:
        """The share of all training and validation samples that it needs features for."""
        sizes = self._sizes
        return (self._training_samples(candidate) + sizes.validation) / (sizes.train + sizes.validation)

    def _learn_frozen_speed(self, candidate: Candidate, trial: TrialSnapshot) -> None:
        """Puts a trial's time a sample down to its largest backbone, as far as any others do not explain it."""
        *others, largest = sorted(candidate.backbones, key=lambda each: each.frozen.size.flops)
        seconds = trial.inference_ms / 1000 / len(candidate.head.averaged_mirrors)
        # At least a third, in case the others' times are guessed too high.
        own_seconds = max(seconds - sum(map(self._frozen_pass, others)), seconds / 3)
        slowness = own_seconds / _reference_seconds(largest.frozen)
        self._measured[largest.architecture] = slowness
        if _is_heavy(largest.architecture):
            self._heavy_slowness = slowness
            return
        self._light_slowness = self.training_slowness = heavy_guess = slowness
        if trial.mixed_precision:
            self.training_slowness *= _TRAINING_WITH_BFLOAT16
            heavy_guess *= _HEAVY_WITH_BFLOAT16
        if self._heavy_slowness is None:
            self._heavy_slowness = heavy_guess

    def _learn_training_speed(self, trained: Tried) -> None:
        """Corrects the guess at training's slowness by the time that these trials took."""
        predicted = sum(self._training(each, len(trial.curve)) for each, trial in trained)
        # A trial's time includes those of its features that were not cached: half are taken off, up to a sixth of it.
        measured = sum(trial.seconds - min(sum(self._features(each)), trial.seconds / 3) / 2 for each, trial in trained)
        self.training_slowness *= measured / predicted
        self._measured[_TRAINING] = self.training_slowness


def _reference_seconds(block_range: BlockRange) -> float:
    """One sample's frozen pass on the reference machine."""
    return _OVERHEAD_SECONDS + block_range.size.flops / _FROZEN_FLOPS_A_SECOND


@cache
def _is_heavy(architecture: str) -> bool:
    return BlockRange(architecture, 224).size.parameter_count > _HEAVY_WEIGHTS
