import pytest

from support.serving import serving
from support.wire import TOKENS, bearer, run_spans, send


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Has no tokens. Tests share it, so each uses run ids of its own."""
    with serving(tmp_path_factory.mktemp("open") / "store") as running:
        yield running


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """Has all three tokens, and the run `kept`."""
    with serving(tmp_path_factory.mktemp("guarded") / "store", **TOKENS) as running:
        send(running, run_spans("kept", result="a private result"), bearer(TOKENS["write_token"]))
        yield running
