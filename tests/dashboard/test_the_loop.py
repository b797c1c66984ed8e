"""From a first model to a better one with no script: mistakes, suspects, corrections, more photos, and an export."""

import csv
import re
import shutil

from playwright.sync_api import expect

from cnntune import Client
from tests.dashboard.steps import card, downloaded, follow, press, state, traces
from tests.real_data import real_data

KINDS, EACH, MORE, SPOILED = ("open", "pin-hole"), 70, 10, 3
MODEL = {"backbone": {"name": "mobilenet_v3_small", "resolution": 128}, "head": {"shrinkage": {"values": [0.3, 1]}}}


def add_boards(folder, cuts, *, spoiled=0):
    """The first few of each kind go into the other kind's folder. Returns their paths."""
    wrong = []
    for kind, other in (KINDS, KINDS[::-1]):
        for number, file in enumerate(sorted((real_data("circuit-boards") / "train" / kind).iterdir())[::2][cuts]):
            path = f"{other if number < spoiled else kind}/{file.name}"
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / path)
            wrong += [path] * (number < spoiled)
    return wrong


def samples_of(page, folder):
    follow(page, "Winner")
    rows = csv.DictReader(downloaded(page, "↓ Each sample's side", folder).read_text().splitlines())
    return {row["path"].removeprefix("more-boards/"): row for row in rows}


def test_search_look_correct_add_go_on_compare_and_export(page, real_server, tmp_path):
    spoiled = add_boards(boards := tmp_path / "boards", slice(EACH), spoiled=SPOILED)
    with Client(real_server.url, progress=False) as client:
        spec = {"dataset": {"source": str(boards), "test": 0.2}, "model": MODEL, "search": {"max_trials": 1}}
        first = client.submit(spec).wait()
    page.goto(f"{real_server.url}/#/searches/{first.id}/winner")
    mistakes = card(page, "Worst mistakes")
    mistakes.get_by_role("button", name="Show why").first.click()
    expect(mistakes.locator(".evidence")).to_have_js_property("naturalWidth", 384, timeout=120_000)
    before = samples_of(page, tmp_path)

    follow(page, "Labels")
    expect(card(page, "Doubtful labels").get_by_role("img").first).to_have_js_property("naturalWidth", 128)
    shown = [figure.get_attribute("aria-label") for figure in card(page, "Doubtful labels").get_by_role("figure").all()]
    *relabelled, dropped = (path for path in shown if path in spoiled)
    confirmed = next(path for path in shown if path not in spoiled)
    assert len(relabelled) >= SPOILED
    for path, action in ((dropped, "Drop"), (confirmed, "Confirm"), *((path, "Relabel") for path in relabelled)):
        press(page.get_by_role("figure", name=path, exact=True), action)
    press(page, "Save as a new data set")
    expect(page.locator(".notice.good")).to_contain_text("boards (corrected)")
    table = csv.DictReader(downloaded(page, "↓ Corrections", tmp_path).read_text().splitlines())
    assert {row["path"] for row in table} == {*relabelled, dropped, confirmed}

    add_boards(boards, slice(EACH, EACH + MORE))
    page.goto(f"{real_server.url}/#/datasets")
    page.locator("input[webkitdirectory]").set_input_files(boards.rename(tmp_path / "more-boards"))
    expect(page.locator(".stat strong").first).to_have_text(str(2 * (EACH + MORE)))
    more = page.url.rpartition("/")[2]
    page.goto(f"{real_server.url}/#/searches/{first.id}")
    press(page, "Go on")
    page.get_by_role("dialog").get_by_label("Data set").select_option(more)
    page.get_by_role("dialog").get_by_label("Minutes").fill("0.02")
    press(page, "Start the search")
    page.wait_for_url(lambda url: first.id not in url)
    expect(state(page)).to_have_text("completed", timeout=120_000)
    after = samples_of(page, tmp_path)
    with Client(real_server.url, progress=False) as client:
        verdict = client.search(re.search(r"searches/(\w+)", page.url)[1]).status(brief=True).test.verdict
    has_earlier_weights = any("goes on from the earlier search's winner" in line.text for line in verdict)
    assert all(after[path]["side"] == row["side"] for path, row in before.items() if path != dropped)
    assert [path for path in after if not path.startswith(after[path]["label"])] == sorted(relabelled)
    assert (dropped in after, len(after)) == (False, 2 * (EACH + MORE) - 1)

    follow(page, "Next steps")
    old_test = sum(row["side"] == "test" and path != dropped for path, row in before.items())
    expect(card(page, "Against the earlier search")).to_contain_text(f"On the same {old_test} samples")
    assert len(traces(page, "Score against training samples")[0]["x"]) == 4
    card(page, "Score on other data").get_by_label("Labelled data").select_option(more)
    card(page, "Score on other data").get_by_label("Against").select_option(first.id)
    press(page, "Score")
    trained_on = sum(row["side"] == "train" for row in after.values())
    # The dropped photo is among those scored, and the earlier winner may have learned from it.
    trained_on += has_earlier_weights and before[dropped]["side"] == "train"
    expect(card(page, "Score")).to_contain_text(f"It was trained on {trained_on} of them", timeout=120_000)
    expect(card(page, "Against the other model")).to_contain_text(f"On the same {2 * (EACH + MORE)} samples")
    unlabelled = sorted((tmp_path / "more-boards").glob("*/*"))[:30]
    card(page, "What to label next").locator("input").set_input_files(unlabelled)
    expect(card(page, "What to label next").locator("tbody tr")).to_have_count(20, timeout=120_000)

    follow(page, "Winner")
    with page.expect_download(timeout=120_000) as exported:
        press(page, "↓ LiteRT")
    assert exported.value.suggested_filename == "best.tflite"
