"""Sends the runs that are due through the exporters that the settings name."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.exporters.protocol import TrajectoryExporter
from otel_trajectory.exporters.route import Route

if TYPE_CHECKING:
    from otel_trajectory.storage.database import DatabaseStore

PATIENCE_SECONDS = 3.0


class Delivery:
    """From the moment this is made, the store keeps what its exporters are owed, also across restarts."""

    def __init__(self, store: DatabaseStore) -> None:
        exporters = _by_name([_build(entry, store) for entry in store.settings.exporters])
        for name in exporters:
            store.outbox.subscribe(name)
        self._routes = [Route(name, exporter, store) for name, exporter in exporters.items()]

    def deliver(self) -> None:
        """Send what is due, and wait for as long as the exporters make progress. Never raises.

        One that has taken nothing for `PATIENCE_SECONDS` goes on alone, and later calls do not wait for it.
        """
        for route in self._routes:
            route.wake()
        for route in self._routes:
            route.wait(PATIENCE_SECONDS)

    def close(self) -> None:
        """End any wait in `deliver` and shut the exporters down. What was not sent stays owed."""
        for route in self._routes:
            route.close()
        for route in self._routes:
            route.join(PATIENCE_SECONDS)


def _build(entry: Any, store: DatabaseStore) -> TrajectoryExporter:
    if entry == "otlp":
        from otel_trajectory.exporters.otlp import OtlpExporter

        # If the store is down, find out before there is a thread to leave behind.
        store.outbox.subscribe(OtlpExporter.name)
        return OtlpExporter(store)
    if isinstance(entry, str) and entry.startswith("jsonl:"):
        from otel_trajectory.exporters.jsonl import JsonLinesExporter

        return JsonLinesExporter(entry.removeprefix("jsonl:"))
    exporter: TrajectoryExporter = entry() if isinstance(entry, type) else entry
    if not callable(getattr(exporter, "export", None)):
        raise ConfigurationError(
            f"{entry!r} is not an exporter. Name otlp, jsonl:PATH, or module:attribute for an object "
            "with an export(trajectories) method."
        )
    return exporter


def _by_name(exporters: list[TrajectoryExporter]) -> dict[str, TrajectoryExporter]:
    named = {}
    seen: Counter[str] = Counter()
    for exporter in exporters:
        name = getattr(exporter, "name", None) or f"{type(exporter).__module__}.{type(exporter).__qualname__}"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = exporter
    return named
