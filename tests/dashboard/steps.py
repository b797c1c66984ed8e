"""What the tests do in a page."""

from pathlib import Path

from playwright.sync_api import expect


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def state(page):
    return page.locator(".heading .badge").first


def plot(page, label):
    """Once it is drawn."""
    figure = page.get_by_role("figure", name=label, exact=True)
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".xtick").first).to_be_attached()
    return figure.locator(".plot")


def traces(page, label):
    return plot(page, label).evaluate("plot => plot.data")


def listed_trials(page):
    return page.locator(".leaderboard tbody td:nth-child(2)")


def downloaded(page, button, folder):
    with page.expect_download() as waiting:
        press(page, button)
    path = Path(folder, waiting.value.suggested_filename)
    waiting.value.save_as(path)
    return path


def drag(page, locator, start, end):
    """Between two points, given as shares of the element's width and height."""
    box = locator.bounding_box()
    first, last = ((box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, end))
    page.mouse.move(*first)
    page.mouse.down()
    page.mouse.move(*last, steps=4)
    page.mouse.up()


def drop(page, locator, path):
    """As from a file manager, which Playwright has no call for."""
    box, session = locator.bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": box["x"] + 20, "y": box["y"] + 20, "data": data})
