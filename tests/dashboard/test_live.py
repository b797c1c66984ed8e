from itertools import pairwise

from playwright.sync_api import expect

from cnntune.models import tokens
from cnntune.models.database import Database
from cnntune.runtime.settings import Settings
from tests.dashboard.steps import card, drag, follow, listed_trials, plot, press, state
from tests.scripted import scripted_spec
from tests.servers import Server, environment, eventually

SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_polling_asks_for_changes_and_keeps_what_the_user_did(page, client, scripted_server):
    search = client.submit(scripted_spec("epoch_seconds=0.2", max_trials=500))
    events = []
    page.on("request", lambda request: "/v1/" in request.url and events.append(("asked", request.url)))
    page.on("response", lambda response: "/v1/" in response.url and events.append(("answered", response.url)))
    page.goto(f"{scripted_server.url}/#/searches/{search.id}?sort=trial")

    history = plot(page, "Best score against time")
    drag(page, history.locator(".nsewdrag"), (0.2, 0.2), (0.6, 0.6))
    page.wait_for_function("plot => !plot.layout.xaxis.autorange", arg=history.element_handle())
    zoom, dots = history.evaluate("plot => [plot.layout.xaxis.range, plot.data[2].x.length]")
    tick = page.get_by_label("Select trial 1", exact=True)
    tick.check()
    page.wait_for_function("([plot, dots]) => plot.data[2].x.length > dots", arg=[history.element_handle(), dots])
    assert history.evaluate("plot => plot.layout.xaxis.range") == zoom
    expect(tick).to_be_checked()
    expect(tick).to_be_focused()
    expect(listed_trials(page).first).to_have_text("1")

    assert all(first[0] != second[0] for first, second in pairwise(events))
    first, *later = (url for kind, url in events if kind == "asked" and "/trials" in url)
    assert "after=0&epochs=false" in first
    assert later
    assert not any("after=0&" in url for url in later)

    page.evaluate(SET_HIDDEN, True)
    page.wait_for_timeout(500)
    polls = sum(f"{search.id}?" in url for kind, url in events if kind == "asked")
    page.wait_for_timeout(2500)
    assert sum(f"{search.id}?" in url for kind, url in events if kind == "asked") == polls
    with page.expect_request(f"**/{search.id}?detail=brief"):
        page.evaluate(SET_HIDDEN, False)


def test_a_search_is_steered(page, client, scripted_server):
    search = client.submit(scripted_spec("epoch_seconds=0.1 steered", max_trials=400))
    page.goto(f"{scripted_server.url}/#/workers")
    page.get_by_role("link", name="steered").first.click()
    press(page, "Pause")
    expect(state(page)).to_have_text("paused")
    press(page, "Resume")
    expect(state(page)).to_have_text("running")

    press(page, "Extend")
    page.get_by_label("Trials in all").fill("0")
    press(page, "Extend the search")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Trials in all: ")
    page.get_by_label("Trials in all").fill("700")
    press(page, "Extend the search")
    expect(page.locator(".stats")).to_contain_text("of 700")

    press(page, "Cancel")
    press(page, "Cancel the search")
    expect(state(page)).to_have_text("cancelled")
    press(page, "Delete")
    press(page, "Delete the search")
    expect(page.get_by_role("heading", name="Searches", exact=True)).to_be_visible()
    assert search.id not in [status.id for status in client.searches()]


def test_a_clone_shows_errors_at_their_lines(page, client, finished):
    page.goto(finished[0])
    follow(page, "Clone")
    editor = page.get_by_role("textbox", name="Spec")
    expect(card(page, "Check")).to_contain_text("The spec is valid.")
    spec = editor.input_value()

    for right, wrong, message in (
        ("type: Dense", "type: Dence", "Did you mean Dense"),
        ("  epochs", "\tepochs", "tabs"),
    ):
        editor.fill(spec.replace(right, wrong))
        expect(page.locator(".faulty")).to_contain_text(message)
        assert wrong in page.locator(".faulty span").text_content()

    editor.fill(spec.replace("name: finished", "name: cloned").replace("max_trials: 30", "max_trials: 1"))
    press(page, "Start the search")
    expect(page.get_by_role("heading", level=1)).to_have_text("cloned")
    assert client.searches()[0].max_trials == 1


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_sign_in_and_a_server_that_goes_away(page, tmp_path):
    with Server(tmp_path, "--workers", "0", env=environment()) as server:
        database = Database(Settings.load(home=tmp_path).database)
        reader = tokens.create(database, "reader", "read")
        writer = tokens.create(database, "writer", "write")
        page.goto(server.url)
        page.get_by_label("Token").fill("wrong")
        press(page, "Sign in")
        expect(page.locator("main").get_by_role("alert")).to_contain_text("does not take this token")
        sign_in(page, reader)

        expect(page.locator(".bar")).to_contain_text("read-only token")
        expect(page.get_by_role("button", name="Try it on handwritten digits")).to_be_disabled()
        follow(page, "Workers")
        expect(page.locator(".empty")).to_contain_text("cnntune worker")

    expect(page.locator(".banner")).to_contain_text("The server is away")
    with Server(tmp_path, "--workers", "0", env=environment(), port=server.port):
        expect(page.locator(".banner")).to_be_hidden()
        press(page, "Sign out")
        sign_in(page, writer)
        expect(page.locator(".bar")).not_to_contain_text("read-only")

        follow(page, "New search")
        press(page, "Edit the spec first")
        expect(card(page, "Check")).to_contain_text("valid")
        tokens.revoke(database, "writer")
        revoked = {"Authorization": f"Bearer {writer}"}
        eventually(lambda: page.request.get(f"{server.url}/v1/access", headers=revoked).status == 401)
        page.get_by_role("textbox", name="Spec").fill("name: an hour's work")
        expect(page.locator("main")).to_contain_text("no longer takes the token")
        sign_in(page, reader)
        expect(page.get_by_role("textbox", name="Spec")).to_have_value("name: an hour's work")
        database.close()
