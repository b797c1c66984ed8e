"""`cnntune predict --timeline`."""

import json
import tracemalloc

import keras
import numpy as np
import pytest
import soundfile

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.timeline.reading import open_recording
from cnntune.spec.sections.dataset import ImportOptions
from tests.shipping.models import CLIPS, deliver, low_or_high_model

pytestmark = pytest.mark.slow
TONES = [(1.0, 1.1, 300), (2.0, 4.0, 1500), (4.0, 5.0, 300), (8.0, 8.5, 300)]


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    return deliver(low_or_high_model(), CLIPS, tmp_path_factory.mktemp("listener") / "best.keras")


def record(path, tones=TONES, rate=4000, noise=0.0, length=10):
    seconds = np.arange(length * rate) / rate
    sound = np.random.default_rng(0).normal(0, noise, len(seconds))
    for start, end, pitch in tones:
        sound += np.sin(2 * np.pi * pitch * seconds) * ((start <= seconds) & (seconds < end)) / 4
    soundfile.write(path, sound, rate)
    return path


def events(cnntune, *arguments):
    result = cnntune("predict", *arguments, "--timeline", "--json")
    assert not result.status, result.err
    return [(each["start"], each["end"], each["label"]) for each in json.loads(result.out)]


@pytest.mark.parametrize(("rate", "noise"), [(4000, 0), (44_100, 0.003), (8000, 0.02)])
def test_each_sound_is_an_event_and_the_quiet_is_none(cnntune, listener, tmp_path, rate, noise):
    found = events(cnntune, listener, record(tmp_path / "night.wav", rate=rate, noise=noise))
    assert [label for *_, label in found] == ["low", "high", "low", "low"]
    assert np.array([times for *times, _ in found]) == pytest.approx(np.array(TONES)[:, :2], abs=0.1)
    assert events(cnntune, listener, record(tmp_path / "quiet.wav", [], rate, noise)) == []


def test_a_steady_sound_is_no_background(cnntune, listener, tmp_path):
    assert events(cnntune, listener, record(tmp_path / "hum.flac", [(0, 10, 300)])) == [(0, 10, "low")]


def test_reading_takes_no_more_memory_for_a_longer_recording(tmp_path):
    peaks = []
    for length in (300, 1200):
        file = record(tmp_path / "long.wav", [(1, 9, 300), (length - 9, length, 300)], 8000, length=length)
        tracemalloc.start()
        assert sum(1 for _ in open_recording(file, CLIPS).spans) > 200
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_a_table_has_events_by_its_clock(cnntune, tmp_path):
    def table(name, runs, times=None):
        level = np.repeat([value for value, _ in runs], [count for _, count in runs])
        values = level * (1 + np.random.default_rng(0).normal(0, 0.1, len(level)))
        times = np.arange(len(level)) * 20 if times is None else times
        labels = np.where(level > 0, "up", "down")
        rows = (
            f"{1_700_000_000_000 + time},{x:.4f},{-x:.4f},{label}"
            for time, x, label in zip(times, values, labels, strict=True)
        )
        (tmp_path / name).write_text("\n".join(["timestamp,x,y,label", *rows]))
        return tmp_path / name

    info = import_dataset(table("train.csv", [(1, 400), (-1, 400)] * 4), ImportOptions(window=16), tmp_path / "packed")
    head = keras.layers.Dense(2, "softmax", use_bias=False)
    network = keras.Sequential([keras.Input(info.shape), keras.layers.GlobalAveragePooling1D(), head])
    head.set_weights([np.array([[-5, 5], [0, 0]])])
    model = deliver(network, info, tmp_path / "best.keras")
    times = np.arange(600) * 20
    times[500:] += 60_000  # A minute's gap.
    found = events(cnntune, model, table("new.csv", [(1, 200), (0, 100), (-1, 300)], times))
    assert [label for *_, label in found] == ["up", "down", "down"]
    assert np.array([times for *times, _ in found]) == pytest.approx(np.array([[0, 4], [6, 10], [70, 72]]), abs=0.25)
    new = tmp_path / "new.csv"
    new.write_text(new.read_text().replace("1700000000400", "n/a"))
    assert "line 22: 'n/a' is not a time" in " ".join(cnntune("predict", model, new, "--timeline").err.split())
    np.save(tmp_path / "new.npy", np.random.default_rng(0).normal(1, 0.1, (50, 2)))
    assert events(cnntune, model, tmp_path / "new.npy") == [(0, 50, "up")]


def test_a_model_for_pictures_has_none(cnntune, light_or_dark, tmp_path):
    result = cnntune("predict", light_or_dark, record(tmp_path / "night.wav"), "--timeline")
    assert (result.status, "this model takes images" in " ".join(result.err.split())) == (2, True)
