"""The spec's `training` section, once every searched value has been chosen."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cnntune.spec.base import CodeReference, Strict
from cnntune.spec.errors import InputError, suggest
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.evolution import Genetic
from cnntune.spec.sections.preparation import Preparation
from cnntune.spec.sections.quantities import NO_SWITCH, Fraction, NotNegative, Positive, Proportion

Count = Annotated[int, Field(ge=1, le=1_000_000), NO_SWITCH]


class _Optimizer(Strict):
    """Keras' own names, arguments and defaults."""

    learning_rate: Positive = 1e-3
    """The step size, before any schedule."""
    weight_decay: NotNegative | None = None
    """Each step first takes `learning_rate * weight_decay` of every weight away."""
    clipnorm: Positive | None = None
    """The largest norm of each weight's gradient."""
    clipvalue: Positive | None = None
    """The largest value in any gradient."""
    global_clipnorm: Positive | None = None
    """The largest norm of all gradients together."""

    @model_validator(mode="after")
    def _clips_one_way(self) -> Self:
        if sum(limit is not None for limit in (self.clipnorm, self.clipvalue, self.global_clipnorm)) > 1:
            raise ValueError("Give only one of clipnorm, clipvalue and global_clipnorm.")
        return self


class _TwoMoments(_Optimizer):
    beta_1: Fraction = 0.9
    beta_2: Fraction = 0.999
    epsilon: Positive = 1e-7


class Adam(_TwoMoments):
    """The arguments of `keras.optimizers.Adam`."""

    type: Literal["Adam"] = "Adam"
    amsgrad: bool = False


class AdamW(_TwoMoments):
    """The arguments of `keras.optimizers.AdamW`."""

    type: Literal["AdamW"] = "AdamW"
    weight_decay: NotNegative = 0.004
    amsgrad: bool = False


class Adamax(_TwoMoments):
    """The arguments of `keras.optimizers.Adamax`."""

    type: Literal["Adamax"] = "Adamax"


class Nadam(_TwoMoments):
    """The arguments of `keras.optimizers.Nadam`."""

    type: Literal["Nadam"] = "Nadam"


class SGD(_Optimizer):
    """The arguments of `keras.optimizers.SGD`."""

    type: Literal["SGD"] = "SGD"
    learning_rate: Positive = 1e-2
    momentum: Proportion = 0.0
    nesterov: bool = False


class RMSprop(_Optimizer):
    """The arguments of `keras.optimizers.RMSprop`."""

    type: Literal["RMSprop"] = "RMSprop"
    rho: Fraction = 0.9
    momentum: Fraction = 0.0
    epsilon: Positive = 1e-7
    centered: bool = False


class Adagrad(_Optimizer):
    """The arguments of `keras.optimizers.Adagrad`."""

    type: Literal["Adagrad"] = "Adagrad"
    initial_accumulator_value: NotNegative = 0.1
    epsilon: Positive = 1e-7


class Adadelta(_Optimizer):
    """The arguments of `keras.optimizers.Adadelta`."""

    type: Literal["Adadelta"] = "Adadelta"
    rho: Fraction = 0.95
    epsilon: Positive = 1e-7


class Lion(_Optimizer):
    """The arguments of `keras.optimizers.Lion`."""

    type: Literal["Lion"] = "Lion"
    beta_1: Annotated[float, Field(gt=0, le=1)] = 0.9
    beta_2: Fraction = 0.99


Optimizer = Adam | AdamW | Adamax | Nadam | SGD | RMSprop | Adagrad | Adadelta | Lion
OPTIMIZERS = ("Adam", "AdamW", "Adamax", "Nadam", "SGD", "RMSprop", "Adagrad", "Adadelta", "Lion")


class Schedule(Strict):
    """How the learning rate changes, step by step, over `training.epochs`."""

    type: Literal["constant", "cosine", "linear", "exponential", "step", "plateau"] = "constant"
    """After any warm-up, `cosine` and `linear` fall until the last epoch, `exponential` falls smoothly and `step` at
    once, and `plateau` falls when the objective stalls.
    """
    warmup_epochs: NotNegative = 0.0
    """The rate first rises in a line from zero over this many epochs, which may be a fraction."""
    final_fraction: Proportion = 0.0
    """For cosine and linear: the share of the learning rate that is left at the end. For plateau: the least share."""
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.9
    """For exponential and step: what the rate is multiplied by in each `decay_epochs`."""
    decay_epochs: Positive = 1.0
    """For exponential and step: the epochs in which the rate falls once."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """For plateau: what the rate is multiplied by after `patience` epochs in a row without a gain in the objective."""
    patience: Count = 2
    """For plateau: how many epochs may pass without a gain."""
    min_delta: NotNegative = 0.0
    """For plateau: a smaller change is no gain."""

    @field_validator("type", mode="before")
    @classmethod
    def _as_keras_calls_it(cls, value: Any) -> Any:
        """Stored specs keep `training` as it was written, so some have these names."""
        if value in ("reduce_on_plateau", "ReduceLROnPlateau"):
            return "plateau"
        return value

    @property
    def is_constant(self) -> bool:
        return self.type == "constant" and not self.warmup_epochs


class Augmentation(Strict):
    """Random changes to each training sample. All are off unless given."""

    flip: Literal["none", "horizontal", "vertical", "horizontal_and_vertical"] = "none"
    """Mirrors half of the samples. For sound and sequences, `horizontal` reverses time."""
    shift: Fraction = 0.0
    """Moves a sample by up to this share of its size, each way. Sequences and audio move in time."""
    crop: Fraction = 0.0
    """Cuts up to this share off an image's height and width, and enlarges the rest."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Turns an image by up to this many degrees, each way."""
    brightness: Proportion = 0.0
    """Multiplies an image by 1, give or take up to this much."""
    contrast: Proportion = 0.0
    """The same for its contrast."""
    saturation: Proportion = 0.0
    """The same for its saturation."""
    mixup: NotNegative = 0.0
    """Blends pairs of samples and their labels, in shares drawn from Beta(mixup, mixup)."""
    time_mask: Fraction = 0.0
    """Hides a band of up to this share of the first axis: time, or an image's rows."""
    frequency_mask: Fraction = 0.0
    """Hides a band of up to this share of the second axis: frequency, a sequence's channels, or an image's columns."""

    @field_validator("flip", mode="before")
    @classmethod
    def _flip_as_switch(cls, value: Any) -> Any:
        if value is True:
            return "horizontal"
        if value is False:
            return "none"
        return value


class EarlyStopping(Strict):
    """Ends a trial whose objective has stopped improving."""

    patience: Count = 3
    """The number of epochs in a row without a gain."""
    min_delta: NotNegative = 0.0
    """A smaller change is no gain."""
    start_from_epoch: Annotated[int, Field(ge=0)] = 0
    """This many first epochs are not looked at."""
    monitor: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """A metric to go by in place of the objective, such as val_loss."""


class Recipe(Strict):
    """The spec's `training` section for one point: how its trial is trained."""

    method: Literal["gradient", "genetic"] = "gradient"
    """`genetic` evolves the weights, for a score that has no gradient."""
    engine: Literal["auto", "keras", "fast"] = "auto"
    """`keras` is plain `model.fit`. `fast` gives the same result sooner, but takes only models that it understands."""
    epochs: Annotated[int, Field(ge=1, le=100_000), NO_SWITCH] = 10
    """Each sees every training sample once, in a new order."""
    batch_size: Count | Literal["auto"] = 32
    """`auto` takes the smallest that is nearly as fast as any."""
    steps_per_execution: Count | Literal["auto"] = "auto"
    """The steps between progress reports. It never changes the result."""
    optimizer: Annotated[Optimizer, Field(discriminator="type")] = Field(default_factory=Adam)
    """A name, or `{type: NAME, ...}` with Keras' own arguments and defaults. Left out, it is Adam."""
    schedule: Schedule = Field(default_factory=Schedule)
    """How the learning rate changes: a type's name, or a mapping."""
    preparation: Preparation = Field(default_factory=Preparation)
    """The spectrogram or the windows that the network sees."""
    pipeline: CodeReference | None = None
    """`file.py:name` of a function from `hp`, a `tf.data.Dataset` of single samples and `training` to another."""
    callbacks: CodeReference | None = None
    """`file.py:name` of a function that gives a list of Keras callbacks. Such trials are never paused, and after a kill
    the callbacks start afresh.
    """
    augmentation: Augmentation = Field(default_factory=Augmentation)
    """Random changes to each training sample. They are no part of the delivered model."""
    label_smoothing: Fraction = 0.0
    """The share of each training label that is spread over all classes."""
    focal_gamma: Annotated[float, Field(ge=0, le=10), NO_SWITCH] = 0.0
    """Above 0 the training loss is focal: the surer a right answer, the less it counts. 2 is usual."""
    class_weights: Literal["none", "balanced"] | dict[str, NotNegative] = "none"
    """Weighs each class's training loss: `balanced`, or by name as in `{cat: 2}`. Not for tags or regression."""
    early_stopping: EarlyStopping | None = None
    """`true` or a mapping: ends a trial that has stopped improving."""
    mixed_precision: bool | Literal["auto"] = "auto"
    """Computes in 16 bits and keeps the weights in 32. `auto` does so where the device gains from it."""
    xla: bool | Literal["auto"] = "auto"
    """Compiles the step with XLA. `auto` does so on a GPU where it is measured to be faster."""
    genetic: Genetic = Field(default_factory=Genetic)
    """The settings of `method: genetic`."""

    def softens_labels(self, info: DatasetInfo) -> bool:
        """Then the task's own loss takes the place of a compiled model's, which may need whole labels."""
        return info.rules.has_classes and any((self.label_smoothing, self.augmentation.mixup, self.focal_gamma))

    def check(self, info: DatasetInfo) -> None:
        """Raises InputError for what this data set cannot be trained with."""
        if info.rules.is_independent and self.class_weights != "none":
            raise InputError("This needs one class for each sample, but these have tags.", "training.class_weights")
        if not info.rules.has_classes and (self.label_smoothing or self.class_weights != "none"):
            key = "label_smoothing" if self.label_smoothing else "class_weights"
            raise InputError("The targets are numbers, not classes. Leave this out.", f"training.{key}")
        if self.focal_gamma and (not info.rules.has_classes or self.method == "genetic"):
            raise InputError("This needs classes or tags, and training by gradient.", "training.focal_gamma")
        self._check_class_weights(info)
        self.preparation.check(info)
        if info.is_prepared or not (self.pipeline or self.preparation.makes_spectrogram):
            self._check_augmentation(info)

    def _check_class_weights(self, info: DatasetInfo) -> None:
        if not isinstance(self.class_weights, dict):
            return
        for name in self.class_weights:
            if name not in info.classes:
                message = f"No class is called {name!r}. {suggest(name, info.classes)}"
                raise InputError(message, "training.class_weights")

    def _check_augmentation(self, info: DatasetInfo) -> None:
        for key, axes in (("crop", 3), ("rotation", 3), ("frequency_mask", 2)):
            if getattr(self.augmentation, key) and len(info.shape) < axes:
                message = f"This needs samples with {axes} axes, but these have shape {info.shape}. Leave it out."
                raise InputError(message, f"training.augmentation.{key}")

    @model_validator(mode="after")
    def _prepares_one_way(self) -> Self:
        if self.pipeline and not self.preparation.is_idle:
            raise ValueError("Give `pipeline` or `preparation`, not both.")
        if self.method == "genetic" and (self.pipeline or self.callbacks or self.preparation.window):
            raise ValueError("`method: genetic` takes no pipeline, callbacks or windows. Remove them.")
        return self

    @field_validator("optimizer", mode="before")
    @classmethod
    def _optimizer_by_name(cls, value: Any) -> Any:
        """A name alone stands for `{type: NAME}`, in any letter case."""
        if isinstance(value, str):
            value = {"type": value}
        if not isinstance(value, dict):
            return value
        name = value.get("type", "Adam")
        by_lower_case = {known.lower(): known for known in OPTIMIZERS}
        return {**value, "type": by_lower_case.get(str(name).lower(), name)}

    @field_validator("schedule", mode="before")
    @classmethod
    def _schedule_by_name(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _stopping_as_switch(cls, value: Any) -> Any:
        if value is True:
            return {}
        if value is False:
            return None
        return value
