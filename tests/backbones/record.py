"""Records what each publisher's own implementation makes of `pictures()`, for `test_catalogue.py` to compare with.

Run it after adding a backbone to the catalogue, and commit `recorded.json`. It needs torch, timm and transformers,
which the project does not install:

    PYTHONPATH=src python -m tests.backbones.record NAME [NAME ...]

A timm backbone that takes ImageNet's mean and deviation needs no change here. Any other needs a case in `features`.
"""

import json
import sys
from pathlib import Path

import timm
import torch
from transformers import AutoImageProcessor, AutoModel, SiglipVisionModel, WhisperFeatureExtractor

from cnntune.spec.backbones.catalogue import CATALOGUE
from tests.backbones.pictures import chirp, pictures

KEPT_FEATURES = 48
"""About this many evenly spaced features are recorded, with the norm of all."""


def whisper_features(backbone):
    """The mean of the encoder's output for `chirp`. The encoder is cut to one second, from its usual thirty."""
    encoder = AutoModel.from_pretrained(backbone.repository, revision=backbone.revision).encoder.eval()
    encoder.config.max_source_positions = 50
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:50])
    x = WhisperFeatureExtractor(chunk_length=1)(chirp(16_000), sampling_rate=16_000, return_tensors="pt")
    return encoder(x.input_features).last_hidden_state.mean(1)


def features(backbone, pixels):
    """The publisher's vector for each picture: what the backbone's last block gives, without the taps."""
    if backbone.most_frames:
        return whisper_features(backbone)
    if backbone.name.startswith("siglip"):
        source = {"pretrained_model_name_or_path": backbone.repository, "revision": backbone.revision}
        x = AutoImageProcessor.from_pretrained(**source)(list(pixels), do_resize=False, return_tensors="pt")
        return SiglipVisionModel.from_pretrained(**source).eval()(**x, interpolate_pos_encoding=True).pooler_output
    mean, spread = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN), torch.tensor(timm.data.IMAGENET_DEFAULT_STD)
    x = ((torch.from_numpy(pixels) / 255 - mean) / spread).permute(0, 3, 1, 2)
    if backbone.repository.startswith("timm/"):
        name = f"hf_hub:{backbone.repository}@{backbone.revision}"
        return timm.create_model(name, pretrained=True, num_classes=0).eval()(x)
    # DINOv2: the class token, and then the mean of the patches.
    tokens = AutoModel.from_pretrained(backbone.repository, revision=backbone.revision).eval()(x).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


if __name__ == "__main__":
    file = Path(__file__).with_name("recorded.json")
    records = json.loads(file.read_text())
    for name in sys.argv[1:] or CATALOGUE:
        with torch.inference_mode():
            whole = features(CATALOGUE[name], pictures()).double()
        step = whole.shape[1] // KEPT_FEATURES
        kept = whole[:, ::step].round(decimals=4).tolist()
        records[name] = {"step": step, "norm": whole.norm().item(), "features": kept}
    lines = [f'"{name}": {json.dumps(record)}' for name, record in records.items()]
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
