import pytest
from playwright.sync_api import sync_playwright

from support.chromium import launch, path_of_chromium
from support.sample_spans import tool_run
from support.server_calls import TOKENS, bearer, send
from support.serving import serving


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("browser")


@pytest.fixture(scope="module")
def browser():
    assert path_of_chromium(), "these tests drive a real browser: put chromium on PATH"
    with sync_playwright() as playwright, launch(playwright) as browser:
        yield browser


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Has no tokens. Tests share it, so each uses run ids of its own."""
    with serving(tmp_path_factory.mktemp("open") / "store") as running:
        yield running


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """Has all three tokens, and the run `kept`."""
    with serving(tmp_path_factory.mktemp("guarded") / "store", **TOKENS) as running:
        send(running, tool_run("kept", returned="a private result"), bearer(TOKENS["write_token"]))
        yield running
