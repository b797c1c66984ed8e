"""Sound from its upload to its timeline, with no `model` in the spec."""

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from tests.dashboard.steps import card, drop

RATE = 8000


def tone(pitch, random):
    seconds = np.arange(int(RATE * random.uniform(0.25, 0.45))) / RATE
    return np.sin(2 * np.pi * pitch * random.uniform(0.8, 1.2) * seconds) / 4 + random.normal(0, 0.02, len(seconds))


@pytest.mark.slow
def test_a_recordings_events_are_drawn(page, real_server, real_client, tmp_path):
    random, pitches = np.random.default_rng(0), {"<b>low": 300, "high": 1500}
    for label, pitch in pitches.items():
        (tmp_path / "clips" / label).mkdir(parents=True)
        for index in range(30):
            soundfile.write(tmp_path / "clips" / label / f"{index}.wav", tone(pitch, random), RATE)
    parts = [part for pitch in (300, 1500, 300) for part in (np.zeros(RATE), tone(pitch, random))]
    soundfile.write(recording := tmp_path / "night.wav", np.concatenate(parts), RATE)

    spec = {"dataset": {"source": str(tmp_path / "clips"), "group_by": "none"}, "search": {"max_trials": 1}}
    search = real_client.submit(spec).wait(300)
    assert search.best_spec()["dataset"]["audio"]["features"] == "raw"
    assert [event["label"] for event in search.timeline(recording)] == ["<b>low", "high", "<b>low"]

    page.goto(f"{real_server.url}/#/searches/{search.id}/winner")
    trying = card(page, "Try the model")
    trying.get_by_role("checkbox").check()
    drop(page, trying.locator(".dropzone"), recording)
    expect(trying.locator("b")).to_have_text("3 events")
    expect(trying.get_by_role("img", name="<b>low, ")).to_have_count(2)
    lane, mark = trying.locator(".lane").last.bounding_box(), trying.get_by_role("img", name="high, ").bounding_box()
    start = sum(map(len, parts[:3])) / sum(map(len, parts))
    assert (mark["x"] - lane["x"]) / lane["width"] == pytest.approx(start, abs=0.02)
