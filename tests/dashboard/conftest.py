from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from cnntune import Client
from tests.dashboard.chromium import find_chromium, launch_lightly
from tests.scripted import scripted_spec
from tests.seeding import SPEC, Seeder

expect.set_options(timeout=30_000)


# Not for the whole session: Playwright keeps an event loop running, which later tests would trip over.
@pytest.fixture(scope="package")
def context(scripted_server):
    """One for all tests, so that Plotly is fetched and compiled once."""
    if not find_chromium():
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        context = launch_lightly(playwright).new_context(viewport={"width": 1280, "height": 1000})
        # This page keeps alive the process that all later ones share, and with it the compiled scripts.
        context.new_page().goto(f"{scripted_server.url}/healthz")
        yield context


@pytest.fixture
def page(context, request):
    """It is signed in to the shared servers. An exception or a breach of the content security policy fails the test."""
    page, complaints = context.new_page(), []
    for server in map(request.getfixturevalue, {"scripted_server", "real_server"} & set(request.fixturenames)):
        page.add_init_script(f"if (origin === '{server.url}') localStorage.setItem('cnntune.token', '{server.token}')")
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("console", lambda message: "Content Security Policy" in message.text and complaints.append(message.text))
    yield page
    if page.url.startswith("http"):
        page.evaluate("localStorage.clear()")
    page.close()
    assert complaints == []


@pytest.fixture(scope="package")
def finished(scripted_server):
    """The address and the trials of a search that has ended."""
    with Client(scripted_server.url, progress=False) as client:
        search = client.submit(scripted_spec("finished", units=30, max_trials=30, epochs=2))
        search.wait()
        return f"{scripted_server.url}/#/searches/{search.id}", search.trials()


@pytest.fixture
def seeder(scripted_server, client):
    with closing(Seeder(scripted_server.home, client.check(SPEC).model_dump(mode="json"))) as seeder:
        yield seeder
