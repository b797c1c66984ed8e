import keras
import numpy as np
import pytest

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.hardware import Share
from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.evolution import Genetic
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, DivergedError, Workspace
from cnntune.worker.training.engines.evolution import engine as evolution_engine
from cnntune.worker.training.engines.evolution import forward as evolution_forward
from cnntune.worker.training.engines.evolution import runner as evolution_runner
from cnntune.worker.training.engines.evolution.breeding import children, founders, next_generation
from cnntune.worker.training.trainer import KerasTrainer
from tests.training.trials import train

DENSE = [{"type": "Flatten"}, {"type": "Dense", "units": 6, "activation": "relu"}]
CONVOLUTIONAL = [
    {"type": "Conv2D", "filters": 2, "kernel_size": 3, "activation": "relu"},
    {"type": "BatchNormalization"},
    {"residual": [{"type": "SeparableConv2D", "filters": 2, "kernel_size": 3, "padding": "same"}]},
    {"type": "MaxPooling2D"},
    {"type": "Dropout", "rate": 0.5},
    {"type": "Flatten"},
]
USER_CODE = """
import keras

def zeros(predictions, targets):
    targets[:] = 0
    return (predictions.argmax(axis=1) == targets).mean()

def each(predictions, targets):
    return predictions[:, 0]

def broken(predictions, targets):
    return predictions[:, 99].mean()

def never(predictions, targets):
    return float("nan")

def build(hp):
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("sgd", keras.losses.CategoricalHinge())
    return model
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evolution")
    (folder / "mine.py").write_text(USER_CODE)
    import_dataset("builtin:digits", ImportOptions(), folder / "digits")
    x = np.random.default_rng(0).standard_normal((300, 4)).astype(np.float32)
    for name, y in {"line": x[:, :2] - x[:, 2:] / 2, "signs": (x[:, 0] > x[:, 1]).astype(int)}.items():
        np.savez(folder / f"{name}.npz", x=x, y=y)
        import_dataset(folder / f"{name}.npz", ImportOptions(), folder / name)
    return folder


@pytest.fixture(scope="module")
def trainer(folder):
    return KerasTrainer(Workspace(Share(2), folder, {"mine.py": folder / "mine.py"}))


def assign(data, model=DENSE, epochs=6, objective=None, seed=1, **genetic):
    spec = {
        "dataset": "x",
        "model": {"hypermodel": model} if isinstance(model, str) else {"layers": model},
        "training": {"method": "genetic", "epochs": epochs, "genetic": {"population": 30, **genetic}},
        "search": {"objective": objective},
    }
    return Assignment(SearchPlan(parse_spec(spec), PackedSet.open(data).info), data, "trial", {}, seed)


def exported_validation(trainer, assignment, recorder, path):
    trainer.export(assignment, recorder.weights, path, evaluate=False)
    data = PackedSet.open(assignment.data)
    rows = data.split(0.2, 0.1, 0).validation
    return keras.saving.load_model(path)(data.gather(rows).astype("float32")).numpy(), data.y[rows]


@pytest.mark.parametrize("selection", ["truncation", "tournament"])
@pytest.mark.parametrize("crossover", ["gene_pool", "uniform", "single_point", "blend", "none"])
def test_breeding_climbs_and_never_loses_the_best(selection, crossover):
    settings, random = Genetic(selection=selection, crossover=crossover), np.random.default_rng(0)
    population, best = None, []
    genes = founders(np.zeros(20, np.float32), settings, random)
    for generation in range(40):
        fitness = -np.square(genes - 1).sum(axis=1)
        fitness[-1] = np.nan
        population = next_generation(population, genes, np.stack([fitness, fitness], axis=1), settings)
        genes = children(population, settings, generation / 39, random)
        best.append(population.scores[0, 0])
    assert population.genes.shape == (100, 20)
    assert genes.dtype == np.float32
    assert best == sorted(best)
    assert best[-1] > best[0] / 10


@pytest.mark.parametrize("model", [DENSE, CONVOLUTIONAL])
def test_accuracy_rises_and_the_export_reproduces_it(trainer, folder, tmp_path, model):
    assignment = assign(folder / "digits", model, epochs=20)
    recorder = train(trainer, assignment)
    accuracies = [metrics["accuracy"] for metrics in recorder.curve]
    assert recorder.finished
    assert len(accuracies) == 20
    assert accuracies == sorted(accuracies)
    assert accuracies[-1] > accuracies[0] + 0.05

    probabilities, labels = exported_validation(trainer, assignment, recorder, tmp_path / "best.keras")
    assert np.mean(probabilities.argmax(axis=1) == labels) == pytest.approx(recorder.curve[-1]["val_accuracy"])
    loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    assert loss == pytest.approx(recorder.curve[-1]["val_loss"], rel=1e-4)


@pytest.mark.parametrize("objective", ["val_loss", "val_auc"])
def test_chunks_give_the_same_curve_as_one_call(trainer, folder, monkeypatch, objective):
    assignment = assign(folder / "digits", epochs=3, objective=objective)
    whole = train(trainer, assignment).curve
    for name, limit in {"_CHUNK_FLOATS": 50_000, "_KEPT_FLOATS": 0, "_OUTPUT_FLOATS": 100_000}.items():
        monkeypatch.setattr(evolution_runner, name, limit)
    assert train(trainer, assignment).curve == [pytest.approx(metrics, rel=1e-4) for metrics in whole]


@pytest.mark.parametrize(
    ("data", "model", "objective", "sign"),
    [
        ("line", DENSE[1:], "loss", -1),
        ("line", DENSE[1:], "mae", -1),
        ("signs", [{"type": "Dense", "units": 1, "activation": "sigmoid"}], "loss", -1),
        ("signs", DENSE[1:], "val_macro_f1", 1),
        ("digits", "mine.py:build", "loss", -1),
    ],
)
def test_the_objective_is_the_fitness(trainer, folder, data, model, objective, sign):
    curve = train(trainer, assign(folder / data, model, objective=objective)).curve
    fitness = [sign * metrics[objective.removeprefix("val_")] for metrics in curve]
    assert fitness == sorted(fitness)
    assert fitness[-1] > fitness[0]


@pytest.mark.parametrize(("data", "objective"), [("digits", "accuracy"), ("line", "loss")])
def test_dense_layers_run_together_as_keras_runs_them_one_by_one(trainer, folder, monkeypatch, data, objective):
    model = [*DENSE, {"type": "Dense", "units": 3, "use_bias": False}, {"type": "Activation", "activation": "tanh"}]
    assignment = assign(folder / data, model, epochs=3, objective=objective)
    monkeypatch.setattr(evolution_engine, "_SAMPLES_WORTH_COMPILING", 0)
    with monkeypatch.context() as patched:
        patched.delattr(evolution_forward.PopulationPass, "_one")
        together = train(trainer, assignment).curve
    monkeypatch.setattr(evolution_forward, "_is_chain", lambda _: False)
    assert train(trainer, assignment).curve == [pytest.approx(metrics, rel=1e-4) for metrics in together]


def test_the_users_fitness_steers_the_weights(trainer, folder, tmp_path):
    assignment = assign(folder / "digits", epochs=12, objective="val_fitness", fitness="mine.py:zeros")
    recorder = train(trainer, assignment)
    probabilities, _ = exported_validation(trainer, assignment, recorder, tmp_path / "best.keras")
    assert recorder.curve[-1]["val_fitness"] == np.mean(probabilities.argmax(axis=1) == 0) > 0.95
    assert recorder.curve[-1]["accuracy"] < 0.2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fitness": "mine.py:each"}, InputError, "must return one number"),
        ({"fitness": "mine.py:broken"}, InputError, "mine.py, line 12: IndexError"),
        ({"fitness": "mine.py:never"}, DivergedError, "fitness is nan"),
        ({"model": [DENSE[0], {"type": "Dense", "units": 2000}]}, InputError, "150,010 trainable weights"),
        ({"model": [DENSE[0], {"type": "Dense", "units": 20}], "population": 100_000}, InputError, "too many"),
    ],
)
def test_faults_are_explained(trainer, folder, options, error, message):
    with pytest.raises(error, match=message):
        train(trainer, assign(folder / "digits", **options))
