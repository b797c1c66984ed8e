"""The front of an exported model: from raw input to what the network was trained on."""

import keras
from keras import KerasTensor, layers, ops

from cnntune.dataset.decoders.spectrograms import mel_filters, power_scale
from cnntune.spec.sections.dataset import DatasetInfo, Spectrogram


def raw_input(info: DatasetInfo) -> tuple[KerasTensor, KerasTensor]:
    """The exported model's input, and the tensor of shape `info.shape` that the network takes.

    Only Keras' own layers and operations lie between them, so the model loads without cnntune and in safe mode.
    """
    raw = keras.Input(info.input_shape, dtype="float32", name="raw_input")
    if info.audio is None:
        return raw, raw
    settings = info.audio.spectrogram
    features = raw if settings is None else _log_power(raw, info.audio.sample_rate, settings)
    return raw, layers.Reshape(info.shape, dtype="float32", name="audio_features")(features)


def _log_power(waveform: KerasTensor, sample_rate: int, settings: Spectrogram) -> KerasTensor:
    real, imaginary = ops.stft(waveform, settings.frame, settings.hop, settings.frame, window="hann", center=False)
    power = (ops.square(real) + ops.square(imaginary)) * power_scale(settings)
    if settings.mel_bands:
        mel = layers.Dense(settings.mel_bands, use_bias=False, trainable=False, dtype="float32", name="mel_filters")
        power = mel(power)
        mel.set_weights([mel_filters(sample_rate, settings.frame, settings.mel_bands)])
    peak = ops.max(power, axis=(1, 2), keepdims=True)
    return ops.log(power + (peak * settings.relative_floor + settings.floor))
