"""A user's model trains as it was written: its scaling, its labels, its metrics and its own steps."""

import dataclasses

import keras
import numpy as np
import pytest

from cnntune.spec.errors import InputError
from cnntune.worker.contract import CodeError, FatalSearchError
from cnntune.worker.training.sources.weights import named_arrays
from tests.training.trials import assign, build, split_arrays, train

TOP = """
def top(inputs, x, loss="sparse_categorical_crossentropy", **more):
    model = keras.Model(inputs, Dense(10, "softmax")(Flatten()(Conv2D(4, 3, name="first")(x))))
    model.compile(keras.optimizers.Adam(0.02), loss, **more)
    return model

class Divides(keras.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((1, 1, 1, 1), "ones")
    def call(self, x):
        return ops.conv(x / 255, self.kernel)
"""
SCALINGS = {
    "x": "divided by 255 before the model: values of 0 to 1 ",
    "RandomFlip()(Resizing(12, 12)(x))": "divided by 255 before the model: values of 0 to 1 ",
    "BatchNormalization()(x)": "divided by 255",
    "(x - 0.5) * 2": "divided by 255 before the model: values of -1 to 1 ",
    "Normalization(mean=0.5, variance=0.25)(x)": "divided by 255 before the model: values of -1 to 1 ",
    "x / 255": "its own input: values of 0 to 1 ",
    "Lambda(lambda pixels: pixels / 127.5 - 1)(x)": "its own input: values of -1 to 1 ",
    "Sequential([RandomFlip(), Rescaling(1 / 255)])(x)": "its own input: values of 0 to 1 ",
    "keras.applications.xception.preprocess_input(x)": "its own input: values of -1 to 1 ",
    "keras.applications.vgg16.preprocess_input(Concatenate()([x] * 3))": "its own input: values of -124 to 151 ",
    "Divides()(x)": "its own input: values of 0 to 1 ",
}


def users(code, data, body, rest="", **options):
    code(f"{TOP}\n{rest}\ndef build(hp):\n    x = Input((8, 8, 1))\n    return {body}")
    return assign(data, hypermodel="models.py:build", **options)


@pytest.mark.parametrize("front", SCALINGS)
def test_scaling_is_found_from_what_the_model_computes(trainer, code, ten_digits, front):
    network = build(trainer, users(code, ten_digits, f"top(x, {front})"))
    assert SCALINGS[front] in network.input_scaling
    assert bool(network.front) == ("divided" in SCALINGS[front])
    assert not network.warnings


def test_an_implausible_range_is_named(trainer, code, ten_digits):
    profile = train(trainer, users(code, ten_digits, "top(x, Rescaling(1 / 255)(x / 255))", epochs=1)).profile
    assert "its own input" in profile.input_scaling
    assert profile.warnings[0].startswith("Values of 0 to 0.00392 reach")


def test_weights_of_format_1_keep_the_scaling_that_they_were_trained_with(trainer, code, ten_digits, tmp_path):
    assignment = users(code, ten_digits, "top(x, x / 255)")
    network, x = build(trainer, assignment), split_arrays(ten_digits, "test")[0].astype(np.float32)
    weights = network.weights()
    for stored, given in ((weights, x), ({key: weights[key] for key in weights if key != "input_scaled"}, x / 255)):
        trainer.export(assignment, stored, tmp_path / "best.keras", evaluate=False)
        exported = keras.saving.load_model(tmp_path / "best.keras")
        np.testing.assert_allclose(exported(x), network.model(given), rtol=1e-4)


def test_a_call_for_inference_keeps_its_statistics(trainer, code, ten_digits):
    result = train(trainer, users(code, ten_digits, "top(x, Sequential([BatchNormalization()])(x, training=False))"))
    gamma, _, mean, variance = named_arrays("weight", result.weights)[:4]
    assert (mean.item(), variance.item()) == (0, 1) != (0, gamma.item())
    assert (result.profile.engine, "arguments in the call of" in result.profile.engine_reason) == ("keras", True)


@pytest.mark.parametrize(
    ("loss", "form"),
    [
        ("keras.losses.sparse_categorical_crossentropy(y, p) * 3", "numbers"),
        ("-ops.log(ops.take_along_axis(p, ops.cast(ops.reshape(y, (-1, 1)), 'int32'), 1))", "numbers"),
        ("1 - tf.gather(p, tf.cast(y, tf.int32), batch_dims=1)", "numbers"),
        ("ops.mean((y - p) ** 2, 1)", "targets"),
    ],
)
def test_a_loss_gets_the_labels_that_it_was_written_for(trainer, code, ten_digits, loss, form):
    assignment = users(code, ten_digits, "top(x, x, mine)", f"def mine(y, p): return {loss}")
    assert build(trainer, assignment).compilation.form == form


def test_any_logged_metric_is_an_objective_and_is_scored_on_the_test_split(trainer, code, ten_digits, tmp_path):
    rest = """
def thrice(y, p): return 3 * keras.losses.sparse_categorical_crossentropy(y, p)
def doubt(y, p): return 1 - ops.max(p, axis=1)
"""
    objective = {"objective": "val_doubt", "direction": "min"}
    stopping = {"patience": 1, "min_delta": 0}
    assignment = users(
        code,
        ten_digits,
        "top(x, x, thrice, metrics=[doubt])",
        rest,
        objective=objective,
        epochs=3,
        early_stopping=stopping,
    )
    result = train(trainer, assignment)
    assert len(result.curve) == 3
    assert result.curve[-1]["val_accuracy"] > 0.8 < result.curve[-1]["accuracy"]
    report = trainer.export(assignment, result.weights, tmp_path / "best.keras", evaluate=True)
    x, y = split_arrays(ten_digits, "test")
    probabilities = keras.saving.load_model(tmp_path / "best.keras").predict_on_batch(x)
    assert (report.metric, report.score) == (None, pytest.approx(1 - probabilities.max(1).mean(), rel=1e-4))
    assert report.interval[0] < report.score < report.interval[1]
    assert report.metrics["loss"] == pytest.approx(-3 * np.log(probabilities[range(len(y)), y]).mean(), rel=1e-4)


def test_an_objective_that_is_not_logged_is_refused_before_the_search(trainer, code, ten_digits):
    metric = "keras.metrics.SparseTopKCategoricalAccuracy(2, name='top2')"
    with pytest.raises(InputError, match=r"search\.objective: .*Did you mean val_top2"):
        trainer.discover_space(users(code, ten_digits, f"top(x, x, metrics=[{metric}])", objective="val_top3").plan)


OWN_STEP = """
class Twice(keras.Model):
    def __init__(self):
        super().__init__()
        self.body, self.head = Sequential([Flatten(), Dense(16, "relu"), Dropout(0.1)]), Dense(10)
        self.second, self.steps = keras.optimizers.Adam(0.02), keras.metrics.Sum(name="steps")
    def call(self, x):
        return self.head(self.body(x))
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=y, y_pred=self(x, training=True))
        body, head = tape.gradient(loss, [self.body.trainable_weights, self.head.trainable_weights])
        self.optimizer.apply(body, self.body.trainable_weights)
        self.second.apply(head, self.head.trainable_weights)
        self.steps.update_state(1)
        return {"loss": loss, "steps": self.steps.result()}

def compiled(model):
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
"""


def test_a_subclass_with_its_own_step_and_two_optimizers_resumes_exactly(trainer, code, ten_digits):
    assignment = users(code, ten_digits, "compiled(Twice())", OWN_STEP, epochs=3)
    whole = train(trainer, assignment)
    first = train(trainer, assignment, pause_after=1)
    rest = train(trainer, dataclasses.replace(assignment, trial_id="elsewhere"), first.state)
    assert first.curve + rest.curve == whole.curve
    assert (whole.curve[-1]["steps"], whole.profile.engine) == (9, "keras")
    assert whole.curve[-1]["val_accuracy"] > 0.7


@pytest.mark.falls_back
def test_a_layer_that_makes_variables_in_each_call_runs_eagerly(trainer, code, ten_digits, tmp_path):
    rest = "class Shakes(keras.Layer):\n    def call(self, x): return x + 0 * tf.Variable(1.0, trainable=False)"
    assignment = users(
        code, ten_digits, "top(x, Shakes()(x))", rest + "\n    def compute_output_shape(self, s): return s"
    )
    result = train(trainer, assignment)
    assert result.curve[-1]["val_accuracy"] > 0.7
    assert "eagerly" in result.profile.warnings[0]
    assert trainer.export(assignment, result.weights, tmp_path / "best.keras", evaluate=True).score > 0.7


ARGUMENTS = """
def net(shape, classes, units):
    return Sequential([Input(shape), Flatten(), Dense(units, name="hidden"), Dense(classes)])

def last(n_classes, depth, hp): return net((8, 8), n_classes, depth)

def first(space, depth=1, input_shape=(224, 224, 3), numClasses=1000): return net(input_shape, numClasses, depth)

class Made(kt.HyperModel):
    def __init__(self, input_shape, num_classes, depth):
        self.settings = input_shape, num_classes, depth
    def build(self, hp): return net(*self.settings)

class Plain:
    def __init__(self, depth): self.depth = depth
    def make(self, hp, img_height, img_width, output_dim): return net((img_height, img_width), output_dim, self.depth)

depth = open("not here").read()
def reads(hp): return net((64,), 10, depth)
"""


@pytest.mark.parametrize("name", ["last", "first", "Made", "Plain.make", "reads"])
def test_arguments_come_from_the_spec_and_the_data(trainer, code, ten_digits, name):
    code(ARGUMENTS)
    network = build(trainer, assign(ten_digits, hypermodel=f"models.py:{name}", model={"arguments": {"depth": 3}}))
    assert network.model.count_params() == 65 * 3 + 4 * 10
    with pytest.raises(InputError, match=r"model\.arguments\.deph: .*no such argument"):
        build(trainer, assign(ten_digits, hypermodel=f"models.py:{name}", model={"arguments": {"depth": 3, "deph": 3}}))


def test_the_spec_fixes_narrows_and_declares_parameters(trainer, code, ten_digits):
    code("""
        def build(hp):
            hidden = [Dense(hp.Int("units", 8, 64)) for _ in range(hp.Int("depth", 1, 3))]
            return Sequential([Flatten(), *hidden, Dropout(hp.Float("rate", 0, 0.5)), Dense(hp["last"]), Dense(10)])
    """)
    given = {"units": {"min": 4, "max": 6}, "depth": 2, "last": {"values": [3, 5]}, "rate": 0.25}
    space = trainer.discover_space(assign(ten_digits, hypermodel="models.py:build", model={"parameters": given}).plan)
    assert sorted((p["units"], p["last"], p["depth"], p["rate"]) for p in space.points()) == [
        (units, last, 2, 0.25) for units in (4, 5, 6) for last in (3, 5)
    ]
    with pytest.raises(InputError, match=r"model\.parameters\.unit: .*Did you mean units"):
        trainer.discover_space(
            assign(ten_digits, hypermodel="models.py:build", model={"parameters": given | {"unit": 1}}).plan
        )


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("def build(hp): return Dens()", CodeError, "line 2: NameError"),
        ("def build(hp) return", CodeError, "line 2: SyntaxError"),
        ("def build(hp): raise kt.errors.FatalError('No licence.')", FatalSearchError, "No licence"),
    ],
)
def test_a_fault_of_the_code_is_not_taken_for_a_point_without_a_model(
    trainer, code, ten_digits, source, error, message
):
    code(source)
    assignment = assign(ten_digits, hypermodel="models.py:build")
    with pytest.raises(error, match=message):
        trainer.measure(assignment.plan, {})
    with pytest.raises(error, match=message):
        train(trainer, assignment)


SCRIPT = """
import sys
from keras.utils import no_longer_there, plot_model
import a_package_for_plots as plt

(x_train, y_train), _ = keras.datasets.not_here.load_data()
sizes = [3]
sizes.append(4)
base = Sequential([Input((8, 8, 1)), Conv2D(1, 1)])
for layer in base.layers:
    layer.trainable = False
open(sys.argv[0] + ".touched", "w")

def hidden(): return [Dense(size) for size in sizes]

def build(hp):
    model = Sequential([base, Flatten(), *hidden(), Dense(CLASSES)])
    return model

if __name__ == "__main__":
    CLASSES = 10
    tuner = kt.Hyperband(build, "val_loss", overwrite=True)
    tuner.search(x_train, y_train)
    model = tuner.get_best_models()[0]
    sizes = []
"""


def test_of_a_whole_script_only_what_the_model_needs_is_run(trainer, trainer_machine, code, ten_digits):
    code(SCRIPT)
    model = build(trainer, assign(ten_digits, hypermodel="models.py:build")).model
    assert [weight.shape[-1] for weight in model.trainable_weights[::2]] == [3, 4, 10]
    assert not list(trainer_machine.cache.glob("*.touched"))


def test_a_metric_has_the_name_that_a_fresh_process_gives_it(trainer, code, odd_or_even):
    code("""
        def build(hp):
            model = Sequential([Flatten(), Dense(1, "sigmoid")])
            model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC(curve="PR", num_thresholds=2)])
            return model
    """)
    for seed in (1, 2):
        assignment = assign(odd_or_even, hypermodel="models.py:build", objective="val_auc", seed=seed)
        last = train(trainer, assignment).curve[-1]
        assert not [name for name in last if name.startswith("val_auc_")]
        assert last["val_auc"] == pytest.approx(split_arrays(odd_or_even, "validation")[1].mean(), abs=1e-5)
