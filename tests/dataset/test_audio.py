import io
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image
from scipy.io import wavfile

from cnntune.dataset.decoders.audio import read_windows
from cnntune.dataset.decoders.samples import read_sample
from cnntune.dataset.packed.preview import picture
from cnntune.spec.sections.audio import AudioInfo
from tests.dataset.files import place, skipped, sources, write_tone
from tests.real_data import real_data


def test_one_tone_in_any_encoding_gives_nearly_equal_features(pack, data):
    for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"):
        write_tone(data / "a" / f"{subtype}.wav", subtype=subtype)
    write_tone(data / "a" / "stereo.wav", channels=2)
    write_tone(data / "a" / "tone.flac")
    for rate in (8000, 44100):
        write_tone(data / "a" / f"{rate}.wav", rate=rate)
    write_tone(data / "b" / "other.wav", hertz=1500)
    packed = pack(data)
    distances = abs(packed.x - packed.x[3]).mean(axis=(1, 2, 3))
    assert packed.info.audio.sample_rate == 16000
    assert distances[:-1].max() < 0.25 < 1 < distances[-1]


def test_clips_are_windowed_or_padded_and_bad_ones_named(pack, data, tmp_path):
    long, short = write_tone(data / "a" / "0.wav", seconds=1), write_tone(data / "b" / "0.wav", seconds=0.25)
    write_tone(data / "b" / "empty.wav", seconds=0)
    (data / "b" / "text.wav").write_text("words")
    packed = pack(shutil.make_archive(tmp_path / "a", "zip", data), audio={"seconds": 0.5, "features": "raw"})
    np.testing.assert_allclose(packed.x[..., 0], [long[:8000], long[8000:], np.pad(short, (0, 4000))], atol=1e-4)
    assert list(skipped(packed)) == ["b/empty.wav", "b/text.wav"]


def test_a_long_file_is_read_window_by_window(data):
    tone = write_tone(data / "long.wav", seconds=40, subtype="DOUBLE")
    with (data / "long.wav").open("rb") as file:
        windows = [window.waveform for window in read_windows(file, AudioInfo(sample_rate=16000, length=32000))]
    np.testing.assert_allclose(np.concatenate(windows), tone, atol=1e-6)


@pytest.mark.parametrize("ending", ["wav", "flac", "ogg", "mp3"])
def test_resampled_windows_join_up(data, ending):
    write_tone(data / f"long.{ending}", rate=44100, seconds=3)
    with (data / f"long.{ending}").open("rb") as file:
        windows = [window.waveform for window in read_windows(file, AudioInfo(sample_rate=16000, length=16000))]
    wanted = 0.5 * np.sin(2 * np.pi * 440 * np.arange(48000) / 16000)
    np.testing.assert_allclose(np.concatenate(windows)[800:47000], wanted[800:47000], atol=0.06)


def write_call(path, hertz, *, rate, seconds, start=0.0, length=0.2, hum=0.0):
    time = np.arange(round(rate * seconds)) / rate
    call = 0.02 * np.sin(2 * np.pi * hertz * time) * ((time >= start) & (time < start + length))
    hiss = np.random.default_rng(hertz).normal(0, 1e-4, len(time))
    soundfile.write(place(path), call + hiss + hum * np.sin(2 * np.pi * 120 * time), rate)


def loudest_band(packed):
    return packed.x[..., 10:, 0].max(axis=1).argmax(axis=1)


def test_a_call_late_in_a_long_clip_is_kept(pack, data):
    for n in range(8):
        write_call(data / "ab"[n % 2] / f"{n}.wav", (1000, 3000)[n % 2] + n, rate=8000, seconds=25, start=14 + n)
    packed = pack(data)
    bands = loudest_band(packed)
    assert (packed.info.samples, packed.info.options.audio.seconds) == (8, 25)
    assert bands[packed.y == 0].max() < bands[packed.y == 1].min()


@pytest.mark.parametrize("hum", [0, 0.3])
def test_the_band_of_an_ultrasonic_call_is_kept(pack, data, hum):
    for n in range(8):
        write_call(data / "ab"[n % 2] / f"{n}.wav", (30000, 55000)[n % 2] + n, rate=192000, seconds=0.2, hum=hum)
    packed = pack(data)
    bands = loudest_band(packed)
    assert packed.info.audio.sample_rate == 128000
    assert bands[packed.y == 0].max() < bands[packed.y == 1].min()


def test_one_long_clip_among_short_ones_gives_windows_that_stay_together(pack, data):
    for n in range(40):
        write_call(data / "ab"[n % 2] / f"{n}.wav", 500 + 70 * n, rate=8000, seconds=0.5)
    write_call(data / "a" / "long.wav", 400, rate=8000, seconds=60, start=50, length=5)
    packed = pack(data)
    assert (packed.info.options.audio.seconds, sources(packed).count("a/long.wav")) == (0.5, 10), "the rest is silent"
    assert sum("a/long.wav" in sources(packed, rows) for rows in packed.split(0.2, 0.1, 0)) == 1
    heard = read_sample(data / "a" / "long.wav", packed.info)
    assert (len(heard.inputs), np.abs(heard.inputs).max(axis=1).min() > 0.01) == (21, True)


def test_a_spectrogram_peaks_at_the_tone_and_is_drawn_with_low_notes_below(pack, data):
    write_tone(data / "a" / "0.wav", hertz=1000)
    write_tone(data / "b" / "0.wav", hertz=4000)
    packed = pack(data, audio={"features": "spectrogram"})
    assert (packed.x[:, 10, :, 0].argmax(axis=1) * 16000 / 512).tolist() == [1000, 4000]
    drawn = np.asarray(Image.open(io.BytesIO(picture(packed, 0))).convert("L"))
    assert drawn[:, 10].argmax() == 256 - 32


@pytest.mark.parametrize("features", ["log_mel", "spectrogram", "raw"])
def test_a_saved_front_end_gives_the_packed_features(pack, data, tmp_path, features):
    import keras

    from cnntune.worker.training.export.frontend import raw_input

    paths = [data / "a" / "0.wav", data / "b" / "0.wav"]
    write_tone(paths[0], rate=8000, seconds=0.2, subtype="PCM_U8")
    write_tone(paths[1], hertz=1000, rate=8000)
    packed = pack(data, audio={"features": features})
    keras.Model(*raw_input(packed.info)).save(tmp_path / "front.keras")
    model = keras.saving.load_model(tmp_path / "front.keras", safe_mode=True)
    assert "cnntune" not in model.to_json()
    waveforms = np.stack([read_sample(path, packed.info).inputs[0] for path in paths])
    np.testing.assert_allclose(model.predict(waveforms, verbose=0), packed.x, atol=2e-3)


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
def test_real_wavs_match_scipy():
    paths = sorted(real_data("formats").glob("wav/*"))
    assert len(paths) > 10
    for path in paths:
        rate, values = (8000, mu_law(path.read_bytes())) if "ulaw" in path.name else wavfile.read(path)
        if values.dtype.kind != "f":
            values = values / 2.0 ** (8 * values.itemsize - 1) - (values.dtype.kind == "u")
        with path.open("rb") as file:
            [(waveform, _)] = read_windows(file, AudioInfo(sample_rate=rate, length=len(values)))
        np.testing.assert_allclose(waveform, values.reshape(len(values), -1).mean(axis=1), atol=1e-6, err_msg=path.name)


def mu_law(wav):
    chunk = wav.partition(b"data")[2]
    codes = 255 - np.frombuffer(chunk[4 : 4 + int.from_bytes(chunk[:4], "little")], np.uint8).astype(int)
    sizes = (((codes & 15) * 8 + 132) << (codes >> 4 & 7)) - 132
    return np.where(codes & 128, -sizes, sizes).astype(np.int16)
