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
    weight_decay: NotNegative | None = None
    """Each step first takes `learning_rate * weight_decay` of every weight away."""
    clipnorm: Positive | None = None
    clipvalue: Positive | None = None
    global_clipnorm: Positive | None = None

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
    type: Literal["Adam"] = "Adam"
    amsgrad: bool = False


class AdamW(_TwoMoments):
    type: Literal["AdamW"] = "AdamW"
    weight_decay: NotNegative = 0.004
    amsgrad: bool = False


class Adamax(_TwoMoments):
    type: Literal["Adamax"] = "Adamax"


class Nadam(_TwoMoments):
    type: Literal["Nadam"] = "Nadam"


class SGD(_Optimizer):
    type: Literal["SGD"] = "SGD"
    learning_rate: Positive = 1e-2
    momentum: Proportion = 0.0
    nesterov: bool = False


class RMSprop(_Optimizer):
    type: Literal["RMSprop"] = "RMSprop"
    rho: Fraction = 0.9
    momentum: Fraction = 0.0
    epsilon: Positive = 1e-7
    centered: bool = False


class Adagrad(_Optimizer):
    type: Literal["Adagrad"] = "Adagrad"
    initial_accumulator_value: NotNegative = 0.1
    epsilon: Positive = 1e-7


class Adadelta(_Optimizer):
    type: Literal["Adadelta"] = "Adadelta"
    rho: Fraction = 0.95
    epsilon: Positive = 1e-7


class Lion(_Optimizer):
    type: Literal["Lion"] = "Lion"
    beta_1: Annotated[float, Field(gt=0, le=1)] = 0.9
    beta_2: Fraction = 0.99


Optimizer = Adam | AdamW | Adamax | Nadam | SGD | RMSprop | Adagrad | Adadelta | Lion
OPTIMIZERS = ("Adam", "AdamW", "Adamax", "Nadam", "SGD", "RMSprop", "Adagrad", "Adadelta", "Lion")


class Schedule(Strict):
    """How the learning rate changes, step by step, over `training.epochs`."""

    type: Literal["constant", "cosine", "linear", "exponential", "step", "plateau"] = "constant"
    warmup_epochs: NotNegative = 0.0
    """The rate first rises in a line from zero over this many epochs, which may be a fraction."""
    final_fraction: Proportion = 0.0
    """For cosine and linear: the share of the learning rate that is left at the end. For plateau: the least share."""
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.9
    """For exponential and step: what the rate is multiplied by in each `decay_epochs`."""
    decay_epochs: Positive = 1.0
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """For plateau: what the rate is multiplied by after `patience` epochs in a row without a gain in the objective."""
    patience: Count = 2
    min_delta: NotNegative = 0.0
    """For plateau: a smaller change is no gain."""

    @field_validator("type", mode="before")
    @classmethod
    def _as_keras_calls_it(cls, value: Any) -> Any:
        return "plateau" if value in ("reduce_on_plateau", "ReduceLROnPlateau") else value

    @property
    def is_constant(self) -> bool:
        return self.type == "constant" and not self.warmup_epochs


class Augmentation(Strict):
    """Random changes to each training sample. All are off unless given."""

    flip: Literal["none", "horizontal", "vertical", "horizontal_and_vertical"] = "none"
    shift: Fraction = 0.0
    """Moves a sample by up to this share of its size, each way. Sequences and audio move in time."""
    crop: Fraction = 0.0
    """Cuts up to this share off an image's height and width, and enlarges the rest."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Up to this many degrees, each way."""
    brightness: Proportion = 0.0
    """Multiplies an image by 1, give or take up to this much. `contrast` and `saturation` are read alike."""
    contrast: Proportion = 0.0
    saturation: Proportion = 0.0
    mixup: NotNegative = 0.0
    """Blends pairs of samples and their labels, in shares drawn from Beta(mixup, mixup)."""
    time_mask: Fraction = 0.0
    """Hides a band of up to this share of the first axis: time, or an image's rows."""
    frequency_mask: Fraction = 0.0
    """Hides a band of up to this share of the second axis: frequency, a sequence's channels, or an image's columns."""

    @field_validator("flip", mode="before")
    @classmethod
    def _flip_as_switch(cls, value: Any) -> Any:
        return ("horizontal" if value else "none") if isinstance(value, bool) else value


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
    method: Literal["gradient", "genetic"] = "gradient"
    engine: Literal["auto", "keras", "fast"] = "auto"
    """`keras` is plain `model.fit`. `fast` gives the same result sooner, but takes only models that it understands."""
    epochs: Annotated[int, Field(ge=1, le=100_000), NO_SWITCH] = 10
    batch_size: Count | Literal["auto"] = 32
    steps_per_execution: Count | Literal["auto"] = "auto"
    """Steps for each Python call: how often progress is reported and a cancel is noticed."""
    optimizer: Annotated[Optimizer, Field(discriminator="type")] = Field(default_factory=Adam)
    schedule: Schedule = Field(default_factory=Schedule)
    preparation: Preparation = Field(default_factory=Preparation)
    pipeline: CodeReference | None = None
    """`file.py:name` of a function from `hp`, a `tf.data.Dataset` of single samples and `training` to another."""
    callbacks: CodeReference | None = None
    """`file.py:name` of a function that gives a list of Keras callbacks."""
    augmentation: Augmentation = Field(default_factory=Augmentation)
    label_smoothing: Fraction = 0.0
    focal_gamma: Annotated[float, Field(ge=0, le=10), NO_SWITCH] = 0.0
    """Above 0 the training loss is focal: the surer a right answer, the less it counts. 2 is usual."""
    class_weights: Literal["none", "balanced"] | dict[str, NotNegative] = "none"
    """Weighs each class's training loss: inversely to its size, or by class name (1 where left out)."""
    early_stopping: EarlyStopping | None = None
    mixed_precision: bool | Literal["auto"] = "auto"
    """Computes in 16 bits and keeps the weights in 32. `auto` does so where the device gains from it."""
    xla: bool | Literal["auto"] = "auto"
    """Compiles the step with XLA. `auto` does so on a GPU where it is measured to be faster."""
    genetic: Genetic = Field(default_factory=Genetic)
    """Read only with `method: genetic`."""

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
        for name in self.class_weights if isinstance(self.class_weights, dict) else ():
            if name not in info.classes:
                raise InputError(
                    f"No class is called {name!r}. {suggest(name, info.classes)}", "training.class_weights"
                )
        self.preparation.check(info)
        if info.is_prepared or not (self.pipeline or self.preparation.makes_spectrogram):
            self._check_augmentation(info)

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
        value = {"type": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        name = value.get("type", "Adam")
        return {**value, "type": next((known for known in OPTIMIZERS if known.lower() == str(name).lower()), name)}

    @field_validator("schedule", mode="before")
    @classmethod
    def _schedule_by_name(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _stopping_as_switch(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value
