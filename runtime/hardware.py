"""What this machine offers, found without TensorFlow."""

import math
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MOST_CPU_WORKERS = 8
"""Narrow workers use cores better than a wide one, but a policy learns less with many trials in flight."""
_BYTES_FOR_A_WORKER = 3 << 30
_SHARED_GPU_MEMORY = 0.85
"""The rest is left for each process's CUDA context."""
_LISTED = re.compile(r"^(?:GPU (?P<card>\d+):| +MIG \S*?(?P<gb>\d+)gb).*\(UUID: (?P<uuid>[^)]+)\)", re.MULTILINE)


@dataclass(frozen=True)
class Gpu:
    """A card, or one MIG instance of a card."""

    index: int
    memory_mb: int
    id: str = ""
    """As CUDA_VISIBLE_DEVICES names it."""


@dataclass(frozen=True)
class Share:
    threads: int
    gpu: int | None = None
    gpu_memory_mb: int | None = None
    gpu_is_optional: bool = False
    """It was only detected, so the CPU takes its place if TensorFlow cannot use it."""


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Within the process's affinity and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def memory_kills() -> int:
    """How many processes the kernel has killed for memory. It is only good for comparing with an earlier count."""
    with suppress(OSError):
        lines = Path("/proc/vmstat").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))
    return 0


def visible_gpus() -> list[Gpu]:
    """Under CUDA_VISIBLE_DEVICES. A card in MIG mode counts as its instances."""
    rows = [line.split(",") for line in _nvidia_smi("--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits")]
    memory = {row[0]: int(row[-1]) for row in rows if row[-1].strip().isdecimal()}
    cards: dict[str, dict[str, int]] = {}
    for entry in _LISTED.finditer("\n".join(_nvidia_smi("-L") if rows else [])):
        if entry["card"]:
            card, uuid = entry["card"], entry["uuid"]
            cards[card] = {uuid: memory.get(uuid, 0)}
        else:
            cards[card].pop(uuid, None)
            cards[card][entry["uuid"]] = int(entry["gb"]) * 1000
    found = {uuid: size for parts in cards.values() for uuid, size in parts.items()}
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        every, found = memory | found, {}
        for name in map(str.strip, allowed.split(",")):
            sizes = [*cards.get(name, {}).values(), *(every[uuid] for uuid in every if name and uuid.startswith(name))]
            if not sizes:
                # CUDA too stops at the first name that it does not know.
                break
            found[name] = sizes[0]
    return [Gpu(index, size, name) for index, (name, size) in enumerate(found.items())]


def confine(share: Share) -> tuple[Share, dict[str, str]]:
    """The environment that shows a process only its own GPU, and its share as that process then sees it.

    A process can use just one MIG instance, and Keras turns XLA on, even for a CPU, if it sees any card.
    """
    if share.gpu is None:
        return share, {"CUDA_VISIBLE_DEVICES": "-1"}
    gpus = visible_gpus()
    if share.gpu >= len(gpus):
        return share, {}
    return replace(share, gpu=0), {"CUDA_VISIBLE_DEVICES": gpus[share.gpu].id}


def _nvidia_smi(*arguments: str) -> list[str]:
    if program := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=20, check=True)
            return answer.stdout.splitlines()
    return []


def usable_memory(cgroup: Path = _CGROUP) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((cgroup / file).read_text()))
    return min(limits)


def local_shares(workers: int | None, most_useful: int | None = None, *, cpu: bool = False) -> list[Share]:
    """One worker for each GPU, or else for each core, unless their number is given."""
    cores, gpus = usable_cores(), [] if cpu or workers == 0 else visible_gpus()
    if workers is None:
        workers = len(gpus) or min(cores, _MOST_CPU_WORKERS, max(usable_memory() // _BYTES_FOR_A_WORKER, 1))
        workers = min(workers, most_useful or workers)
    return [replace(share, gpu_is_optional=bool(gpus)) for share in share_out(workers, cores, gpus)]


def share_out(workers: int, cores: int, gpus: list[Gpu]) -> list[Share]:
    threads = [max(cores // workers + (index < cores % workers), 1) for index in range(workers)]
    if not gpus:
        return [Share(count) for count in threads]
    placed = [gpus[index % len(gpus)] for index in range(workers)]
    return [
        Share(count, gpu.index, int(gpu.memory_mb * _SHARED_GPU_MEMORY / sharers) or None if sharers > 1 else None)
        for count, gpu, sharers in zip(threads, placed, map(placed.count, placed), strict=True)
    ]
