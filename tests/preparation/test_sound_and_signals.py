"""Searched spectrograms and windows, and speech backbones, on a real trainer."""

import numpy as np
import pytest
import soundfile

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.defaults.completion import complete_spec
from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Trained
from cnntune.worker.training.export.converting import convert
from cnntune.worker.training.export.predicting import DeliveredModel
from tests.preparation.delivering import deliver, on_backbone, plain_keras_loss
from tests.spec.plans import plan_of, values_of
from tests.training.trials import assign, pack, train

RATE = 8000
POOLED = [{"type": "Conv1D", "filters": 8, "kernel_size": 3, "activation": "relu"}, {"type": "GlobalAveragePooling1D"}]


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("tones"), np.random.default_rng(0)
    for index in range(80):
        label, pitch = ("low", 300) if index % 2 else ("high", 1500)
        wave = np.sin(2 * np.pi * pitch * random.uniform(0.8, 1.2) * np.arange(RATE // 2) / RATE)
        (folder / "clips" / label).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / "clips" / label / f"{index}.wav", wave / 4 + random.normal(0, 0.05, len(wave)), RATE)
    for name in ("raw", "log_mel"):
        options = ImportOptions(audio={"features": name}, group_by="none")
        import_dataset(folder / "clips", options, folder / name)
    return folder


@pytest.fixture(scope="module")
def waves(tmp_path_factory):
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    x = np.sin(np.arange(64) * (0.3 + labels[:, None]) + random.uniform(0, 7, (120, 1)))[..., None]
    return pack(tmp_path_factory.mktemp("waves"), (x + random.normal(0, 0.3, (120, 64, 2))).astype(np.float32), labels)


@pytest.mark.slow
def test_an_ensemble_of_other_spectrograms_takes_a_waveform_in_every_format(trainer, tones, tmp_path):
    data, path = tones / "raw", tmp_path / "best.keras"
    first = assign(data, preparation={"frame_ms": 25, "bands": 20, "highest_hz": 2000, "range_db": 35})
    second = assign(data, POOLED, preparation={"spectrogram": "log_mel", "window": 16})
    _, test = deliver(trainer, first, path, [Trained(second, train(trainer, second).weights)])
    assert plain_keras_loss(path, data) == pytest.approx(test.metrics["loss"], rel=0.01)
    for suffix in ("onnx", "tflite"):
        assert convert(DeliveredModel(path), tmp_path / f"model.{suffix}").difference < 1e-3


def test_the_usual_spectrogram_trains_as_the_packed_one_does(trainer, tones):
    made = train(trainer, assign(tones / "raw", preparation={"spectrogram": "log_mel"})).curve[-1]
    assert made == pytest.approx(train(trainer, assign(tones / "log_mel")).curve[-1], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("fine_tune", [0, 1])
def test_whisper_beside_a_picture_backbone_takes_a_waveform(trainer, tones, tmp_path, fine_tune):
    backbones = [
        {"name": "whisper_tiny", "fine_tune": fine_tune},
        {"name": "mobilenet_v3_small", "resolution": 64, "blocks": 4},
    ]
    assignment = on_backbone(tones / "raw", backbones, {"shrinkage": 50}, preparation={"spectrogram": "whisper"})
    _, test = deliver(trainer, assignment, path := tmp_path / "best.keras")
    assert test.score == 1
    assert plain_keras_loss(path, tones / "raw") == pytest.approx(test.metrics["loss"], rel=0.05, abs=1e-4)
    assert fine_tune or convert(DeliveredModel(path), tmp_path / "model.onnx").difference < 1e-3


@pytest.mark.parametrize("engine", ["fast", "keras"])
def test_windows_are_trained_on_singly_and_answer_as_their_mean(trainer, waves, tmp_path, engine):
    assignment = assign(waves, POOLED, preparation={"window": 24, "stride": 16}, engine=engine, batch_size=4)
    trial, test = deliver(trainer, assignment, tmp_path / "best.keras")
    # They start at 0, 16, 32 and 40.
    assert (trial.profile.engine, trial.calls[-1], test.samples) == (engine, 84, 12)
    assert plain_keras_loss(tmp_path / "best.keras", waves) == pytest.approx(test.metrics["loss"], rel=1e-3)


def test_with_no_spec_sound_and_signals_are_searched(tones, waves):
    info = PackedSet.open(tones / "log_mel").info
    spec = complete_spec(parse_spec({"dataset": "d"}), info, 1)
    plan = SearchPlan(spec, PackedSet.open(tones / "raw").info)
    assert set(plan.source.compiled.names) == {"mobilenet_v3_large", "convnext_tiny", "whisper_tiny", "whisper_base"}
    assert (values_of(plan, "frame_ms"), values_of(plan, "bands")) == ([24, 32, 64], [30, 40, 50])
    assert plan.blueprint(plan.complete_point({"origin": "scratch"}, "")).input_shape == info.shape
    assert not plan_of(info=info, dataset={"source": "d", "audio": {"features": "log_mel"}}).spec.makes_spectrograms
    bats = info.model_copy(update={"audio": info.audio.model_copy(update={"sample_rate": 48_000})})
    assert "whisper_tiny" not in plan_of(info=bats).source.compiled.names

    signals = plan_of(info=PackedSet.open(waves).info.model_copy(update={"kind": "sequences"}))
    assert (values_of(signals, "window"), values_of(signals, "stride")) == ([16, 32], [8, 16])
    shapes = {signals.blueprint(signals.complete_point(point, "")).input_shape for point in ({}, {"window": 16})}
    assert shapes == {(64, 2), (16, 2)}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"model": {"backbone": "whisper_tiny"}}, "whisper_tiny takes sound"),
        ({"training": {"preparation": {"bands": 20}}}, "A spectrogram is made of sound"),
        ({"training": {"preparation": {"window": 65}}}, "only 64 steps"),
        ({"training": {"preparation": {"window": 8, "stride": 9}}}, "would skip steps"),
        ({"dataset": {"source": "d", "window": {"values": [8, 16]}}}, r"under `training\.preparation`"),
    ],
)
def test_what_does_not_suit_the_data_is_refused(waves, sections, message):
    def first_blueprint():
        plan = plan_of(info=PackedSet.open(waves).info, **sections)
        return plan.blueprint(plan.space.at(0.5))

    with pytest.raises(InputError, match=message):
        first_blueprint()
