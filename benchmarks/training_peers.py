"""A peer of benchmarks/training.py. For each line of JSON it reads, it trains and validates, and prints the seconds.

Its argument is `keras` or `torch`. With `cached` in a request, PyTorch runs a backbone's frozen blocks only once.
"""

import functools
import json
import sys
import time

import numpy as np

BATCH, VALIDATION_BATCH = 32, 64


def keras_layers(nodes, x):
    import keras

    for node in nodes:
        if "residual" in node:
            x = keras.layers.Add()([x, keras_layers(node["residual"], x)])
        else:
            x = getattr(keras.layers, node["type"])(**{key: node[key] for key in node if key != "type"})(x)
    return x


def keras_backbone(backbone, x):
    """Its weights are random, which changes no timing."""
    import keras

    options = {"include_top": False, "weights": None, "pooling": "avg", "include_preprocessing": False}
    base = keras.applications.MobileNetV3Large(x.shape[1:], **options)
    names = [layer.name for layer in base.layers]
    for index, layer in enumerate(base.layers):
        is_fixed = isinstance(layer, keras.layers.BatchNormalization) and backbone["batch_norm"] == "frozen"
        layer.trainable = index >= names.index(f"expanded_conv_{15 - backbone['fine_tune']}_expand") and not is_fixed
    return keras.layers.Dense(1280, activation="hard_silu")(base(x))


def keras_epoch(case, sides, classes):
    import keras

    model, (train, validation) = case["model"], sides
    inputs = keras.Input(train[0].shape[1:])
    backbone = model.get("backbone")
    x = keras_backbone(backbone, inputs) if backbone else keras_layers(model["layers"], inputs)
    network = keras.Model(inputs, keras.layers.Dense(classes, activation="softmax")(x))
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return lambda: network.fit(
        *train, batch_size=BATCH, validation_data=validation, validation_batch_size=VALIDATION_BATCH, verbose=0
    )


def torch_layers(nodes, channels):
    """A ReLU goes after the pooling, where it has less to do."""
    from torch import nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Flatten(nn.Module):
        def forward(self, x):
            return x.permute(0, 2, 3, 1).flatten(1)

    modules = []
    for node in nodes:
        kind, window = node.get("type"), {"kernel_size": node.get("kernel_size"), "padding": node.get("padding", 0)}
        if kind in ("DepthwiseConv2D", "SeparableConv2D"):
            modules.append(nn.Conv2d(channels, channels, groups=channels, bias=kind == "DepthwiseConv2D", **window))
        if kind in ("Conv2D", "SeparableConv2D"):
            pointwise = {"kernel_size": 1} if kind == "SeparableConv2D" else window
            modules.append(nn.Conv2d(channels, channels := node["filters"], **pointwise))
        elif kind == "MaxPooling2D":
            modules.insert(len(modules) - isinstance(modules[-1], nn.ReLU), nn.MaxPool2d(2))
        elif kind == "BatchNormalization":
            modules.append(nn.BatchNorm2d(channels))
        elif kind in ("Flatten", "Dense"):
            modules.append(Flatten() if kind == "Flatten" else nn.LazyLinear(node["units"]))
        elif kind is None:
            modules.append(Residual(torch_layers(node["residual"], channels)))
        if kind == "ReLU" or node.get("activation") == "relu":
            modules.append(nn.ReLU(True))
    return nn.Sequential(*modules)


def torch_backbone(backbone):
    """Its frozen blocks, and those that are tuned."""
    import timm
    from torch import nn

    base = timm.create_model("mobilenetv3_large_100", num_classes=0).eval()
    blocks = [block for stage in base.blocks for block in stage]
    # The last of its blocks is the convolution before the pooling.
    cut = -backbone["fine_tune"] - 1
    frozen = nn.Sequential(base.conv_stem, base.bn1, *blocks[:cut]).requires_grad_(False)
    tuned = nn.Sequential(*blocks[cut:], base.global_pool, base.conv_head, base.act2, nn.Flatten())
    return frozen, tuned


def torch_epoch(case, sides, classes):
    import torch
    from torch import nn

    torch.set_flush_denormal(True)
    sides = [(torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(y).long()) for x, y in sides]
    backbone = case["model"].get("backbone")
    if backbone:
        frozen, body = torch_backbone(backbone)
    else:
        frozen, body = nn.Identity(), torch_layers(case["model"]["layers"], sides[0][0].shape[1])
    frozen.to(memory_format=torch.channels_last)
    if case["cached"]:
        sides = [(torch.cat([frozen(batch) for batch in x.split(BATCH)]), y) for x, y in sides]
        frozen = nn.Identity()
    (x, y), validation = sides
    network = nn.Sequential(body, nn.LazyLinear(classes))
    network(frozen(x[:2]))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def loss(x, y):
        return nn.functional.cross_entropy(network(frozen(x)), y)

    def epoch():
        network.train(not backbone or backbone["batch_norm"] == "live")
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            loss(x.permute(0, 2, 3, 1)[rows].permute(0, 3, 1, 2), y[rows]).backward()
            optimizer.step()
        network.eval()
        with torch.inference_mode():
            for batch in zip(*(part.split(VALIDATION_BATCH) for part in validation), strict=True):
                loss(*batch)

    return epoch


@functools.lru_cache(maxsize=2)
def warmed_up(request):
    case = json.loads(request)
    with np.load(case["data"]) as data:
        x, y = data["x"].astype(np.float32) / 255, data["y"]
    cut = round(len(x) * case["validation"])
    sides = (x[cut:], y[cut:]), (x[:cut], y[:cut])
    epoch = {"keras": keras_epoch, "torch": torch_epoch}[sys.argv[1]](case, sides, int(y.max()) + 1)
    epoch()
    return epoch


def main():
    for request in sys.stdin:
        epoch = warmed_up(request)
        start = time.perf_counter()
        epoch()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
