import httpx
from playwright.sync_api import expect

from cnntune.api.spec_lines import lines_of
from tests.dashboard.steps import card, follow, state
from tests.scripted import scripted_spec
from tests.servers import eventually


def test_files_are_compressed_revalidated_and_under_a_strict_policy(scripted_server):
    with httpx.Client(base_url=scripted_server.url, trust_env=False) as http:
        policy = http.get("/").headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy

        plotly = http.get("/static/plotly.min.js")
        assert plotly.num_bytes_downloaded < len(plotly.content) / 2
        assert http.get("/static/plotly.min.js", headers={"If-None-Match": plotly.headers["etag"]}).status_code == 304
        assert http.get("/static/%2e%2e/app.py").status_code == 404


def test_the_report_of_a_failed_search_shows_the_cause(page, client, tmp_path):
    search = client.submit(scripted_spec("fault=error", max_trials=1))
    eventually(lambda: search.status().state.ended)
    page.goto(search.download_report(tmp_path / "report.html").as_uri())
    expect(state(page)).to_have_text("failed")
    for tab in ("Parameters", "Score and cost", "Speed", "Winner", "Compare", "Spec", "Overview"):
        follow(page, tab)
        expect(page.locator(".tabs [aria-current]")).to_have_text(tab)
        expect(page.locator(".banner")).to_be_hidden()
    follow(page, "1")
    expect(card(page, "Log")).to_contain_text("ValueError")
    expect(page.get_by_role("button", name="Delete")).to_have_count(0)


def test_places_are_found_as_far_as_the_text_can_be_read():
    lines = lines_of("model:\n  layers:\n    - Flatten\n    - type: Dense\n      units: [1,\n       2]\nsearch: {")
    assert lines["model.layers[0]"] == 3
    assert lines["model.layers[1].units"] == 5
    assert lines["model.layers[1].units[1]"] == 6
    assert len(lines_of("[" * 10_000)) < 100
