import json
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cnntune.runtime import model_process
from cnntune.runtime.model_process import ModelProcess
from cnntune.spec.errors import ConflictError, InputError, NotFoundError, UnavailableError
from cnntune.spec.limits import Limits
from tests.servers import eventually
from tests.shipping.models import PICTURES, deliver, picture

STAND_IN = """
import json, os, sys, time
for line in sys.stdin:
    request = json.loads(line)
    if request["name"] == "crash":
        sys.exit(1)
    while request["name"] == "wait" and not os.path.exists(request["file"]):
        time.sleep(0.01)
    print(json.dumps({"result": {"pid": os.getpid(), "environment": dict(os.environ)}}), flush=True)
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes ModelProcesses whose child needs no TensorFlow."""
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(model_process, "_CHILD", "stand_in")
    made = []

    def make(**options):
        made.append(ModelProcess(**options))
        return made[-1]

    yield make
    for models in made:
        models.close()


@pytest.mark.slow
def test_another_process_answers_as_predict_does(cnntune, light_or_dark, tmp_path):
    import keras

    layers = [keras.layers.Lambda(lambda x: x / 255), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    with_lambda = deliver(keras.Sequential([keras.Input(PICTURES.shape), *layers]), PICTURES, tmp_path / "own.keras")
    upload, broken = picture(tmp_path / "upload", 200), tmp_path / "broken"
    broken.write_text("no picture")
    models = ModelProcess()
    try:
        with pytest.raises(InputError, match=r"^mine\.png cannot be") as refusal:
            models.predict(light_or_dark, broken, "mine.png")
        with pytest.raises(ConflictError, match="--code"):
            models.predict(with_lambda, upload)
        with pytest.raises(NotFoundError):
            models.predict(tmp_path / "deleted.keras", upload)
        with pytest.raises(InputError, match="LIMITS__PIXELS"):
            models.predict(light_or_dark, upload, limits=Limits(pixels=10))
        answer = models.predict(light_or_dark, upload, "mine.png")
    finally:
        models.close()
    assert str(tmp_path) not in str(refusal.value)
    [expected] = json.loads(cnntune("predict", light_or_dark, upload, "--json").out)
    assert answer.pop("probabilities") == pytest.approx(expected.pop("probabilities"))
    assert answer == pytest.approx(expected | {"path": "mine.png", "label": "light"})


@pytest.mark.slow
def test_a_conversion_is_asked_for_as_the_child_expects(light_or_dark, tmp_path, monkeypatch):
    from cnntune.worker.training.answering import reply_to

    monkeypatch.setattr(model_process._Child, "_exchange", lambda _, request: json.loads(json.dumps(reply_to(request))))
    conversion = ModelProcess().convert(light_or_dark, tmp_path / "m.onnx", int8=True)
    assert (conversion.format, conversion.int8) == ("onnx", True)
    assert conversion.bytes == (tmp_path / "m.onnx").stat().st_size


def test_it_stays_warm_and_is_replaced_after_a_crash(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("CNNTUNE_DATABASE_URL", "secret")
    models = stand_in()
    first = models.predict(tmp_path, tmp_path)
    assert "CNNTUNE_DATABASE_URL" not in first["environment"]
    assert first["environment"]["CUDA_VISIBLE_DEVICES"] == "-1"
    assert models.predict(tmp_path, tmp_path)["pid"] == first["pid"]
    with pytest.raises(UnavailableError, match="ended before it answered"):
        models.predict(tmp_path, tmp_path, "crash")
    second = models.predict(tmp_path, tmp_path)["pid"]
    models.close()
    assert second != first["pid"]
    assert not psutil.pid_exists(second)


def test_it_ends_when_idle_or_stuck(stand_in, tmp_path):
    idle = stand_in(idle_seconds=0.05).predict(tmp_path, tmp_path)["pid"]
    eventually(lambda: not psutil.pid_exists(idle))
    with pytest.raises(UnavailableError, match=r"no answer in 0\.1 s"):
        stand_in(predict_seconds=0.1).predict(tmp_path, tmp_path / "never", "wait")


def test_only_so_many_requests_wait(stand_in, tmp_path):
    models, refused = stand_in(), threading.Event()

    def ask(_):
        try:
            return bool(models.predict(tmp_path, tmp_path / "go", "wait"))
        except UnavailableError:
            refused.set()
            return False

    with ThreadPoolExecutor(9) as pool:
        answered = pool.map(ask, range(9))
        refused.wait(30)
        (tmp_path / "go").touch()
        assert sorted(answered) == [False, *[True] * 8]
