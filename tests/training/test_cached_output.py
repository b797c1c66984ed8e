import os

import numpy as np
import pytest

from cnntune.worker.training.cached_output import CachedOutput

ROWS = np.arange(100)
EXPECTED = np.tile(ROWS[:, None] + 1.0, 8)


@pytest.fixture
def computed():
    return []


@pytest.fixture
def output(tmp_path, computed):
    def compute(rows):
        computed.extend(rows.tolist())
        return EXPECTED[rows]

    return lambda name="a", compute=compute: CachedOutput(tmp_path, name, (100, 8), np.float32, 8000, lambda: compute)


def test_only_the_rows_asked_for_are_computed_and_only_once(output, computed):
    assert output().read(ROWS[::-2]).tolist() == EXPECTED[::-2].tolist()
    assert sorted(computed) == ROWS[1::2].tolist()
    assert output().read(ROWS).tolist() == EXPECTED.tolist()
    assert sorted(computed) == ROWS.tolist()


def test_a_killed_trainer_loses_only_its_batch(output, computed):
    def until_killed(rows):
        if rows[0]:
            raise KeyboardInterrupt
        return EXPECTED[rows]

    with pytest.raises(KeyboardInterrupt):
        output(compute=until_killed).fill(ROWS)
    output().fill(ROWS)
    assert computed == ROWS[16:].tolist()


DAMAGE = {
    "cut to half": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "a hole of zeros": lambda data: data[:1000] + bytes(500) + data[1500:],
    "one bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "a row lost in the middle": lambda data: data[:1052] + data[1084:],
    "noise": lambda data: np.random.default_rng(0).bytes(len(data)),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("is_open", [False, True], ids=["between trials", "during a trial"])
def test_damaged_rows_are_computed_again_and_kept(output, computed, tmp_path, damage, is_open):
    first = output()
    first.fill(ROWS)
    [file] = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    reader = first if is_open else output()
    assert 0 <= reader.seconds_a_row < 1
    assert reader.read(ROWS).tolist() == EXPECTED.tolist()
    computed.clear()
    assert output().read(ROWS).tolist() == EXPECTED.tolist()
    assert computed == []


def test_the_cache_stays_within_its_bound(output, tmp_path):
    for name in "abc":
        output(name)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_full_disk_is_named_by_the_file(output, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "pwrite", lambda *_: 0)
    with pytest.raises(OSError, match="No space") as caught:
        output().fill(ROWS)
    assert caught.value.filename.startswith(str(tmp_path))
