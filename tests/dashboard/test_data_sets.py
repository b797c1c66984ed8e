"""Naming, telling apart, importing again and deleting."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from cnntune.spec.sections.dataset import ATTACHED_OPTIONS
from tests.dashboard.steps import card, follow, press, state
from tests.dataset.files import write_image
from tests.service.conftest import npz

pytestmark = pytest.mark.slow


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def choose(page, **files):
    given = [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    page.locator("input[multiple]").set_input_files(given)


def test_a_clash_is_asked_about_and_rows_show_what_differs(page, client, scripted_server, tmp_path):
    (tmp_path / "scans.npz").write_bytes(npz(11))
    first = client.upload_dataset(tmp_path / "scans.npz")
    page.goto(f"{scripted_server.url}/#/datasets")
    choose(page, **{"scans.npz": npz(12)})
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Another data set is called “scans”")
    press(page, "Upload")
    expect(dialog.get_by_role("alert")).to_contain_text("Choose another name")
    page.get_by_label("Move the name").check()
    press(page, "Upload")
    expect(state(page)).to_have_text("ready")
    assert client.dataset("scans").id != first.id

    press(page, "Import with other options")
    page.get_by_role("textbox", name="Image size").fill("6.5")
    press(page, "Import")
    expect(dialog.get_by_role("alert")).to_contain_text("“6.5” is not whole pixels")
    page.get_by_role("textbox", name="Image size").fill("6 x 4")
    press(page, "Import")
    expect(page.locator(".stats")).to_contain_text("6 × 4 × 1")  # noqa: RUF001
    press(page, "Rename")
    dialog.get_by_label("Name", exact=True).fill("scans, small")
    press(page, "Save the name")
    expect(page.get_by_role("heading", level=1)).to_have_text("scans, small")

    follow(page, "Data sets")
    rows = page.locator("tbody td:first-child", has_text="scans")
    expect(rows.locator("a")).to_have_text(["scans, small", "scans", "scans (unnamed)"])
    small, new, old = (row.locator("small").first.text_content() for row in rows.all())
    assert (small, old != new) == (f"{new} · image size 6 x 4", True)

    search = client.submit({"name": "in the way", "dataset": "scans, small", "model": {"layers": []}})
    follow(page, "scans, small")
    press(page, "Delete")
    press(page, "Delete the data set")
    expect(dialog.get_by_role("alert")).to_contain_text(f"'in the way' ({search.id})")

    client.delete_dataset(first.id)
    page.goto(f"{scripted_server.url}/#/new?dataset=stored:{first.id}")
    expect(page.locator("main .notice")).to_contain_text("is deleted")
    expect(page.get_by_role("combobox")).to_have_value("")


def test_loose_files_are_named_by_the_user_and_their_tags_are_shown(page, client, scripted_server):
    pixels = np.random.default_rng(0).integers(255, size=(40, 6, 6), dtype=np.uint8)
    tags = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 1], [1, 0, 0]] * 10)
    page.goto(f"{scripted_server.url}/#/datasets")
    choose(page, **{"x.npy": npy(pixels), "y.npy": npy(tags)})
    page.get_by_role("dialog").get_by_label("Name", exact=True).fill("beaches")
    press(page, "Upload")
    expect(card(page, "Tags").locator(".name")).to_have_text(["0", "1", "2"])
    expect(card(page, "Tags").locator("figcaption").first).to_have_text("0, 2")
    expect(page.locator(".notice.info")).to_have_text(client.dataset("beaches").origin)

    press(page, "Import with other options")
    offered = page.request.get(
        f"{scripted_server.url}/v1/spec/import-options.json", headers=scripted_server.headers
    ).json()["properties"]
    # Those that name a file which the server holds are set by the Labels tab and by going on, and never typed.
    for option in offered.keys() - set(ATTACHED_OPTIONS):
        expect(page.get_by_role("dialog")).to_contain_text(option.replace("_", " ").capitalize())


def test_an_upload_that_fails_after_the_user_has_left_is_told(page, scripted_server):
    held = []
    page.route("**/v1/datasets?*wait=false", lambda route: held.append(route))
    page.goto(f"{scripted_server.url}/#/datasets")
    with page.expect_request("**/v1/datasets?*wait=false"):
        choose(page, **{"cut off.zip": b"PK"})
    follow(page, "Workers")
    expect(page.get_by_role("heading", level=1)).to_have_text("Workers")
    held[0].abort()
    expect(page.locator(".announcements")).to_contain_text("The upload broke off")
    press(page, "Dismiss")
    follow(page, "Data sets")
    expect(page.locator(".dropzone")).to_contain_text("The upload broke off")


def test_a_written_spec_is_kept_and_its_check_lists_nothing(page, client, scripted_server):
    # The digits themselves are listed from their first use on.
    client.check({"dataset": "builtin:digits"})
    page.goto(f"{scripted_server.url}/#/new?dataset=builtin:digits")
    before = [each.id for each in client.datasets()]
    press(page, "Edit the spec first")
    editor, check = page.get_by_role("textbox", name="Spec"), card(page, "Check")
    editor.fill("dataset: builtin:digits\nmodel:\n  layers: [Flaten]\ntraining: {epochs: none}\nsearch: {sed: 1}")
    expect(page.locator(".faulty")).to_have_count(3)
    for row, remark in zip(page.locator(".faulty").all(), page.locator(".faulty em").all(), strict=True):
        outer, inner = row.bounding_box(), remark.bounding_box()
        assert outer["y"] <= inner["y"] <= inner["y"] + inner["height"] <= outer["y"] + outer["height"]
    press(page, "Start the search")
    expect(check.get_by_role("alert")).to_contain_text("Flaten")

    written = "name: my draft\ndataset: {source: 'builtin:digits', image_size: 5}\nmodel: {layers: []}"
    editor.fill(written)
    expect(check).to_contain_text("The spec is valid. Input 5")
    expect(check).not_to_contain_text("Flaten")
    assert [each.id for each in client.datasets()] == before

    page.reload()
    expect(editor).to_have_value(written)
    follow(page, "Workers")
    page.go_back()
    expect(editor).to_have_value(written)
    follow(page, "New search")
    follow(page, "my draft")
    expect(editor).to_have_value(written)


def test_a_question_has_buttons_and_leaves_no_row(page, client, scripted_server, tmp_path):
    lines = ["file,colour,shape"]
    for n in range(24):
        write_image(tmp_path / "shapes" / f"{n}.png", 10 * n)
        lines.append(f"{n}.png,{('red', 'blue')[n % 2]},{('round', 'flat', 'long')[n % 3]}")
    (tmp_path / "shapes" / "table.csv").write_text("\n".join(lines))
    before = len(client.datasets())
    page.goto(f"{scripted_server.url}/#/datasets")
    choose(page, **{"shapes.zip": Path(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "shapes")).read_bytes()})
    expect(state(page)).to_have_text("needs an answer")
    expect(page.locator(".notice.bad")).to_have_count(0)
    card(page, "A question about your data").get_by_role("button", name="shape").click()
    expect(state(page)).to_have_text("ready")
    assert (list(client.dataset("shapes").classes), len(client.datasets())) == (["flat", "long", "round"], before + 1)
    press(page, "Import with other options")
    expect(page.get_by_role("dialog")).not_to_contain_text("`")


def test_only_an_edited_spec_is_a_draft(page, scripted_server):
    page.goto(f"{scripted_server.url}/#/new?dataset=builtin:digits")
    press(page, "Edit the spec first")
    page.get_by_role("textbox", name="Spec").fill("name: written\ndataset: builtin:digits")
    for _ in range(5):
        follow(page, "Searches")
        page.goto(f"{scripted_server.url}/#/new?dataset=builtin:digits")
        press(page, "Edit the spec first")
        expect(page.get_by_role("textbox", name="Spec")).to_be_visible()
    follow(page, "New search")
    follow(page, "written")
