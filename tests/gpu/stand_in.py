"""A trainer that believes it has a GPU."""

import tensorflow as tf

from cnntune.worker.training import trainer
from cnntune.worker.training.backbones import finder
from cnntune.worker.training.device import Device


def pretend_gpu(monkeypatch, half="bfloat16", path="/CPU:0"):
    """Each trainer that is made afterwards takes the GPU's path."""
    monkeypatch.setattr(Device, "path", path)
    monkeypatch.setattr(tf.config.experimental, "get_memory_info", lambda _: {"peak": 0})
    monkeypatch.setattr(tf.config.experimental, "reset_memory_stats", lambda _: None)
    monkeypatch.setattr(trainer, "claim_device", lambda _: Device("stand-in", is_gpu=True, onednn=False, half=half))
    # A new trainer redirects `cnntune.backbone` to its own weights, for the whole process.
    monkeypatch.setattr(finder, "_finders", list(finder._finders))


def stand_in_trainer(monkeypatch, workspace, half="bfloat16", path="/CPU:0"):
    pretend_gpu(monkeypatch, half, path)
    return trainer.KerasTrainer(workspace)
