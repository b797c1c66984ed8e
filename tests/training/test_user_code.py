import sys
import textwrap
from pathlib import Path
from random import Random
from types import SimpleNamespace

import keras
import numpy as np
import pytest

from cnntune.cli.helper_modules import helper_modules
from cnntune.cli.tuning.live_code import write_code
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.hardware import Share
from cnntune.spec.errors import InputError
from cnntune.spec.language.space import point_key
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, Workspace
from cnntune.worker.training.sources.user_code.hypermodel import HypermodelSource
from cnntune.worker.training.sources.user_code.parameters import TrialParameters
from cnntune.worker.training.sources.user_code.space import SpaceExplorer
from cnntune.worker.training.trainer import KerasTrainer

EXAMPLE = Path(__file__).parents[2] / "examples" / "kerastuner" / "builder.py"
INFO = DatasetInfo(
    kind="images",
    task="classification",
    samples=100,
    classes=dict.fromkeys("0123456789", 10),
    outputs=10,
    shape=(8, 8, 1),
)
HEADER = "import keras, keras_tuner as kt; from keras import Input, Sequential; from keras.layers import *\n"
LINEAR = "Sequential([Input((8, 8, 1)), Flatten(), Dense(10)])"


def registered(file, name="build", info=INFO, **spec):
    workspace = Workspace(Share(1), cache=file.parent, code={file.name: file})
    return workspace, SearchPlan(
        parse_spec({"dataset": "x", "model": {"hypermodel": f"{file.name}:{name}"}, **spec}), info
    )


def user_file(folder, source, **options):
    """The source's first line is line 2 of the file."""
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(HEADER + textwrap.dedent(source).lstrip("\n"))
    return registered(folder / "mine.py", **options)


def discover_space(workspace, plan):
    return HypermodelSource(workspace, plan).space()


def build_user_model(workspace, plan, params):
    return HypermodelSource(workspace, plan).build(params, seed=0).model


def explore(declare):
    return SpaceExplorer(lambda hp: declare(hp) is not False).explore()


def loop(hp):
    for index in range(hp.Int("layers", 1, 4)):
        hp.Choice(f"kernel_{index}", [3, 5])
        if hp.Boolean(f"dropout_{index}"):
            hp.Choice(f"rate_{index}", [0.1, 0.2])


def scopes(hp):
    hp.Choice("kind", ["mlp", "cnn", "linear"])
    hp.Boolean("wide")
    for kind in ("mlp", "cnn"):
        with hp.conditional_scope("kind", [kind]):
            hp.Int("units", 1, 3)
            hp.Boolean(f"{kind}_extra", parent_name="wide", parent_values=[True])


def both(hp):
    a, b, c = hp.Boolean("a"), hp.Boolean("b"), hp.Choice("c", [1, 2, 3])
    if a and b:
        hp.Boolean("both")
    if a or c == 2:
        hp.Boolean("either")


def rare_branch(hp):
    if hp.Choice("optimizer", list("abcdefghijk")) == "g" and hp.Int("size", 32, 512, step=32) > 400:
        with hp.name_scope("large"):
            hp.Fixed("momentum", 0.9)
            hp.Boolean("nesterov")


def runs_out(hp):
    size = 12
    for index in range(hp.Int("blocks", 1, 5)):
        size = (size - hp.Choice(f"kernel_{index}", [1, 3, 5]) + 1) // 2
        if size < 1:
            return False
    return hp.Boolean("head") or True


@pytest.mark.parametrize("declare", [loop, scopes, both, rare_branch, runs_out])
def test_each_point_holds_just_the_parameters_that_its_build_uses(declare):
    checked = 0
    for point in explore(declare).points():
        hp = TrialParameters(point)
        if declare(hp) is not False:
            assert point_key(hp.values) == point_key(point)
            checked += 1
    assert checked > 10


def test_conditions_are_the_plain_ones():
    when = {parameter.name: parameter.when for parameter in explore(loop).parameters}
    assert when["kernel_0"] == ({},)
    assert when["kernel_2"] == ({"layers": (3, 4)},)
    assert when["rate_2"] == ({"dropout_2": (True,)},)


def test_many_plain_parameters_take_few_builds():
    builds = []
    space = explore(lambda hp: builds.append([hp.Int(f"units_{index}", 32, 512, step=32) for index in range(30)]))
    assert len(space.parameters) == 30
    assert len(builds) < 10


def test_a_name_behind_a_continuous_value_is_always_offered():
    space = explore(lambda hp: [hp.Float("x", 0, 1) > 0.5 and hp.Boolean("behind")])
    assert all("behind" in space.sample(Random(seed)) for seed in range(10))


@pytest.mark.parametrize(
    ("declare", "values"),
    [
        (lambda hp: hp.Float("x", 0, 0.5, step=0.1), [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        (lambda hp: hp.Int("x", 1, 8, sampling="log"), [1, 2, 3, 4, 5, 6, 7, 8]),
        (lambda hp: hp.Int("x", 2, 32, step=2, sampling="log"), [2, 4, 8, 16, 32]),
        (lambda hp: hp.Float("x", 1e-4, 1e-2, step=10, sampling="log"), [1e-4, 1e-3, 1e-2]),
        (lambda hp: hp.Int("x", 1, 8, step=2, sampling="reverse_log"), [1, 5, 7, 8]),
        (lambda hp: hp.Choice("x", [0, 0.1]), [0, 0.1]),
        (lambda hp: hp.Choice("x", [True, False]), [True, False]),
        (lambda hp: hp.Choice("x", np.array([2, 4])), [2, 4]),
        (lambda hp: hp.Float("x", 1, 1), [1.0]),
    ],
)
def test_ranges_hold_the_values_that_were_meant(declare, values):
    assert repr([point["x"] for point in explore(lambda hp: [declare(hp)]).points()]) == repr(values)


def test_a_missing_name_takes_its_default_and_an_extra_one_is_ignored():
    hp = TrialParameters({"batch_size": 64})
    assert hp.Int("units", 1, 9, default=5) == hp.get("units") == 5
    assert hp.values == {"units": 5}


def test_the_example_is_searched_and_built_as_written():
    workspace, plan = registered(EXAMPLE, "model_builder")
    space = discover_space(workspace, plan)
    assert list(space.at(0)) == ["blocks", "filters_0", "dropout", "learning_rate"]
    assert len(space.at(1)) == 7

    params = {"blocks": 1, "filters_0": 16, "dropout": False, "learning_rate": 0.02}
    model = build_user_model(workspace, plan, params)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.02)
    assert model.loss.get_config()["from_logits"]
    assert HypermodelSource(workspace, plan).size(params)[:4] == (
        160 + 2570,
        2 * (8 * 8 * 9 * 16 + 256 * 10),
        16 + 10,
        8 * 8 * 16 + 10,
    )
    assert HypermodelSource(workspace, plan).size(params | {"blocks": 5}) is None


@pytest.mark.parametrize("name", ["Mine", "instance"])
def test_a_hypermodel_is_taken_as_class_or_instance(tmp_path, name):
    source = """
        class Mine(kt.HyperModel):
            def __init__(self, classes=10):
                self.classes = classes
            def build(self, hp):
                return Sequential([Flatten(), Dense(hp.Choice("units", [3, 4])), Dense(self.classes)])
        instance = Mine()
        if __name__ == "__main__":
            kt.RandomSearch(instance, "val_loss").search()
    """
    model = build_user_model(*user_file(tmp_path, source, name=name), {"units": 4})
    assert model.count_params() == 65 * 4 + 5 * 10


def test_modules_beside_the_file_are_its_own_and_never_stale(tmp_path):
    source = """
        from models import UNITS
        def build(hp):
            import parts.more
            return Sequential([Flatten(), Dense(UNITS + parts.more.UNITS, name="hidden"), Dense(10)])
    """

    def units(folder, number):
        if not folder.exists():
            user_file(folder, source)
            (folder / "parts").mkdir()
            (folder / "parts" / "more.py").write_text(f"UNITS = {10 * number}")
        (folder / "models.py").write_text(f"UNITS = {number}")
        return build_user_model(*registered(folder / "mine.py"), {}).get_layer("hidden").units

    assert [units(tmp_path / "a", 1), units(tmp_path / "a", 2), units(tmp_path / "b", 3)] == [11, 12, 33]
    assert str(tmp_path / "a") not in sys.path


def test_only_registered_files_are_loaded(tmp_path):
    workspace, _ = user_file(tmp_path, f"def build(hp): return {LINEAR}")
    spec = parse_spec({"dataset": "x", "model": {"hypermodel": f"{tmp_path / 'mine.py'}:build"}})
    with pytest.raises(InputError, match="not among the files registered"):
        discover_space(workspace, SearchPlan(spec, INFO))


REFUSED = {
    r'"n" is declared with two ranges: 32 to 128, step 1 \(mine.py, line 3\) and 2, 3 \(mine.py, line 4\)': """
        def build(hp):
            filters = hp.Int("n", 32, 128)
            return Sequential([Conv2D(filters, hp.Int("n", 2, 3)), Flatten(), Dense(10)])
    """,
    r"shape \(28, 28\), but the samples have shape \(8, 8, 1\)": """
        def build(hp): return Sequential([Flatten(input_shape=(28, 28)), Dense(10)])
    """,
    "has 7 outputs, but the data set has 10 classes": "def build(hp): return Sequential([Flatten(), Dense(7)])",
    "Flatten or pool": "def build(hp): return Sequential([Dense(10)])",
    r"line 2, starts its own search .*kt.RandomSearch.*__main__": f"""
        tuner = kt.RandomSearch(lambda hp: {LINEAR}, "val_loss", overwrite=True)
        def build(hp): return tuner.hypermodel.build(hp)
    """,
    r"line 3, starts its own training .*base.fit": f"""
        base = {LINEAR}
        base.fit([0], [0])
        def build(hp): return base
    """,
    "defines no build. Did you mean builder?": "def builder(hp): pass",
    "mine.py, line 2: SyntaxError": "def build(hp:",
    "line 2: ModuleNotFoundError.*Install it": "import not_installed_anywhere",
    "line 2: SystemExit": "raise SystemExit(3)",
    "line 3: NameError": f"def build(hp):\n    return Dens() if hp.Boolean('b') else {LINEAR}",
    "must return a Keras model, but returns NoneType": "def build(hp): pass",
    "needs `depth`. Give it as `model.arguments": "def build(hp, depth): pass",
    r"No model could be built .*\(8, 8, 1\).*line 2": """
        def build(hp): return Sequential([Input((8, 8, 1)), Conv2D(1, hp.Int("k", 10, 11)), Flatten(), Dense(10)])
    """,
}


@pytest.mark.parametrize("message", REFUSED)
def test_faults_are_explained_before_the_search(tmp_path, message):
    fit = keras.Model.fit
    with pytest.raises(InputError, match=f"^model.hypermodel: .*{message}"):
        discover_space(*user_file(tmp_path, REFUSED[message]))
    assert keras.Model.fit is fit


OWN_METRIC = "def spread(labels, outputs): return keras.ops.std(outputs, axis=1)"
TUTORIALS = {
    "logits, no channel axis": (
        10,
        "Sequential([Flatten(input_shape=(8, 8)), Dense(32, activation='relu'), Dense(10)])",
        "keras.losses.SparseCategoricalCrossentropy(from_logits=True)",
    ),
    "one-hot, own scaling, no input": (
        10,
        "Sequential([Rescaling(1 / 255), Conv2D(8, 3), Flatten(), Dense(10, activation='softmax')])",
        "'categorical_crossentropy'",
    ),
    "scaling after augmentation": (
        10,
        "Sequential([keras.layers.RandomContrast(0.1), Rescaling(1 / 255), Flatten(), Dense(10, 'softmax')])",
        "'sparse_categorical_crossentropy'",
    ),
    "one sigmoid unit": (
        2,
        "keras.Model(x := Input((8, 8)), Dense(1, activation='sigmoid')(Flatten()(x)))",
        "'binary_crossentropy'",
    ),
    "not compiled": (10, LINEAR, None),
}


@pytest.mark.parametrize("tutorial", TUTORIALS)
def test_tutorial_models_train_and_export(tmp_path, tutorial):
    classes, model, loss = TUTORIALS[tutorial]
    import_dataset("builtin:digits", ImportOptions(), tmp_path / "digits")
    digits = PackedSet.open(tmp_path / "digits")
    np.savez(tmp_path / "some.npz", x=digits.x[digits.y < classes], y=digits.y[digits.y < classes])
    info = import_dataset(tmp_path / "some.npz", ImportOptions(), tmp_path / "some")
    compiling = f"model.compile(keras.optimizers.Adam(0.02), {loss}, metrics=['accuracy', spread])" if loss else ""
    source = f"{OWN_METRIC}\ndef build(hp):\n    model = {model}\n    {compiling}\n    return model"
    training = {"epochs": 3} if loss else {"epochs": 3, "optimizer": {"learning_rate": 0.02}}
    workspace, plan = user_file(tmp_path / "code", source, info=info, training=training)
    trainer, assignment, reports = KerasTrainer(workspace), Assignment(plan, tmp_path / "some", "trial", {}, 0), []
    monitor = SimpleNamespace(
        on_steps=lambda *_: True, on_epoch=lambda report: reports.append((report.metrics, report.weights())) or True
    )
    assert trainer.train(assignment, None, monitor)

    metrics, weights = reports[-1]
    assert ("val_spread" in metrics) == bool(loss)
    trainer.export(assignment, weights, tmp_path / "best.keras", evaluate=False)
    data = PackedSet.open(tmp_path / "some")
    rows = data.split(0.2, 0.1, 0).validation
    probabilities = keras.saving.load_model(tmp_path / "best.keras").predict_on_batch(data.gather(rows))
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert np.mean(probabilities.argmax(axis=1) == data.y[rows]) == metrics["val_accuracy"] > 0.85
    assert -np.log(probabilities[range(len(rows)), data.y[rows]]).mean() == pytest.approx(metrics["val_loss"], rel=1e-3)


@pytest.mark.parametrize("has_init", [True, False])
def test_a_hypermodel_can_import_the_package_that_it_is_in(tmp_path, has_init):
    (package := tmp_path / "zoo" / "nets").mkdir(parents=True)
    (package.parent / "sizes.py").write_text("WIDTHS = [3, 5]")
    (package / "blocks.py").write_text("CLASSES = 10")
    for folder in (package, package.parent) if has_init else ():
        (folder / "__init__.py").touch()
    source = """
        from zoo.sizes import WIDTHS
        from .blocks import CLASSES
        def build(hp): return Sequential([Flatten(), Dense(hp.Choice("width", WIDTHS)), Dense(CLASSES)])
    """
    workspace, plan = user_file(package, source)
    assert str(discover_space(workspace, plan).parameters[0]) == "3, 5"
    (package.parent / "sizes.py").write_text("WIDTHS = [7, 9, 11]")
    assert str(discover_space(workspace, plan).parameters[0]) == "7, 9, 11"
    assert {package.parent / "sizes.py", package / "blocks.py"} <= set(helper_modules(package / "mine.py"))


def test_an_error_in_a_function_that_was_sent_names_the_users_file_and_line(tmp_path):
    names = {"__name__": "__main__"}
    exec(compile("def build(hp):\n    return hp.Integer('n')", "/project/search.py", "exec"), names)
    write_code(names["build"], "hypermodel", "model", tmp_path)
    with pytest.raises(InputError, match=r"search\.py, line 2: AttributeError"):
        discover_space(*registered(tmp_path / "tuned_hypermodel.py", "hypermodel"))
