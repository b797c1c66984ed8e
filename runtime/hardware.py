"""What this machine offers, found without TensorFlow."""

import math
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MOST_CPU_WORKERS = 8
"""Narrow workers use cores better than a wide one, but a policy learns less with many trials in flight."""
_BYTES_FOR_A_WORKER = 3 << 30
_SHARED_GPU_MEMORY = 0.85
"""The rest is left for each process's CUDA context."""


@dataclass(frozen=True)
class Gpu:
    index: int
    memory_mb: int


@dataclass(frozen=True)
class Share:
    threads: int
    gpu: int | None = None
    gpu_memory_mb: int | None = None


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
    """Numbered as TensorFlow numbers them, under CUDA_VISIBLE_DEVICES."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    query = [program, "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines() if line.count(",") == 2]
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in allowed.split(",") if name.strip()]
        rows = [row for name in names for row in rows if name == row[0] or row[1].startswith(name)]
    return [Gpu(index, int(row[2]) if row[2].isdecimal() else 0) for index, row in enumerate(rows)]


def usable_memory(cgroup: Path = _CGROUP) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((cgroup / file).read_text()))
    return min(limits)


def local_shares(workers: int | None, most_useful: int | None = None) -> list[Share]:
    """One worker for each GPU, or else for each core, unless their number is given."""
    cores, gpus = usable_cores(), visible_gpus() if workers != 0 else []
    if workers is None:
        workers = len(gpus) or min(cores, _MOST_CPU_WORKERS, max(usable_memory() // _BYTES_FOR_A_WORKER, 1))
        workers = min(workers, most_useful or workers)
    return share_out(workers, cores, gpus)


def share_out(workers: int, cores: int, gpus: list[Gpu]) -> list[Share]:
    threads = [max(cores // workers + (index < cores % workers), 1) for index in range(workers)]
    if not gpus:
        return [Share(count) for count in threads]
    placed = [gpus[index % len(gpus)] for index in range(workers)]
    return [
        Share(count, gpu.index, int(gpu.memory_mb * _SHARED_GPU_MEMORY / sharers) or None if sharers > 1 else None)
        for count, gpu, sharers in zip(threads, placed, map(placed.count, placed), strict=True)
    ]
