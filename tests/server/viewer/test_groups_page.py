"""The page that compares two groups, in a real browser."""

from contextlib import closing

from playwright.sync_api import expect

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from support.releases import two_releases
from support.serving import serving


def test_from_choosing_two_releases_to_a_good_and_a_bad_run(page, store_folder):
    with closing(open_sink(load_settings())) as sink:
        sink.ingest(Batch(two_releases(runs=30)))
    with serving(store_folder, "--no-grpc") as server:
        page.set_viewport_size({"width": 380, "height": 800})
        page.goto(f"{server.url}/groups")
        page.get_by_label("Group A").fill("release=v1")
        page.get_by_label("Group B").fill("release=<i>v9")
        page.get_by_role("button", name="Compare").click()
        expect(page.get_by_role("alert")).to_contain_text("in the group 'release=<i>v9'")
        page.get_by_role("link", name="release").click()
        expect(page.locator("#conclusion")).to_contain_text("release=v2 is worse than release=v1.")
        expect(page.locator("ins").first).to_have_text("+Be <b>quick</b>.")
        assert page.evaluate("document.querySelector('main').scrollWidth") <= 380
        first = page.locator("#findings li").first
        a, b = (bar.bounding_box()["width"] for bar in first.locator("rect").all())
        assert round(b / a, 1) == 7.5
        page.get_by_role("link", name="30 runs").last.click()
        expect(page.locator(".runs tbody tr")).to_have_count(30)
        page.go_back()
        first.get_by_role("link", name="Diff two runs").click()
        expect(page.locator("main")).to_contain_text("TimeoutError")
