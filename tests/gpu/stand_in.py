"""A trainer that believes it has a GPU."""

import tensorflow as tf

from cnntune.worker.training import trainer
from cnntune.worker.training.device import Device


def stand_in_trainer(monkeypatch, workspace, half="bfloat16", path="/CPU:0"):
    monkeypatch.setattr(Device, "path", path)
    monkeypatch.setattr(tf.config.experimental, "get_memory_info", lambda _: {"peak": 0})
    monkeypatch.setattr(tf.config.experimental, "reset_memory_stats", lambda _: None)
    monkeypatch.setattr(trainer, "claim_device", lambda _: Device("stand-in", is_gpu=True, onednn=False, half=half))
    return trainer.KerasTrainer(workspace)
