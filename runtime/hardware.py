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
"""Many workers with few threads use cores best, but a policy learns less with many trials under way."""
_BYTES_FOR_A_WORKER = 3 << 30
"""The memory allowed for each CPU worker, when their number is chosen by default."""
_SHARED_GPU_MEMORY = 0.85
"""The part of a card's memory that its workers divide. The rest is left for each process's CUDA context."""
_LISTED = re.compile(r"^(?:GPU (?P<card>\d+):| +MIG \S*?(?P<gb>\d+)gb).*\(UUID: (?P<uuid>[^)]+)\)", re.MULTILINE)
"""A line of `nvidia-smi -L`: a card, or one MIG instance of the card above it."""


@dataclass(frozen=True)
class Gpu:
    """A card, or one MIG instance of a card."""

    index: int
    memory_mb: int
    id: str = ""
    """As CUDA_VISIBLE_DEVICES names it."""


@dataclass(frozen=True)
class Share:
    """One worker's part of the machine."""

    threads: int
    gpu: int | None = None
    """An index into `visible_gpus`."""
    gpu_memory_mb: int | None = None
    """Set only where several workers share the GPU."""
    gpu_is_optional: bool = False
    """The GPU was detected and not asked for, so the CPU takes its place if TensorFlow cannot use it."""


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """How many cores the process may use, within its affinity and its container's CPU quota."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    # The quota and its period, under cgroups v2 and v1. With no quota, it is "max" or -1.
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
    """The GPUs that CUDA_VISIBLE_DEVICES allows. A card in MIG mode counts as its instances."""
    rows = [line.split(",") for line in _nvidia_smi("--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits")]
    if not rows:
        return []
    card_memory = {row[0]: int(row[-1]) for row in rows if row[-1].strip().isdecimal()}
    cards = _devices_by_card(card_memory)
    found = {uuid: size for devices in cards.values() for uuid, size in devices.items()}
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is not None:
        found = _named_devices(allowed, cards, card_memory | found)
    return [Gpu(index, size, name) for index, (name, size) in enumerate(found.items())]


def _devices_by_card(card_memory: dict[str, int]) -> dict[str, dict[str, int]]:
    """For each card's number: the megabytes of the card itself, or of each of its MIG instances, by UUID."""
    cards: dict[str, dict[str, int]] = {}
    for entry in _LISTED.finditer("\n".join(_nvidia_smi("-L"))):
        if entry["card"]:
            card, card_uuid = entry["card"], entry["uuid"]
            cards[card] = {card_uuid: card_memory.get(card_uuid, 0)}
        else:
            cards[card].pop(card_uuid, None)
            cards[card][entry["uuid"]] = int(entry["gb"]) * 1000
    return cards


def _named_devices(names: str, cards: dict[str, dict[str, int]], memory: dict[str, int]) -> dict[str, int]:
    """The megabytes for each name in CUDA_VISIBLE_DEVICES, which is a card's number or the start of a UUID."""
    found = {}
    for name in map(str.strip, names.split(",")):
        sizes = list(cards.get(name, {}).values())
        sizes += [size for uuid, size in memory.items() if name and uuid.startswith(name)]
        if not sizes:
            # CUDA too stops at the first name that it does not know.
            break
        found[name] = sizes[0]
    return found


def confine(share: Share) -> tuple[Share, dict[str, str]]:
    """Returns the share as a process sees it, and the environment that shows that process only its own GPU.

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
    """The machine's memory in bytes, or its container's limit if that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((cgroup / file).read_text()))
    return min(limits)


def local_shares(workers: int | None, most_useful: int | None = None, *, cpu: bool = False) -> list[Share]:
    """One worker for each GPU, or else for each core, unless their number is given."""
    cores = usable_cores()
    gpus = []
    if not cpu and workers != 0:
        gpus = visible_gpus()
    if workers is None:
        workers = len(gpus) or min(cores, _MOST_CPU_WORKERS, max(usable_memory() // _BYTES_FOR_A_WORKER, 1))
        workers = min(workers, most_useful or workers)
    return [replace(share, gpu_is_optional=bool(gpus)) for share in share_out(workers, cores, gpus)]


def share_out(workers: int, cores: int, gpus: list[Gpu]) -> list[Share]:
    """Divides the cores evenly among the workers, and deals out the GPUs in turn."""
    # Dealt out one by one, a worker gets the cores numbered index, index + workers, and so on.
    threads = [max(len(range(index, cores, workers)), 1) for index in range(workers)]
    if not gpus:
        return [Share(count) for count in threads]
    placed = [gpus[index % len(gpus)] for index in range(workers)]
    return [
        Share(count, gpu.index, _memory_limit(gpu, placed.count(gpu)))
        for count, gpu in zip(threads, placed, strict=True)
    ]


def _memory_limit(gpu: Gpu, sharers: int) -> int | None:
    """Each worker's megabytes. None for a worker that has the GPU alone, or where its memory is not known."""
    if sharers == 1:
        return None
    return int(gpu.memory_mb * _SHARED_GPU_MEMORY / sharers) or None
