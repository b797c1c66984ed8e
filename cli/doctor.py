"""`cnntune doctor`: what is installed, what is missing, and how fast this machine trains."""

import json
import math
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cnntune.cli.stack.local import open_database
from cnntune.cli.stack.processes import PrivateRedis
from cnntune.runtime import children, hardware
from cnntune.runtime.logs import redact
from cnntune.runtime.queue import open_queue
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import open_store, scratch
from cnntune.spec.errors import CnntuneError, SetupError

_LOW_DISK_GB = 2
_STEP_TOLERANCE = 0.05
"""The share by which a step's results on a GPU may differ from the CPU's. A GPU rounds its products more coarsely."""

Outcome = dict[str, Any]
"""What one step of `worker/training/checkup` gave: its `numbers`, an `error`, or why it was `skipped`."""


class CheckResult(NamedTuple):
    """One line of the doctor's report. Any `fault` makes the command fail."""

    verdict: Literal["ok", "note", "fault"]
    subject: str
    detail: str


def examine(home: Path | None) -> Iterator[CheckResult]:
    """Runs every check, and yields each result as soon as it is known."""
    settings = Settings.load(home=home)
    yield CheckResult("ok", "cnntune", f"{version('cnntune')} on Python {platform.python_version()}")
    shares = hardware.local_shares(None)
    yield CheckResult("ok", "workers", f"{len(shares)} by default, on {hardware.usable_cores()} usable cores")
    checks: dict[str, Callable[[Settings], Iterator[CheckResult]]] = {
        "database": _database,
        "store": _store,
        "queue": _queue,
        "training": _training,
    }
    for subject, check in checks.items():
        try:
            yield from check(settings)
        except (CnntuneError, OSError) as error:
            yield CheckResult("fault", subject, redact(str(error)))


def _database(settings: Settings) -> Iterator[CheckResult]:
    yield CheckResult("ok", "database", open_database(settings).kind)


def _store(settings: Settings) -> Iterator[CheckResult]:
    store = open_store(settings)
    with scratch(store) as path:
        path.write_bytes(b"cnntune")
        store.put(f"doctor-{path.name}", path)
        store.delete(f"doctor-{path.name}")
    free = shutil.disk_usage(store.scratch_folder).free / 1e9
    detail = f"writable, with {free:.0f} GB free here"
    if free > _LOW_DISK_GB:
        yield CheckResult("ok", "store", detail)
    else:
        yield CheckResult("note", "store", detail)


def _queue(settings: Settings) -> Iterator[CheckResult]:
    if settings.redis_url:
        if not open_queue(settings, list).is_reachable():
            raise SetupError("The Redis at CNNTUNE_REDIS_URL does not answer.")
        yield CheckResult("ok", "queue", "Redis answers")
    elif redis := PrivateRedis.if_installed():
        redis.remove()
        yield CheckResult("ok", "queue", "a private Redis")
    else:
        yield CheckResult("note", "queue", "no redis-server is installed, so workers take their jobs from the database")


def _training(settings: Settings) -> Iterator[CheckResult]:
    """Measures training on the first GPU that `run` would use, or else on all the cores."""
    gpus = hardware.visible_gpus()
    cores = hardware.usable_cores()
    first_gpu = 0 if gpus else None
    found = _probe(hardware.Share(cores, first_gpu), settings)
    if not gpus:
        yield CheckResult("note", "GPU", "nvidia-smi is missing, or shows none that CUDA_VISIBLE_DEVICES allows")
    elif "gpu_fault" in found:
        yield CheckResult("fault", "GPU", f"{found['gpu_fault']} Until then, searches train on the CPU.")
        found = _probe(hardware.Share(cores), settings)
    else:
        yield CheckResult("ok", "GPU", f"{len(gpus)} found, and the first one computes")
    yield CheckResult("ok", "libraries", ", ".join(f"{name} {number}" for name, number in found["versions"].items()))
    if found["onednn"]:
        yield CheckResult("ok", "oneDNN", "on")
    else:
        yield CheckResult("note", "oneDNN", "off")
    yield CheckResult("ok", "device", found["device"])
    speed = f"{found['cnn_samples_per_second']:,} samples/s on a small 28x28 CNN"
    yield CheckResult("ok", "speed", f"{found['matmul_gflops']:g} GFLOP/s in matrix products; {speed}")
    if found["runs"]:
        yield engines_finding(found["runs"], fast_is_proven=found["fast_is_proven"])
        yield steps_finding(_checkup(hardware.Share(cores, first_gpu)), _checkup(hardware.Share(cores)))


def engines_finding(runs: list[dict[str, Any]], *, fast_is_proven: bool) -> CheckResult:
    """How the engines compare, with a Markdown table to paste into a report."""
    summary = "trials use `keras`"
    if fast_is_proven:
        summary = "`fast` matched and beat `keras`, so trials may use it"
    heading = ["| Model | Engine | Samples/s | Loss differs by | Result |", "|---|---|--:|--:|---|"]
    detail = "\n".join([summary, "", *heading, *map(_engine_row, runs)])
    if all(run["matches"] for run in runs if run["variant"] == "keras"):
        return CheckResult("ok", "engines", detail)
    return CheckResult("fault", "engines", detail)


def _engine_row(run: dict[str, Any]) -> str:
    result = run["remark"].replace("|", "/")
    if not result:
        result = "matches" if run["matches"] else "differs"
    speed = f"{run['samples_per_second']:,.0f}"
    return f"| {run['model']} | {run['variant']} | {speed} | {run['difference']:.2%} | {result} |"


def steps_finding(on_gpu: dict[str, Outcome], on_cpu: dict[str, Outcome]) -> CheckResult:
    """How the checkup's steps on the GPU compare with the CPU's: the failing ones by name, and a Markdown table."""
    rows = ["", "| Step | Result |", "|---|---|"]
    failed = []
    for name, outcome in on_gpu.items():
        is_fault, result = _compare_step(outcome, on_cpu.get(name, {"error": "It did not run."}))
        rows.append(f"| {name} | {result.replace('|', '/')} |")
        if is_fault:
            failed.append(name)
    if failed:
        return CheckResult("fault", "steps", "\n".join([f"these fail: {'; '.join(failed)}", *rows]))
    return CheckResult("ok", "steps", "\n".join(["the GPU gives what the CPU gives", *rows]))


def _compare_step(on_gpu: Outcome, on_cpu: Outcome) -> tuple[bool, str]:
    """Whether the step is at fault, and its result in words."""
    if "skipped" in on_gpu:
        return False, f"skipped: {on_gpu['skipped']}"
    for device, outcome in (("GPU", on_gpu), ("CPU", on_cpu)):
        if "error" in outcome:
            return True, f"fails on the {device}: {outcome['error']}"
    differences = {name: _difference(on_gpu["numbers"][name], wanted) for name, wanted in on_cpu["numbers"].items()}
    for name, difference in differences.items():
        # Written so that NaN is no match either.
        if not difference <= _STEP_TOLERANCE:
            return True, f"its {name} differ by {difference:.1%}"
    return False, f"matches within {max(differences.values()):.2%}"


def _difference(found: list[float], wanted: list[float]) -> float:
    """The distance between two vectors, as a share of the second one's length."""
    if len(found) != len(wanted) or not any(wanted):
        return math.inf
    return math.dist(found, wanted) / math.hypot(*wanted)


def _checkup(share: hardware.Share) -> dict[str, Outcome]:
    """Runs the checkup's steps in a child process. If that dies, the step that it was in has an `error`."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "outcomes.json")
        _, cause = _run_child("cnntune.worker.training.checkup", share, file)
        if not file.exists():
            raise SetupError(f"The steps that check a GPU could not start. {cause}")
        return dict(json.loads(file.read_bytes()))


def _probe(share: hardware.Share, settings: Settings) -> dict[str, Any]:
    """Runs the trainer's probe in a child process. Where a GPU fails, it returns only a `gpu_fault`."""
    output, cause = _run_child("cnntune.worker.training.probe", share, settings.home / "cache")
    if cause is None:
        return dict(json.loads(output))
    if share.gpu is not None:
        return {"gpu_fault": cause}
    raise SetupError(f"{cause} Training needs the `worker` extra: pip install '.[worker]'.")


def _run_child(module: str, share: hardware.Share, path: Path) -> tuple[bytes, str | None]:
    """Runs a module that sees only the share's GPU. Returns its output, and the cause if it failed."""
    share, own_gpu = hardware.confine(share)
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = children.start_module(module, json.dumps(asdict(share)), str(path), env=os.environ | own_gpu, **pipes)
    output, errors = process.communicate()
    if not process.returncode:
        return output, None
    return output, errors.decode(errors="replace").strip().rpartition("\n")[2] or f"Exit status {process.returncode}."
