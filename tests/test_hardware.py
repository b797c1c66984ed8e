import pytest

from cnntune.runtime import hardware
from cnntune.runtime.hardware import Gpu, Share, local_shares, share_out, usable_cores, usable_memory, visible_gpus


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '0, GPU-aaa, 8000'; echo '1, GPU-bbb, 24000'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_worker_for_each_gpu(two_gpus):
    assert [(share.gpu, share.gpu_memory_mb) for share in local_shares(None)] == [(0, None), (1, None)]


@pytest.mark.parametrize(("allowed", "expected"), [("1", [Gpu(0, 24000)]), ("GPU-aaa", [Gpu(0, 8000)]), ("", [])])
def test_hidden_gpus_get_none(two_gpus, monkeypatch, allowed, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    assert visible_gpus() == expected


def test_workers_that_share_a_gpu_share_its_memory():
    assert share_out(3, 8, [Gpu(0, 10_000), Gpu(1, 10_000)]) == [Share(3, 0, 4250), Share(3, 1), Share(2, 0, 4250)]


@pytest.mark.parametrize(
    ("cores", "gigabytes", "arguments", "threads"),
    [
        (4, 64, (None,), [1, 1, 1, 1]),
        (4, 7, (None,), [2, 2]),
        (32, 64, (None,), [4] * 8),
        (4, 64, (1,), [4]),
        (4, 64, (None, 1), [4]),
        (4, 64, (0,), []),
    ],
)
def test_cores_are_shared_out(monkeypatch, cores, gigabytes, arguments, threads):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    monkeypatch.setattr(hardware, "usable_memory", lambda: gigabytes << 30)
    monkeypatch.setattr(hardware, "visible_gpus", list)
    assert [share.threads for share in local_shares(*arguments)] == threads


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("1000000\n")
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (1, 1_000_000)
