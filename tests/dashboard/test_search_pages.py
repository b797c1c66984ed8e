from playwright.sync_api import expect

from tests.dashboard.steps import card, drag, follow, listed_trials, plot, press, traces


def numbers(trials):
    return [str(trial.number) for trial in trials]


def best_first(trials):
    return sorted(trials, key=lambda trial: -trial.score)


def test_the_leaderboard_sorts_filters_and_pages_and_its_link_keeps_that(page, finished):
    address, trials = finished
    page.goto(address)
    expect(listed_trials(page)).to_have_text(numbers(best_first(trials)[:25]))
    press(page, "Next page")
    expect(listed_trials(page)).to_have_text(numbers(best_first(trials)[25:]))

    page.get_by_role("button", name="units").press("Enter")
    expect(page.get_by_role("button", name="units")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_label("Filter the trials").fill("completed units <= 20 score>0.5")
    wanted = [trial for trial in trials if trial.params["units"] <= 20 and trial.score > 0.5]
    wanted.sort(key=lambda trial: -trial.params["units"])
    assert len(wanted) > 1
    expect(listed_trials(page)).to_have_text(numbers(wanted))
    page.reload()
    expect(listed_trials(page)).to_have_text(numbers(wanted))

    for trial in wanted[:2]:
        page.get_by_label(f"Select trial {trial.number}", exact=True).check()
    follow(page, "Compare 2 trials")
    expect(page.locator("tr.differs td")).to_have_text(["units", *(str(t.params["units"]) for t in wanted[:2])])
    assert [trace["y"] for trace in traces(page, "Learning curves")] == [trial.curve for trial in wanted[:2]]


def test_the_charts_show_the_trials(page, finished, client):
    address, trials = finished
    best = best_first(trials)[0]
    page.goto(address)
    records, *dots = traces(page, "Best score against time")
    assert records["y"] == sorted(records["y"])
    assert records["y"][-1] == best.score
    assert sorted(score for trace in dots for score in trace["y"]) == sorted(trial.score for trial in trials)

    follow(page, "Score and cost")
    front = client.search(address.rpartition("/")[2]).pareto_front("parameter_count")
    assert traces(page, "Score against cost")[0]["x"] == [trial.parameter_count for trial in front]

    follow(page, "Speed")
    assert sum(len(bars["x"]) for bars in traces(page, "Timeline")) == sum(len(trial.attempts) for trial in trials)

    follow(page, "Parameters")
    expect(card(page, "Importance")).to_contain_text("units100%")
    drag(page, plot(page, "Parallel coordinates").locator(".nsewdrag"), (0.25, 0.01), (0.25, 0.5))
    upper_half = [trial for trial in best_first(trials) if trial.params["units"] > 25]
    expect(listed_trials(page)).to_have_text(numbers(upper_half))

    plot(page, "Score against units").locator(".tracebest .point").click(force=True)
    expect(page.get_by_role("heading", name=f"Trial {best.number}")).to_be_visible()
    expect(card(page, "Layers")).to_contain_text("Dense")


def test_every_page_fits_a_narrow_screen_in_the_dark(page, finished):
    address, _ = finished
    home = address.partition("/searches")[0]
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    tabs = ("", "/parameters", "/cost", "/speed", "/winner", "/compare", "/spec", "/trials/1")
    for link in (*(address + tab for tab in tabs), *(f"{home}/{name}" for name in ("", "datasets", "workers", "new"))):
        page.goto(link)
        expect(page.locator("main .card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, link

    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    press(page, "Light theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_a_wrong_address_says_so(page, scripted_server):
    for link, message in (("searches/nothing", "There is no search 'nothing'."), ("nowhere", "There is no page")):
        page.goto(f"{scripted_server.url}/#/{link}")
        expect(page.locator(".empty")).to_contain_text(message)
