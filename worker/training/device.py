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
"""The memory that is set aside for Python and TensorFlow themselves."""
_MOST_INTER_OP_THREADS = 2
"""How many operations run side by side. A CNN's mostly wait for each other, so the threads go to work within each."""
# The numbers of `mallopt`'s parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_FIRST_WITH_BFLOAT16 = (8, 0)
"""NVIDIA's compute capability."""
_LACK_OF_MEMORY = re.compile(
    "No algorithm worked|All configs failed during profiling|Dst tensor is not initialized|"
    "RESOURCE_EXHAUSTED|OUT_OF_MEMORY|_ALLOC(ATION)?_FAILED"
)
_INSTALL = "In the clone, run `make install GPU=1`, or `pip install -c requirements.lock '.[gpu]'`."


@dataclass(frozen=True)
class Device:
    """The CPU or GPU that a trainer computes on."""

    name: str
    """For people to read. Remembered timings are filed under it too."""
    is_gpu: bool
    onednn: bool
    half: str = "bfloat16"
    """The 16-bit type that half precision uses on it. float16 needs loss scaling."""

    @property
    def path(self) -> str:
        return "/GPU:0" if self.is_gpu else "/CPU:0"


def claim_device(workspace: Workspace) -> Device:
    """Limits TensorFlow to the workspace's share of the machine. Raises SetupError if its GPU cannot be used."""
    share = workspace.share
    gpu = choose_gpu(share.gpu, tf.config.list_physical_devices("GPU"))
    # These can be set only before TensorFlow's first operation: a second trainer in one process shares the first's.
    with suppress(RuntimeError):
        _claim_gpu(gpu, share.gpu_memory_mb)
        _claim_threads(share.threads, has_gpu=gpu is not None)
    # Rewriting each new graph costs more than a short trial wins back, and the lowered graphs leave little to rewrite.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": gpu is None})
    _keep_freed_memory()
    if gpu is not None:
        device = describe_gpu(tf.config.experimental.get_device_details(gpu))
        try_out(device)
        return device
    unit = "threads" if share.threads > 1 else "thread"
    return Device(f"{cpu_name()}, {share.threads} {unit}", is_gpu=False, onednn=uses_onednn())


def choose_gpu(index: int | None, gpus: list[Any]) -> Any:
    """`gpus[index]`, or None for no index. Raises SetupError, with the likely cause, if there is no such GPU."""
    if index is None:
        return None
    if not gpus:
        raise SetupError(f"TensorFlow sees no GPU. {why_no_gpu()}")
    if index >= len(gpus):
        raise SetupError(f"This worker was told to use GPU {index}, but TensorFlow sees only {len(gpus)}, from 0.")
    return gpus[index]


def describe_gpu(details: dict[str, Any]) -> Device:
    has_bfloat16 = details.get("compute_capability", (0, 0)) >= _FIRST_WITH_BFLOAT16
    half = "bfloat16" if has_bfloat16 else "float16"
    return Device(details.get("device_name", "GPU"), is_gpu=True, onednn=False, half=half)


def try_out(device: Device) -> None:
    """Raises SetupError unless a small convolution runs on the device.

    TensorFlow also lists a card that is too old for its cuDNN, and one whose memory another process holds.
    """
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
    room = usable_memory() - _RUNTIME_BYTES
    used = psutil.Process().memory_info()
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", 0))):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            # The allocator reserves address space in doubling steps.
            room = min(room, (limit - taken) // 2)
    return room


def is_out_of_memory(error: BaseException) -> bool:
    """Whether TensorFlow lacked memory. cuDNN's search for an algorithm, and a copy to a GPU, raise other errors."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return True
    return isinstance(error, tf.errors.OpError) and _LACK_OF_MEMORY.search(error.message) is not None


def forget_peak_memory(device: Device) -> None:
    if device.is_gpu:
        tf.config.experimental.reset_memory_stats(device.path)


def memory_in_use(device: Device) -> int:
    """In bytes: a GPU's peak since `forget_peak_memory`, or what this process holds of the host's memory."""
    if device.is_gpu:
        return int(tf.config.experimental.get_memory_info(device.path)["peak"])
    memory = psutil.Process().memory_info()
    # Pages of a memory-mapped data set are the kernel's to drop.
    return int(memory.rss - getattr(memory, "shared", 0))


def _claim_gpu(gpu: Any, memory_mb: int | None) -> None:
    if not gpu:
        tf.config.set_visible_devices([], "GPU")
        return
    tf.config.set_visible_devices([gpu], "GPU")
    if memory_mb:
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(memory_limit=memory_mb)])
    else:
        tf.config.experimental.set_memory_growth(gpu, True)


def _claim_threads(threads: int, *, has_gpu: bool) -> None:
    """Leaves alone what the user has set in TensorFlow's own variables."""
    if "TF_NUM_INTRAOP_THREADS" not in os.environ:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    if "TF_NUM_INTEROP_THREADS" not in os.environ:
        side_by_side = _MOST_INTER_OP_THREADS
        if not has_gpu:
            side_by_side = min(side_by_side, threads)
        tf.config.threading.set_inter_op_parallelism_threads(side_by_side)


def _keep_freed_memory() -> None:
    """Makes glibc keep each step's freed buffers, which it would return to the system and fault in again."""
    if sys.platform == "linux" and not any(name.startswith("MALLOC_") for name in os.environ):
        with suppress(AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            # Buffers of up to 32 MB, glibc's limit, come from the heap. That grows 16 MB at a time, and shrinks only
            # when 256 MB of it are free.
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 256 << 20)
            mallopt(_M_TOP_PAD, 16 << 20)


def _cpu_field(name: str) -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")
    return ""
