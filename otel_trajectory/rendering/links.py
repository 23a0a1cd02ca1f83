"""Addresses: of a run in the viewer, and of its traces and spans in Jaeger and in Grafana's view of Tempo."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.query import epoch_microseconds
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.settings import Settings

# Grafana can be set to look for a trace only in the time range shown, and hosts' clocks differ.
_TIME_MARGIN = timedelta(hours=1)


class ExternalLink(NamedTuple):
    backend: str
    url: str


def run_url(run_id: str, **fields: str) -> str:
    if run_id in (".", ".."):  # a browser takes these in a path as directions, however they are escaped
        return f"/runs/?{urlencode({'id': run_id, **fields})}"
    return f"/runs/{quote(run_id, safe='')}" + (f"?{urlencode(fields)}" if fields else "")


def step_url(run_id: str, step_id: str, **fields: str | int) -> str:
    """The address of a step's own page, which has its values in full and a model's input."""
    return f"/step?{urlencode({'run': run_id, 'id': step_id, **fields})}"


def conversation_url(conversation_id: str, **fields: str | int) -> str:
    return f"/conversation?{urlencode({'id': conversation_id, **fields})}"


def trace_links(
    settings: Settings, trace_id: str | None, span_id: str | None = None, when: datetime | None = None
) -> list[ExternalLink]:
    """A link for each backend whose URL is set, to the span if one is given."""
    links = []
    if trace_id and settings.jaeger_url:
        found = f"?{urlencode({'uiFind': span_id})}" if span_id else ""
        links.append(
            ExternalLink("Jaeger", f"{settings.jaeger_url.rstrip('/')}/trace/{quote(trace_id, '')}{found}")
        )
    if trace_id and settings.grafana_url:
        pane = _explore_pane(settings.grafana_datasource, trace_id, span_id, when)
        query = urlencode({"schemaVersion": 1, "panes": to_json({"run": pane})}, quote_via=quote)
        links.append(ExternalLink("Tempo", f"{settings.grafana_url.rstrip('/')}/explore?{query}"))
    return links


def run_traces(settings: Settings, trajectory: Trajectory) -> list[tuple[int, str, list[ExternalLink]]]:
    """The attempt number, id and links of each of a run's traces. A run read from a transcript has none."""
    return [
        (attempt.number, trace_id, trace_links(settings, trace_id, when=attempt.started_at))
        for attempt in trajectory.attempts
        for trace_id in attempt.trace_ids
        if not trajectory.imported
    ]


def _explore_pane(source: str, trace_id: str, span_id: str | None, when: datetime | None) -> dict[str, Any]:
    datasource = {"uid": source, "type": "tempo"}
    query = {"refId": "A", "datasource": datasource, "queryType": "traceql", "query": trace_id}
    pane: dict[str, Any] = {"datasource": source, "queries": [query]}
    if when:
        edges = {"from": when - _TIME_MARGIN, "to": when + _TIME_MARGIN}
        pane["range"] = {edge: str(epoch_microseconds(time) // 1000) for edge, time in edges.items()}
    if span_id:
        pane["panelsState"] = {"trace": {"spanId": span_id}}
    return pane
