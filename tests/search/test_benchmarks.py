"""The arithmetic behind the published figures."""

import numpy as np

from benchmarks.race_report import print_table
from benchmarks.replay_tables import Table
from cnntune.spec.states import TrialState


def test_the_race_compares_median_curves(capsys):
    epochs = {
        "cnntune": [[(5, 0.8), (10, 0.95)], [(20, 0.91), (30, 0.5)], [(90, 0.99)]],
        "peer": [[(10, 0.5), (80, 0.9)], [(60, 0.92)], []],
    }
    runs = [
        {"set": "toy", "samples": 9, "seconds": 100, "given": 100, "system": system, "test": 0.7, "epochs": some}
        for system, each in epochs.items()
        for some in each
    ]
    print_table(runs)
    assert "| 100 s | 3 | 0.7000 | 0.9000 (0.0000-0.9200) | 80.0 s | 20.0 s | 4.0x |" in capsys.readouterr().out


def test_a_table_gives_the_nearest_untrained_row(tmp_path):
    curves = np.array([[0.1, 0.2], [0.3, np.nan], [0.5, 0.6]])
    np.savez(tmp_path / "t.npz", configs=[[1], [10], [1000]], names=["a"], curves=curves, diverged=[False, True, False])
    table = Table(tmp_path / "t.npz", 0)
    assert table.run({"a": 0.9}).curve == [0.5, 0.6]
    second = table.run({"a": 0.95})
    assert (second.curve, second.seconds, second.ending) == ([0.3], [1, 1], TrialState.DIVERGED)
