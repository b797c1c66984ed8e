"""The ends of an exported model: from raw input to what the network was trained on, and from its output to answers."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from cnntune.dataset.decoders.spectrograms import WHISPER_OFFSET, WHISPER_SCALE, mel_filters, power_scale
from cnntune.spec.sections.audio import Spectrogram
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.tasks import task_for

# The names of layers that are looked up later, also in stored models.
_FOURIER = "fourier_basis"
_MEL = "mel_filters"
_FEATURES = "audio_features"
AXIS_MATRIX = "axis_matrix"
EXACT_LAYERS = f"{_FOURIER}|{_MEL}|{AXIS_MATRIX}"
"""A pattern for the layers whose weights must not be rounded. The error would exceed the quiet parts of a spectrum."""


def raw_input(info: DatasetInfo, *, fft: bool = True) -> tuple[KerasTensor, KerasTensor]:
    """The exported model's input, and the tensor of shape `info.shape` that the network takes.

    Only Keras' own layers and operations lie between them, so the model loads without cnntune and in safe mode.
    """
    raw = keras.Input(info.input_shape, dtype="float32", name="raw_input")
    if info.audio is None:
        return raw, raw
    features = raw
    if info.audio.spectrogram is not None:
        features = _log_power(raw, info.audio.sample_rate, info.audio.spectrogram, fft)
    return raw, layers.Reshape(info.shape, dtype="float32", name=_FEATURES)(features)


def spectrogram_model(info: DatasetInfo) -> keras.Model:
    """From a packed waveform to one trial's own spectrogram. It needs no FFT, so every format takes it as it is."""
    assert info.audio
    assert info.audio.spectrogram
    inputs = keras.Input((info.audio.length, 1), name="waveform")
    features = _log_power(layers.Flatten()(inputs), info.audio.sample_rate, info.audio.spectrogram, fft=False)
    return keras.Model(inputs, layers.Reshape(info.shape)(features), name="spectrogram")


def behind_preparation(
    network: keras.Model, front: keras.Model | None, steps: int, starts: Sequence[int]
) -> keras.Model:
    """Puts `front` before the network.

    With `starts`, a sample of `steps` time steps is cut into windows that begin there, and their answers are averaged.
    """
    if front is None and not starts:
        return network
    if front is None:
        inputs = x = keras.Input((steps, *network.input_shape[2:]), name="packed")
    else:
        inputs = keras.Input(front.input_shape[1:], name="packed")
        x = front(inputs)
    if not starts:
        return keras.Model(inputs, network(x), name="prepared")
    # The windows form one longer batch, so that the network is called only once.
    windows = ops.concatenate([x[:, start : start + network.input_shape[1]] for start in starts], axis=0)
    answers = ops.reshape(network(windows), (len(starts), -1, network.output_shape[-1]))
    return keras.Model(inputs, ops.mean(answers, axis=0), name="prepared")


def with_front_end(network: keras.Model, info: DatasetInfo) -> keras.Model:
    """Makes a network for sound take a waveform. Any other network is returned as it is."""
    raw, features = raw_input(info)
    if features is raw:
        return network
    return keras.Model(raw, network(features), name="exported")


def in_target_units(network: keras.Model, info: DatasetInfo) -> keras.Model:
    """Undoes the standardising of a regression's targets."""
    if not info.standardises_targets:
        return network
    task = task_for(info)
    inputs = keras.Input(network.input_shape[1:], name="input")
    dtype = "float64" if info.has_wide_targets else "float32"
    units = layers.Rescaling(task.scale.tolist(), task.offset.tolist(), dtype=dtype, name="target_units")
    return keras.Model(inputs, units(network(inputs)), name="regression")


def without_fft(model: keras.Model, info: DatasetInfo) -> keras.Model:
    """The same function of a waveform, for a format that has no FFT."""
    if info.audio is None or info.audio.spectrogram is None:
        return model
    raw, features = raw_input(info, fft=False)
    return keras.Model(raw, after_spectrogram(model)(features), name="exported")


def after_spectrogram(model: keras.Model) -> keras.Model:
    """The part of a delivered model for sound that takes a packed spectrogram."""
    return keras.Model(model.get_layer(_FEATURES).output, model.outputs[0], name="after_features")


def _log_power(waveform: KerasTensor, sample_rate: int, settings: Spectrogram, fft: bool) -> KerasTensor:
    """The log spectrogram in Keras operations. It must match `features` in `dataset/decoders/spectrograms.py`."""
    if settings.is_whispers:
        waveform = ops.pad(waveform, [(0, 0), settings.padding(waveform.shape[1])])
    if fft:
        real, imaginary = ops.stft(waveform, settings.frame, settings.hop, settings.frame, window="hann", center=False)
    else:
        real, imaginary = _stft_by_convolution(waveform, settings)
    power = (ops.square(real) + ops.square(imaginary)) * power_scale(settings)
    if settings.mel_bands:
        mel = layers.Dense(settings.mel_bands, use_bias=False, trainable=False, dtype="float32", name=_MEL)
        power = mel(power)
        mel.set_weights([mel_filters(sample_rate, settings)])
    peak = ops.max(power, axis=(1, 2), keepdims=True)
    floor = peak * settings.relative_floor + settings.floor
    if settings.is_whispers:
        return ops.log(ops.maximum(power, floor)) * WHISPER_SCALE + WHISPER_OFFSET
    return ops.log(power + floor)


def _stft_by_convolution(waveform: KerasTensor, settings: Spectrogram) -> list[KerasTensor]:
    """The real and imaginary parts of the short-time Fourier transform, as a convolution with the Fourier basis."""
    periodic_hann = np.hanning(settings.frame + 1)[:-1]
    basis = np.fft.rfft(np.diag(periodic_hann))
    kernel = np.concatenate([basis.real, basis.imag], axis=1)[:, None, :]
    fourier = layers.Conv1D(
        kernel.shape[-1], settings.frame, settings.hop, use_bias=False, trainable=False, dtype="float32", name=_FOURIER
    )
    spectrum = fourier(ops.expand_dims(waveform, -1))
    fourier.set_weights([kernel])
    return list(ops.split(spectrum, 2, axis=-1))
