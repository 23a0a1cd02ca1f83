"""The entry point by which `opentelemetry-instrument` starts recording, if it is asked to."""

from __future__ import annotations

from typing import Any

from otel_trajectory.errors import Boundary
from otel_trajectory.settings import load_settings


class Autostart:
    """An instrumentor is loaded merely by being installed, so this does nothing without the setting."""

    def instrument(self, **ignored: Any) -> None:
        # One that raises would stop those after it.
        with Boundary("starting under opentelemetry-instrument"):
            if load_settings().autostart:
                from otel_trajectory.recording.installation import install

                install()
