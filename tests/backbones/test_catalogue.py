"""Each backbone against what its publisher's implementation gave. These download the weights."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cnntune.dataset.decoders import spectrograms
from cnntune.runtime import weights
from cnntune.spec.backbones.block_range import BlockRange, InputAdapter
from cnntune.spec.backbones.catalogue import CATALOGUE, FOR_PICTURES
from cnntune.spec.sections.audio import AudioInfo, Spectrogram
from tests.backbones.pictures import SIDE, chirp, pictures

pytestmark = pytest.mark.slow
RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())


def tensors_of(name):
    from cnntune.worker.training.backbones.tensors import Tensors

    return Tensors(weights.fetch(name))


def openvino(block_range, adapter, samples, bfloat16=False):
    from cnntune.worker.training.backbones.openvino_pass import OpenVinoPass

    run = OpenVinoPass(block_range, adapter, tensors_of(block_range.name), samples.dtype, 1, bfloat16=bfloat16)
    return run(samples)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", FOR_PICTURES)
def test_both_runtimes_give_the_publishers_features(name):
    from cnntune.worker.training.backbones.frozen import keras_model

    block_range = BlockRange(name, SIDE)
    adapter = InputAdapter.of_pixels((SIDE, SIDE, 3), CATALOGUE[name])
    recorded = RECORDED[name]
    model = keras_model(block_range, adapter, tensors_of(name))
    rows = model(pictures().astype("float32")).numpy(), openvino(block_range, adapter, pictures())
    assert error(*rows) < 1e-3
    for features in (row[:, block_range.size.tapped :] for row in rows):
        assert error(features[:, :: recorded["step"]], np.array(recorded["features"])) < 1e-3
        assert np.linalg.norm(features) == pytest.approx(recorded["norm"], rel=1e-4)
    assert (model.output_shape[1], model.count_params()) == (block_range.size.width, block_range.size.parameter_count)
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)


def whispers_spectrogram(rate):
    audio = AudioInfo(sample_rate=rate, length=rate, spectrogram=Spectrogram.whispers(rate))
    return spectrograms.features(chirp(rate), audio)[None]


@pytest.mark.parametrize("name", sorted(CATALOGUE.keys() - set(FOR_PICTURES)))
def test_both_runtimes_give_whispers_features_from_a_waveform(name):
    from cnntune.worker.training.backbones.frozen import keras_model

    samples, recorded = whispers_spectrogram(16_000), RECORDED[name]
    block_range, adapter = BlockRange(name, 100), InputAdapter((100, 80, 1), is_speech=True)
    model = keras_model(block_range, adapter, tensors_of(name))
    for row in (model(samples).numpy(), openvino(block_range, adapter, samples)):
        assert error(row[:, block_range.size.tapped :][:, :: recorded["step"]], np.array(recorded["features"])) < 2e-3
    assert (model.output_shape[1], model.count_params()) == (block_range.size.width, block_range.size.parameter_count)


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_whispers_spectrogram_needs_no_resampling(rate):
    assert error(whispers_spectrogram(rate), whispers_spectrogram(16_000)) < 0.03


@pytest.mark.parametrize(
    ("name", "side", "published_multiplications"),
    [("mobilenet_v3_large", 224, 0.217e9), ("resnet50", 224, 4.1e9), ("convnext_tiny", 224, 4.46e9)],
)
def test_flops_are_the_published_ones(name, side, published_multiplications):
    assert BlockRange(name, side).size.flops == pytest.approx(2 * published_multiplications, rel=0.01)


@pytest.mark.parametrize("shape", [(150, 301, 3), (40, 28, 1)])
def test_both_runtimes_scale_and_colour_samples_alike(shape):
    from cnntune.worker.training.backbones.frozen import TensorFlowPass

    samples = pictures(301)[:, : shape[0], : shape[1], : shape[2]].copy()
    block_range, adapter = BlockRange("mobilenet_v3_small", 65, stop=-2), InputAdapter(shape)
    expected = TensorFlowPass(block_range, adapter, tensors_of(block_range.name), batch=1)(samples)
    assert error(openvino(block_range, adapter, samples), expected) < 1e-4


def test_openvino_is_loaded_without_its_telemetry():
    program = """
import sys, types
from cnntune import worker
sys.modules["cnntune.worker.training"] = training = types.ModuleType("without TensorFlow")
training.__path__ = [worker.__path__[0] + "/training"]
from cnntune.worker.training.backbones.openvino_pass import load_openvino
sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.", "os.fork")) and sys.exit(event))
assert load_openvino().Core
assert not [name for name, module in sys.modules.items() if module and ("telemetry" in name or ".ovc" in name)]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_faint_detail_on_a_high_level_survives_an_input_in_bfloat16():
    from ml_dtypes import bfloat16

    from cnntune.worker.training.backbones.frozen import TensorFlowPass
    from cnntune.worker.training.backbones.openvino_pass import OpenVinoPass

    samples = 30_000 + pictures(64)[..., :1].astype(np.float32)
    block_range = BlockRange("mobilenet_v3_small", 64)
    adapter = InputAdapter((64, 64, 1), (1 / 64,) * 3, (-30_128 / 64,) * 3)
    run = OpenVinoPass(block_range, adapter, tensors_of(block_range.name), samples.dtype, 1, bfloat16=False)
    queue = run._queue

    def start_rounded(inputs, rows):
        queue.start_async({0: inputs[0].astype(bfloat16).astype(np.float32)}, rows)

    run._queue = SimpleNamespace(start_async=start_rounded, wait_all=queue.wait_all)
    assert (
        error(run(samples), TensorFlowPass(block_range, adapter, tensors_of(block_range.name), batch=2)(samples)) < 0.02
    )


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "dinov2_small"])
def test_covariance_pooling_is_the_root_of_numpys_in_both_runtimes(name):
    from cnntune.worker.training.backbones.frozen import keras_model

    stop = int(0.4 * len(CATALOGUE[name].blocks)) + 1
    block_range, adapter = BlockRange(name, SIDE, stop=stop, covariance=True), InputAdapter((SIDE, SIDE, 3))
    for rows in (
        keras_model(block_range, adapter, tensors_of(name))(1.0 * pictures()).numpy(),
        openvino(block_range, adapter, pictures()),
    ):
        pooled, maps = np.split(rows[0], [block_range.size.tapped])
        matrix = np.cov(maps.reshape(-1, block_range.size.shape[-1])[:, :80].T, bias=True)
        pairs = matrix[np.triu_indices(len(matrix))]
        assert error(pooled, pairs / np.sqrt(np.abs(pairs) + 1e-4)) < 1e-3
