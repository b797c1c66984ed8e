"""What each release stored still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest

from cnntune import Client

HOMES = sorted(Path(__file__).parent.glob("home-*.tar.gz"))


def holds(now, then):
    """Later versions may add keys."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("archive", HOMES, ids=lambda path: path.name)
def test_a_stored_home_opens_and_trains_on(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    finished, paused, *on_photos = json.loads((tmp_path / "searches.json").read_text())
    with Client.local(tmp_path, workers=1, progress=False) as client:
        assert client.dataset("shades").samples == 90
        for record in (finished, paused, *on_photos):
            assert holds(client.search(record["id"]).record(), record)
        assert client.search(finished["id"]).download_model(tmp_path / "best.keras").stat().st_size > 1000
        for record in on_photos:
            search = client.search(record["id"])
            search.extend(max_trials=2)
            assert [trial.score for trial in search.wait(200).trials()] == [1, 1]
        search = client.search(paused["id"])
        search.resume()
        [trial] = search.wait(200).record()["trials"]
    earlier = paused["trials"][0]["epochs"]
    assert (trial["state"], len(trial["epochs"])) == ("completed", paused["spec"]["training"]["epochs"])
    assert holds(trial["epochs"][: len(earlier)], earlier)
    assert trial["epochs"][len(earlier)]["metrics"]["loss"] < earlier[0]["metrics"]["loss"]
