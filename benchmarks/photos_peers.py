"""The peers of `photos.py`. Each trains on a split that cnntune drew, and prints its test accuracy.

    python benchmarks/photos_peers.py SYSTEM SPLIT.csv MINUTES [--setting NAME:SIDE]

It needs torch, timm, transformers, scikit-learn, fastai and autogluon.multimodal. SPLIT.csv has the columns path, label
and side. Every peer computes in bfloat16 where the processor has it.
"""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

STARTED = time.time()
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import torch  # noqa: E402

REPOSITORIES = {
    "mobilenet_v3_large": "mobilenetv3_large_100.ra_in1k",
    "resnet18": "resnet18.a1_in1k",
    "convnext_tiny": "convnext_tiny.in12k_ft_in1k",
    "dinov2_small": "facebook/dinov2-small",
}
HALF = torch.cpu._is_avx512_bf16_supported()


def script(samples: pd.DataFrame, name: str, side: int, deadline: float) -> float:
    """Frozen features and logistic regression, whose penalty is chosen on the validation split."""
    import timm
    from PIL import Image
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    if name.startswith("dino"):
        from transformers import AutoModel

        model = AutoModel.from_pretrained(REPOSITORIES[name])
    else:
        model = timm.create_model(REPOSITORIES[name], pretrained=True, num_classes=0)
    form = {"dtype": torch.bfloat16 if HALF else torch.float32, "memory_format": torch.channels_last}
    model = model.eval().to(**form)
    mean, spread = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN), torch.tensor(timm.data.IMAGENET_DEFAULT_STD)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = np.stack(list(pool.map(lambda p: Image.open(p).convert("RGB").resize((side, side)), samples.path)))
    with torch.inference_mode():
        batches = (((batch / 255 - mean) / spread).permute(0, 3, 1, 2) for batch in torch.from_numpy(images).split(8))
        outputs = (model(batch.to(**form)) for batch in batches)
        features = torch.cat([getattr(output, "pooler_output", output) for output in outputs]).float().numpy()
    features = StandardScaler().fit(features[samples.side == "train"]).transform(features)
    train, validation, test = (
        (features[samples.side == each], samples.label[samples.side == each])
        for each in ("train", "validation", "test")
    )
    heads = [LogisticRegression(C=c, max_iter=200).fit(*train) for c in (0.01, 0.1, 1)]
    return float(max(heads, key=lambda head: head.score(*validation)).score(*test))


def expert(samples: pd.DataFrame, recipe: str, side: int, deadline: float) -> float:
    """MobileNetV3 as someone would use it who already knew what suits this data.

    `whole` is a ridge head on frozen features. `middle` gives it the central two thirds, averaged with their mirror
    image. `tuned` fine-tunes the top three stages from cached maps: three epochs of one cycle to 1e-3.
    """
    import timm
    from PIL import Image
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    torch.manual_seed(0)
    labels = torch.from_numpy(pd.factorize(samples.label)[0])
    is_test = torch.from_numpy((samples.side == "test").to_numpy().copy())
    model = timm.create_model(REPOSITORIES["mobilenet_v3_large"], pretrained=True, num_classes=int(labels.max()) + 1)
    model = model.eval().to(memory_format=torch.channels_last)
    mean, spread = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN), torch.tensor(timm.data.IMAGENET_DEFAULT_STD)

    def load(path: str) -> Image.Image:
        image, margin = Image.open(path).convert("RGB"), (recipe == "middle") / 6
        box = [share * length for share in (margin, 1 - margin) for length in image.size]
        return image.resize((side, side), box=box)

    def through(forward: Any) -> torch.Tensor:
        batches = (((batch / 255 - mean) / spread).permute(0, 3, 1, 2) for batch in images.split(8))
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=HALF):
            return torch.cat([forward(batch) for batch in batches]).float()

    def pooled(x: torch.Tensor) -> torch.Tensor:
        return model.forward_head(model.forward_features(x), pre_logits=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = torch.from_numpy(np.stack(list(pool.map(load, samples.path))))
    if recipe != "tuned":
        features = through((lambda x: pooled(x) + pooled(x.flip(3))) if recipe == "middle" else pooled)
        head = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(2, 4, 5)))
        return float(head.fit(features[~is_test], labels[~is_test]).score(features[is_test], labels[is_test]))

    maps, top = through(lambda x: model.blocks[:4](model.bn1(model.conv_stem(x)))), model.blocks[4:]
    train = torch.from_numpy(np.flatnonzero(samples.side == "train"))
    batches = [rows for _ in range(3) for rows in train[torch.randperm(len(train))].split(32) if len(rows) > 1]
    optimizer = torch.optim.AdamW(model.train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=len(batches))
    with torch.autocast("cpu", torch.bfloat16, enabled=HALF, cache_enabled=False):
        for rows in batches:
            torch.nn.functional.cross_entropy(model.forward_head(top(maps[rows])), labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        with torch.no_grad():
            answers = torch.cat([model.eval().forward_head(top(batch)) for batch in maps[is_test].split(32)]).argmax(1)
    return float((answers == labels[is_test]).float().mean())


def fastai(samples: pd.DataFrame, name: str, side: int, deadline: float) -> float:
    """`fine_tune`, with as many epochs as a few timed steps say will fit."""
    from fastai.vision import all as fa

    known, test = samples[samples.side != "test"], samples[samples.side == "test"]
    loaders = fa.ImageDataLoaders.from_df(
        known.assign(valid=known.side == "validation"), "/", fn_col="path", label_col="label", valid_col="valid",
        item_tfms=fa.RandomResizedCrop(side, min_scale=0.6), batch_tfms=[fa.Flip()], bs=32, num_workers=0,
    )  # fmt: skip
    learner = fa.vision_learner(loaders, REPOSITORIES[name], metrics=fa.accuracy, path=tempfile.mkdtemp())
    learner.model.to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16, enabled=HALF, cache_enabled=False), learner.no_bar():
        learner.unfreeze()
        kept, seconds = {key: value.clone() for key, value in learner.model.state_dict().items()}, []
        for _ in range(3):
            started, (x, y) = time.time(), loaders.one_batch()
            learner.loss_func(learner.model(x), y).backward()
            seconds.append((time.time() - started) / len(x))
        learner.model.load_state_dict(kept)
        learner.model.zero_grad()
        counts = samples.side.value_counts()
        epoch = min(seconds) * (counts["train"] + counts["validation"] / 3)
        epochs = int((deadline - time.time() - min(seconds) * counts["test"] / 3) / epoch)
        learner.fine_tune(max(epochs - 1, 1), 3e-3)
        predictions, _ = learner.get_preds(dl=loaders.test_dl(test))
    return float(np.mean(np.array(loaders.vocab)[predictions.argmax(1)] == test.label.to_numpy()))


def autogluon(samples: pd.DataFrame, name: str, side: int, deadline: float) -> float:
    from autogluon.multimodal import MultiModalPredictor

    train, validation, test = (
        samples[samples.side == each][["path", "label"]] for each in ("train", "validation", "test")
    )
    predictor = MultiModalPredictor("label", problem_type="multiclass", path=tempfile.mkdtemp() + "/model", verbosity=1)
    settings = {
        "model.names": ["timm_image"],
        "model.timm_image.checkpoint_name": REPOSITORIES[name],
        "model.timm_image.image_size": side,
        "env.precision": "bf16-mixed" if HALF else 32,
        "env.num_workers": 0,
        "env.num_workers_inference": 0,
        "env.batch_size": 32,
        "env.per_gpu_batch_size": 32,
        "optim.lr": 1e-3,
        # Averaging checkpoints would validate each of them again, after the time is up.
        "optim.top_k": 1,
    }
    predictor.fit(
        train, tuning_data=validation, time_limit=max(int(deadline - time.time()), 10), hyperparameters=settings
    )
    return float(np.mean(predictor.predict(test.drop(columns="label")).to_numpy() == test.label.to_numpy()))


SYSTEMS: dict[str, Any] = {"expert": expert, "script": script, "fastai": fastai, "autogluon": autogluon}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("split", type=partial(pd.read_csv, dtype=str, keep_default_na=False))
    parser.add_argument("minutes", type=float)
    parser.add_argument("--setting", default="mobilenet_v3_large:224")
    options = parser.parse_args()
    backbone, resolution = options.setting.split(":")
    accuracy = SYSTEMS[options.system](options.split, backbone, int(resolution), STARTED + 60 * options.minutes)
    print("\n" + json.dumps({"accuracy": accuracy}))
