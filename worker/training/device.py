"""Sets TensorFlow up for a trainer's share of the machine."""

import ctypes
import os
import re
import resource
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil
import tensorflow as tf

from cnntune.runtime.hardware import usable_memory
from cnntune.spec.errors import SetupError
from cnntune.worker.contract import Workspace
from cnntune.worker.training.internals.tensorflow import uses_onednn

_RUNTIME_BYTES = 512 << 20
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_FIRST_WITH_BFLOAT16 = (8, 0)
_LACK_OF_MEMORY = re.compile(
    "No algorithm worked|All configs failed during profiling|Dst tensor is not initialized|"
    "RESOURCE_EXHAUSTED|OUT_OF_MEMORY|_ALLOC(ATION)?_FAILED"
)
_INSTALL = "In the clone, run `make install GPU=1`, or `pip install -c requirements.lock '.[gpu]'`."


@dataclass(frozen=True)
class Device:
    name: str
    """In words. Remembered measurements are filed under it."""
    is_gpu: bool
    onednn: bool
    half: str = "bfloat16"
    """Its 16-bit type. float16 needs loss scaling."""

    @property
    def path(self) -> str:
        return "/GPU:0" if self.is_gpu else "/CPU:0"


def claim_device(workspace: Workspace) -> Device:
    gpu = choose_gpu(workspace.share.gpu, tf.config.list_physical_devices("GPU"))
    # These can be set only before TensorFlow's first operation: a second trainer in one process shares the first's.
    with suppress(RuntimeError):
        _claim_gpu(gpu, workspace.share.gpu_memory_mb)
        if "TF_NUM_INTRAOP_THREADS" not in os.environ:
            tf.config.threading.set_intra_op_parallelism_threads(workspace.share.threads)
        if "TF_NUM_INTEROP_THREADS" not in os.environ:
            tf.config.threading.set_inter_op_parallelism_threads(2 if gpu else min(workspace.share.threads, 2))
    # Rewriting each new graph costs more than a short trial wins back, and the lowered graphs leave little to rewrite.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": gpu is None})
    _keep_freed_memory()
    if gpu is not None:
        device = describe_gpu(tf.config.experimental.get_device_details(gpu))
        try_out(device)
        return device
    threads = f"{workspace.share.threads} thread{'s' * (workspace.share.threads > 1)}"
    return Device(f"{cpu_name()}, {threads}", False, uses_onednn())


def choose_gpu(index: int | None, gpus: list[Any]) -> Any:
    if index is None:
        return None
    if not gpus:
        raise SetupError(f"TensorFlow sees no GPU. {why_no_gpu()}")
    if index >= len(gpus):
        raise SetupError(f"This worker was told to use GPU {index}, but TensorFlow sees only {len(gpus)}, from 0.")
    return gpus[index]


def describe_gpu(details: dict[str, Any]) -> Device:
    has_bfloat16 = details.get("compute_capability", (0, 0)) >= _FIRST_WITH_BFLOAT16
    return Device(details.get("device_name", "GPU"), True, False, "bfloat16" if has_bfloat16 else "float16")


def try_out(device: Device) -> None:
    """TensorFlow also lists a card that its cuDNN has dropped, and one whose memory another process holds."""
    try:
        with tf.device(device.path):
            ones = tf.ones([2, 2, 8, 8])
            tf.matmul(tf.nn.conv2d(ones, ones, 1, "SAME"), ones).numpy()
    except (tf.errors.OpError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise SetupError(
            f"TensorFlow cannot compute on the {device.name}: {cause}. See that `nvidia-smi` shows free memory, and "
            f"install the locked CUDA libraries. {_INSTALL}"
        ) from None


def cudnn_version() -> str | None:
    with suppress(PackageNotFoundError):
        return version("nvidia-cudnn-cu12")
    return None


def why_no_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return f"This build of TensorFlow has no CUDA support, which needs Linux or WSL. {_INSTALL}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU: unset it."
    if shutil.which("nvidia-smi") is None and not Path("/dev/nvidiactl").exists():
        return "No NVIDIA driver was found: install one or, in a container, start it with `--gpus all`."
    if cudnn_version() is None:
        return f"The CUDA libraries are not installed. {_INSTALL}"
    return (
        "The CUDA libraries are installed, but do not load: update the NVIDIA driver, or run "
        "`TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_MAX_VLOG_LEVEL=1 cnntune doctor` to see which one fails to load."
    )


def cpu_name() -> str:
    return _cpu_field("model name") or "CPU"


@cache
def cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_cpu_field("flags").split())


@cache
def cpu_has_avx512() -> bool:
    return "avx512f" in _cpu_field("flags").split()


def memory_for_training() -> int:
    """The most host memory that a model and its batch can have, in a container or under `ulimit` too."""
    room = [usable_memory() - _RUNTIME_BYTES]
    used = psutil.Process().memory_info()
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", 0))):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            # The allocator reserves address space in doubling steps.
            room.append((limit - taken) // 2)
    return min(room)


def is_out_of_memory(error: BaseException) -> bool:
    """cuDNN's search for an algorithm, and a copy to the card, report a lack of memory as other errors."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return True
    return isinstance(error, tf.errors.OpError) and _LACK_OF_MEMORY.search(error.message) is not None


def forget_peak_memory(device: Device) -> None:
    if device.is_gpu:
        tf.config.experimental.reset_memory_stats(device.path)


def memory_in_use(device: Device) -> int:
    if device.is_gpu:
        return int(tf.config.experimental.get_memory_info(device.path)["peak"])
    memory = psutil.Process().memory_info()
    # Pages of a memory-mapped data set are the kernel's to drop.
    return int(memory.rss - getattr(memory, "shared", 0))


def _claim_gpu(gpu: Any, memory_mb: int | None) -> None:
    tf.config.set_visible_devices([gpu] if gpu else [], "GPU")
    if gpu and memory_mb:
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(memory_limit=memory_mb)])
    elif gpu:
        tf.config.experimental.set_memory_growth(gpu, True)


def _keep_freed_memory() -> None:
    """By default glibc hands each step's buffers back to the kernel, and takes page faults to get them again."""
    if sys.platform == "linux" and not any(name.startswith("MALLOC_") for name in os.environ):
        with suppress(AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 256 << 20)
            mallopt(_M_TOP_PAD, 16 << 20)


def _cpu_field(name: str) -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")
    return ""
