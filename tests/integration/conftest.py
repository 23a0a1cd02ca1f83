from types import SimpleNamespace

import pytest

from otel_trajectory import open_store
from support import stack as programs
from support.serving import serving


@pytest.fixture
def jaeger(tmp_path):
    with programs.jaeger(tmp_path) as running:
        yield running


@pytest.fixture
def stack(tmp_path, jaeger):
    """collector-config/jaeger.yaml between a server and Jaeger."""
    with (
        serving(tmp_path / "served", key=programs.KEY) as server,
        programs.collector(
            "jaeger.yaml", tmp_path, TRAJECTORY_URL=server.url, TRACE_BACKEND_URL=jaeger.otlp_url
        ) as collector,
        open_store(server.url) as store,
    ):
        yield SimpleNamespace(collector=collector, jaeger=jaeger, server=server, store=store)
