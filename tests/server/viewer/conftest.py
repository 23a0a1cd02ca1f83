import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.chromium import launch, path_of_chromium
from support.serving import serving

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not path_of_chromium() and not os.environ.get("CI"):
        pytest.skip("these tests drive a real browser: put chromium on PATH")
    with sync_playwright() as playwright, launch(playwright) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A fresh tab. A script error, a dialog or anything that the content policy blocks fails the test."""
    complaints = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("pageerror", complaints.append)
        tab.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        tab.on("console", lambda line: "Security Policy" in line.text and complaints.append(line.text))
        yield tab
    assert complaints == []


@pytest.fixture(scope="module")
def demo_site(demo_store, tmp_path_factory):
    """A server on the module's own copy of the demo's runs."""
    folder = shutil.copytree(demo_store, tmp_path_factory.mktemp("viewer") / "store")
    with serving(folder, "--no-grpc", jaeger_url="http://localhost:16686") as server:
        yield server.url
