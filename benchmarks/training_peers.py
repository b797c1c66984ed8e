"""A peer of benchmarks/training.py. For each line of JSON it reads, it trains an epoch and prints samples a second."""

import functools
import json
import sys
import time

import numpy as np

BATCH = 32


def keras_epoch(x, y, filters, units):
    import keras
    from keras import layers

    blocks = [layer for count in filters for layer in (layers.Conv2D(count, 3, activation="relu"), layers.MaxPool2D())]
    top = [
        layers.Flatten(),
        layers.Dense(units, activation="relu"),
        layers.Dense(int(y.max()) + 1, activation="softmax"),
    ]
    model = keras.Sequential([keras.Input(x.shape[1:]), *blocks, *top])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return lambda count: model.fit(x[:count], y[:count], batch_size=BATCH, verbose=0)


def torch_epoch(x, y, filters, units):
    import torch
    from torch import nn

    torch.set_flush_denormal(True)
    x, y = torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(y).long()
    widths = zip([x.shape[1], *filters], filters, strict=False)
    blocks = nn.Sequential(
        *(layer for a, b in widths for layer in (nn.Conv2d(a, b, 3), nn.MaxPool2d(2), nn.ReLU(True)))
    )
    top = nn.Sequential(nn.Linear(blocks(x[:1]).numel(), units), nn.ReLU(True), nn.Linear(units, int(y.max()) + 1))
    blocks.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam([*blocks.parameters(), *top.parameters()], fused=True)

    def epoch(count):
        for rows in torch.randperm(count).split(BATCH):
            features = blocks(x[rows].contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            nn.functional.cross_entropy(top(features.permute(0, 2, 3, 1).flatten(1)), y[rows]).backward()
            optimizer.step()

    return epoch


@functools.lru_cache(maxsize=1)
def warmed_up(request):
    case = json.loads(request)
    with np.load(case["data"]) as data:
        x, y = data["x"].astype(np.float32) / 255, data["y"]
    epoch = {"keras": keras_epoch, "torch": torch_epoch}[sys.argv[1]](x, y, case["filters"], case["units"])
    epoch(2 * BATCH)
    return epoch, len(x) // BATCH * BATCH


def main():
    for request in sys.stdin:
        epoch, count = warmed_up(request)
        start = time.perf_counter()
        epoch(count)
        print(count / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
