"""What the pages say of real models: regressions, thresholds, folds and backbones."""

import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.dashboard.steps import card, follow, traces
from tests.real_data import real_data
from tests.trust.test_verdict import NET, QUICK, marked

pytestmark = pytest.mark.slow


def try_the_model(page, pixels, folder):
    Image.fromarray(pixels).save(folder / "new.png")
    card(page, "Try the model").locator("input[type=file]").set_input_files(folder / "new.png")
    answer = card(page, "Try the model").get_by_role("status")
    expect(answer.locator("b")).to_be_visible(timeout=90_000)
    return answer


def test_a_regression_shows_its_targets_and_how_near_it_comes(page, real_server, real_client, tmp_path):
    shares = np.linspace(0, 1, 300)
    x = marked(shares, 120)
    stored = real_client.upload_dataset((x, 1005 + 10 * shares), name="weights")
    search = real_client.submit({"model": {"layers": NET}, "training": QUICK}, dataset=stored).wait(120)
    page.goto(f"{real_server.url}/#/datasets/{stored.id}")
    expect(card(page, "Samples")).to_contain_text("runs from 1005 to 1015")

    page.goto(f"{real_server.url}/#/searches/{search.id}/winner")
    [target] = search.status().test.targets
    expect(card(page, "Targets")).to_contain_text(f"{target.r2:.3f}")
    expect(card(page, "Verdict")).to_contain_text("and the mean by")
    expect(card(page, "Worst mistakes")).to_contain_text("The largest errors")
    assert 30 in [len(trace["x"]) for trace in traces(page, "Predicted against true: value")]
    shown = try_the_model(page, x[40], tmp_path).locator("b").text_content()
    assert float(shown) == pytest.approx(search.predict(tmp_path / "new.png")["values"][0], abs=0.01)


def test_a_threshold_and_the_spread_over_folds_are_shown(page, real_server, real_client, tmp_path):
    y = (np.arange(400) % 8 == 0).astype(int)
    data = {"x": marked(y, 25), "y": y, "class_names": np.array(["ok", "defect"])}
    spec = {"dataset": {"source": "arrays", "folds": 2}, "model": {"layers": NET}, "training": QUICK}
    search = real_client.submit(spec, dataset=data).wait(120)
    threshold = search.status().delivery.thresholds["defect"]
    page.goto(f"{real_server.url}/#/searches/{search.id}/winner")
    expect(card(page, "Verdict")).to_contain_text(f"'defect' at a threshold of {threshold:.3g}")
    expect(card(page, "Verdict")).to_contain_text("The delivered file has")
    expect(card(page, "Classes")).to_contain_text(f"{threshold:.3f}")
    expect(card(page, "Trial 1")).to_contain_text("over its folds")
    assert any(f"threshold {threshold:#.3g}" in trace["hovertemplate"] for trace in traces(page, "ROC curve"))
    expect(try_the_model(page, data["x"][0], tmp_path)).to_contain_text("defect, from")


def test_a_backbone_is_put_in_words_and_its_data_set_claims_no_size(page, real_server, real_client, tmp_path):
    for name in ("daisy", "tulips"):
        (tmp_path / name).mkdir()
        for photo in sorted((real_data("flowers") / name).iterdir())[:12]:
            shutil.copy(photo, tmp_path / name)
    stored = real_client.upload_dataset(tmp_path, name="two flowers")
    search = real_client.submit({"search": {"max_trials": 1}}, dataset=stored).wait(200)
    page.goto(f"{real_server.url}/#/searches/{search.id}")
    expect(page.locator(".leaderboard tbody")).to_contain_text("left out")
    follow(page, "Winner")
    expect(card(page, "Verdict")).to_contain_text("a linear head on pretrained MobileNetV3")
    page.goto(f"{real_server.url}/#/datasets/{stored.id}")
    expect(page.locator("main")).to_contain_text("a search picks its own size")
