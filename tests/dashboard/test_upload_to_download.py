import csv
import zipfile

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.dashboard.steps import card, downloaded, drop, follow, plot, press, state, traces

MARKUP = "<img src=x onerror=alert(1)>"
CLASSES = ("<b>bold &amp; é", "x" * 110)
SPEC = """
name: "{name}"
dataset: stored:{dataset}
model:
  layers:
    - {{type: Flatten}}
    - {{type: Dense, units: {{values: [4, 8], name: "<i>units"}}}}
training: {{epochs: 2}}
search: {{algorithm: grid}}
"""


def noise_photos(folder, each=80):
    """Nothing can be learnt from them, so the winner is sure to make mistakes."""
    random = np.random.default_rng(0)
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
        for index in range(each):
            Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / name / f"{index}.png")
    (folder / CLASSES[0] / f"{MARKUP}.png").write_text("not a picture")
    return folder


def expect_the_winner(page):
    follow(page, "Winner")
    assert sum(int(cell or 0) for row in traces(page, "Confusion matrix")[0]["text"] for cell in row) == 16
    expect(plot(page, "Confusion matrix").locator(".ytick").first).to_have_text(CLASSES[0])
    # Pictures are fetched only once they are in view.
    card(page, "Worst mistakes").scroll_into_view_if_needed()
    expect(card(page, "Worst mistakes").get_by_role("img").first).to_have_js_property("naturalWidth", 8)
    expect(page.get_by_role("heading", level=1)).to_have_text(f"</script>{MARKUP}")
    assert page.locator("img[src=x]").count() == 0


def test_from_a_folder_to_a_model_and_a_report_with_every_name_as_text(page, real_server, tmp_path):
    page.goto(f"{real_server.url}/#/datasets")
    page.locator("input[webkitdirectory]").set_input_files(noise_photos(tmp_path / "noise"))
    expect(card(page, "Classes").locator(".name")).to_have_text(list(CLASSES))
    expect(card(page, "Classes").get_by_role("img").first).to_have_js_property("naturalWidth", 8)
    expect(card(page, "Skipped files")).to_contain_text(f"{MARKUP}.png")
    dataset = page.url.rpartition("/")[2]

    follow(page, "Search on this data")
    press(page, "Edit the spec first")
    expect(card(page, "Check")).to_contain_text("The spec is valid. Input 8 × 8 × 3, 2 classes.")  # noqa: RUF001
    page.get_by_role("textbox", name="Spec").fill(SPEC.format(name=f"</script>{MARKUP}", dataset=dataset))
    press(page, "Start the search")
    expect(state(page)).to_have_text("completed", timeout=120_000)
    expect_the_winner(page)

    expect(card(page, "Worst mistakes").locator("code").first).to_contain_text(".png")
    mistakes = list(csv.DictReader(downloaded(page, "↓ Mistakes", tmp_path).read_text().splitlines()))
    photo = next(file for file in tmp_path.glob("noise/*/*") if str(file).endswith(mistakes[0]["source"]))
    card(page, "Try the model").scroll_into_view_if_needed()
    drop(page, card(page, "Try the model").locator(".dropzone"), photo)
    expect(card(page, "Try the model").locator("b")).to_have_text(mistakes[0]["predicted"], timeout=120_000)

    assert "config.json" in zipfile.ZipFile(downloaded(page, "↓ Model", tmp_path)).namelist()
    rows = csv.DictReader(downloaded(page, "↓ CSV", tmp_path).read_text().splitlines())
    assert sorted(row["<i>units"] for row in rows) == ["4", "8"]

    report, asked = downloaded(page, "↓ Report", tmp_path).as_uri(), []
    page.goto("about:blank")
    page.on("request", lambda request: request.url.startswith(("data:", "blob:")) or asked.append(request.url))
    page.goto(report)
    assert len(traces(page, "Learning curves")) == 2
    expect_the_winner(page)
    follow(page, "Parameters")
    expect(plot(page, "Parallel coordinates").locator(".xtick").first).to_have_text("<i>units")
    assert asked == [report]


def test_a_dropped_folder_starts_a_search_with_only_a_budget(page, client, scripted_server, tmp_path):
    page.goto(f"{scripted_server.url}/#/datasets")
    drop(page, page.locator(".dropzone"), noise_photos(tmp_path / "dropped", each=120))
    expect(page.locator(".stat strong").first).to_have_text("240")
    follow(page, "Search on this data")
    page.get_by_label("Minutes").fill("3")
    press(page, "Start the search")
    expect(page.get_by_role("heading", level=1)).to_have_text("dropped")
    assert client.searches()[0].max_minutes == 3


def test_a_refused_upload_says_why(page, client, scripted_server):
    page.goto(f"{scripted_server.url}/#/datasets")
    page.locator("input[multiple]").set_input_files({"name": "torn.zip", "mimeType": "", "buffer": b"PK\3\4 torn"})
    expect(state(page)).to_have_text("failed")
    refused = client.dataset(page.url.rpartition("/")[2])
    assert refused.id not in [each.id for each in client.datasets()]
    expect(page.locator(".notice.bad")).to_have_text(refused.error)
