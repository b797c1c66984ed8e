"""Images a second through each frozen backbone: cnntune's pass, its TensorFlow fallback, PyTorch and ONNX Runtime.

    python benchmarks/backbone_speed.py --torch-python OTHER_VENV/bin/python

The other environment needs torch, timm, transformers, onnx and onnxruntime. Each system stays loaded in a process of
its own and they take turns, so that all meet the same machine. PyTorch is channels-last, and in bfloat16 where the
processor has it. The peers are handed standardised images; cnntune's time includes making them from bytes.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

SYSTEMS = ("cnntune", "pytorch", "onnxruntime", "tensorflow")
BATCH = 8
Forward = Callable[[], Any]


def ours(system: str, name: str, side: int, threads: int) -> tuple[Forward, int]:
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    import numpy as np

    from cnntune.runtime.weights import fetch
    from cnntune.spec.backbones.block_range import BlockRange, InputAdapter
    from cnntune.worker.training.backbones.frozen import TensorFlowPass, frozen_pass
    from cnntune.worker.training.backbones.tensors import Tensors
    from cnntune.worker.training.device import cpu_has_bfloat16

    parts = BlockRange(name, side), InputAdapter((side, side, 3)), Tensors(fetch(name))
    if system == "tensorflow":
        run, count = TensorFlowPass(*parts, BATCH), BATCH
    else:
        run, count = frozen_pass(*parts, np.uint8, threads, on_gpu=False, bfloat16=cpu_has_bfloat16()), 16 * threads
    images = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return lambda: run(images), count


def theirs(system: str, repository: str, side: int, threads: int) -> tuple[Forward, int]:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    if repository.startswith("timm/"):
        import timm

        model = timm.create_model(f"hf_hub:{repository}", pretrained=True, num_classes=0).eval()
    elif "siglip" in repository:
        from transformers import SiglipVisionModel

        # The picture tower alone. Its position table is made anew for this side, which does not change the speed.
        model = SiglipVisionModel.from_pretrained(repository, image_size=side, ignore_mismatched_sizes=True).eval()
    else:
        from transformers import AutoModel

        model = AutoModel.from_pretrained(repository).eval()
    images = torch.randn(BATCH, 3, side, side)
    if system == "pytorch":
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        model, images = (each.to(dtype, memory_format=torch.channels_last) for each in (model, images))
        return lambda: model(images), BATCH
    import onnxruntime

    graph, options = io.BytesIO(), onnxruntime.SessionOptions()
    torch.onnx.export(model, (images,), graph, input_names=["images"], dynamo=False)
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    return lambda: session.run(None, {"images": images.numpy()}), BATCH


def serve(system: str, threads: int, clock: Callable[[], float]) -> None:
    """Answers each line `NAME REPOSITORY SIDE SECONDS` with images a second."""
    loaded = None
    for line in sys.stdin:
        name, repository, side, seconds = line.split()
        if loaded != name:
            load, which = (ours, name) if system in ("cnntune", "tensorflow") else (theirs, repository)
            forward, count = load(system, which, int(side), threads)
            forward()
            loaded = name
        started, done = clock(), 0
        while clock() - started < float(seconds):
            forward()
            done += count
        print("speed", done / (clock() - started), flush=True)


def ask(process: subprocess.Popen[str], question: str) -> float:
    assert process.stdin
    assert process.stdout
    print(question, file=process.stdin, flush=True)
    return next(float(line.split()[1]) for line in process.stdout if line.startswith("speed "))


def compare(options: argparse.Namespace) -> None:
    from cnntune.spec.backbones.catalogue import CATALOGUE, FOR_PICTURES

    shared = [__file__, "--threads", str(options.threads), *["--cpu-time"] * options.cpu_time, "--serve"]
    pythons = {"pytorch": options.torch_python, "onnxruntime": options.torch_python}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = {
        system: subprocess.Popen([pythons.get(system, sys.executable), *shared, system], text=True, **pipes)
        for system in options.systems
    }
    print(f"| Backbone, side | {' | '.join(processes)} | cnntune / pytorch |\n|---|{'--:|' * (len(processes) + 1)}")
    for name in options.backbones or FOR_PICTURES:
        side = CATALOGUE[name].side(options.side)
        question = f"{name} {CATALOGUE[name].repository} {side} {options.seconds}"
        rounds = [{system: ask(each, question) for system, each in processes.items()} for _ in range(options.repeats)]
        speeds = " | ".join(f"{statistics.median(each[system] for each in rounds):.0f}" for system in processes)
        ratio = statistics.median(each["cnntune"] / each["pytorch"] for each in rounds)
        print(f"| {name}, {side} | {speeds} | {ratio:.2f} |", flush=True)
    for process in processes.values():
        process.communicate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--backbones", nargs="*")
    parser.add_argument("--systems", nargs="*", default=SYSTEMS, choices=SYSTEMS, help="with cnntune and pytorch")
    parser.add_argument("--side", type=int, default=160)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each turn")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve, arguments.threads, time.process_time if arguments.cpu_time else time.perf_counter)
    else:
        compare(arguments)
