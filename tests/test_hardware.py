import json
from types import SimpleNamespace

import pytest

from cnntune.api.imports import process
from cnntune.runtime import hardware
from cnntune.runtime.hardware import Gpu, Share, confine, local_shares, share_out, usable_cores, usable_memory
from tests.gpu.driver import IN_MIG_MODE, TWO_CARDS, install_driver


@pytest.fixture
def driver(tmp_path, monkeypatch):
    def install(cards, allowed=None):
        monkeypatch.setenv("PATH", install_driver(tmp_path, cards))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if allowed is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)

    return install


def test_a_worker_for_each_gpu_unless_the_cpu_is_asked_for(driver):
    driver(TWO_CARDS)
    shares = [(share.gpu, share.gpu_memory_mb, share.gpu_is_optional) for share in local_shares(None)]
    assert shares == [(0, None, True), (1, None, True)]
    assert {(share.gpu, share.gpu_is_optional) for share in local_shares(None, cpu=True)} == {(None, False)}


@pytest.mark.parametrize(
    ("cards", "allowed", "expected"),
    [
        (TWO_CARDS, "1", {"1": 24000}),
        (TWO_CARDS, "GPU-aa", {"GPU-aa": 8000}),
        (TWO_CARDS, "1, 0", {"1": 24000, "0": 8000}),
        (TWO_CARDS, "1,-1,0", {"1": 24000}),
        (TWO_CARDS, "", {}),
        (IN_MIG_MODE, None, {"MIG-one": 20000, "MIG-two": 5000, "GPU-bbb": 24000}),
        (IN_MIG_MODE, "MIG-two", {"MIG-two": 5000}),
        (IN_MIG_MODE, "0", {"0": 20000}),
    ],
)
def test_gpus_are_found_as_cuda_finds_them(driver, cards, allowed, expected):
    driver(cards, allowed)
    assert hardware.visible_gpus() == [Gpu(index, expected[name], name) for index, name in enumerate(expected)]


def test_a_trainer_sees_only_its_own_gpu(driver):
    driver(IN_MIG_MODE)
    assert confine(Share(2, 1)) == (Share(2, 0), {"CUDA_VISIBLE_DEVICES": "MIG-two"})
    assert confine(Share(2)) == (Share(2), {"CUDA_VISIBLE_DEVICES": "-1"})
    assert confine(Share(2, 3)) == (Share(2, 3), {})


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


def test_an_import_keeps_to_the_usable_cores(tmp_path, monkeypatch, capsys):
    order = {"source": "builtin:digits", "options": {}, "limits": {}, "destination": str(tmp_path), "sibling": None}
    monkeypatch.setattr("sys.argv", ["import", json.dumps(order)])
    monkeypatch.setattr(process, "_end_with_the_api", lambda _: None)
    monkeypatch.setattr(process, "usable_cores", lambda: 7)
    monkeypatch.setattr(
        "cnntune.dataset.importing.import_dataset",
        lambda *_, cores, sibling: SimpleNamespace(model_dump=lambda mode: cores),
    )
    process.main()
    assert json.loads(capsys.readouterr().out) == {"info": 7}
