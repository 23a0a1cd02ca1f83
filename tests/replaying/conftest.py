import pytest
from opentelemetry import trace

from otel_trajectory.recording.logs import logs_api
from support.recording import recording  # noqa: F401
from support.replaying import nothing_has_run  # noqa: F401


@pytest.fixture(autouse=True)
def global_providers_put_back(monkeypatch):
    """With nothing installed, a replay sets the global providers, which other tests expect to be unset."""
    getters = {
        "_TRACER_PROVIDER": trace.get_tracer_provider,
        "_LOGGER_PROVIDER": logs_api.get_logger_provider,
    }
    for name, getter in getters.items():
        for variable in (name, f"{name}_SET_ONCE"):
            monkeypatch.setitem(getter.__globals__, variable, getter.__globals__[variable])
