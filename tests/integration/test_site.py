"""The manual's site, as `make site` built it, in a real browser."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support.chromium import launch

SITE = Path(__file__).parents[2] / "build" / "site"


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_search_works_and_no_page_asks_another_host_for_anything(site):
    elsewhere = []
    with sync_playwright() as playwright, launch(playwright) as browser:
        page = browser.new_page()
        page.context.route(
            lambda url: not url.startswith(site),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        for path in SITE.glob("**/index.html"):
            page.goto(site + path.relative_to(SITE).as_posix())
        page.goto(site)
        page.locator(".md-search__button").click()
        page.keyboard.type("abandoned_after")
        page.locator("a[href*='settings/'][href$='#abandoned_after']").first.click()
        expect(page.locator(":target")).to_contain_text("abandoned_after")
    assert elsewhere == []
