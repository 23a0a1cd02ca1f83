import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import Settings
from support.serving import serving

expect.set_options(timeout=30_000)
# A page asks for updates after one to five seconds. Its longer waits are left as they are.
SHORT_PAUSES = """{
  const wait = setTimeout;
  setTimeout = (work, ms, ...more) => wait(work, ms > 5000 ? ms : ms / 10, ...more);
}"""


@pytest.fixture
def page(browser):
    """A fresh tab. A script error, a dialog or anything that the content policy blocks fails the test."""
    complaints = []
    with browser.new_context() as context:
        context.add_init_script(SHORT_PAUSES)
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


@pytest.fixture(scope="session")
def live_site(tmp_path_factory):
    """A server's address, and the way into its store. Tests share it, so each uses run ids of its own."""
    folder = tmp_path_factory.mktemp("live") / "store"
    with closing(open_sink(Settings(store=str(folder)))) as sink, serving(folder, "--no-grpc") as server:
        yield server.url, sink
