"""The plain span and log record that every source becomes at the edge.

Ids are lower-case hex at full length, and times are nanoseconds since the epoch. Attribute values are
`str`, `bool`, `int`, `float`, `bytes`, `None`, or lists, tuples and dicts of those. Several spans may
share one `resource`, so nothing here is changed after it is made.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.model.record import Record

Attributes = Mapping[str, Any]

UNTIMED_BEFORE = 10**15
"""A source without clocks, such as a chat log, counts from 1. A time under this gives order, not a date."""


class SpanEvent(Struct, gc=False):
    name: str
    time: int
    attributes: Attributes


class Link(Struct, gc=False):
    trace_id: str
    span_id: str
    attributes: Attributes = {}


class Span(Struct, gc=False):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: int
    end: int
    attributes: Attributes
    status: Literal["unset", "ok", "error"] = "unset"
    status_message: str = ""
    events: tuple[SpanEvent, ...] = ()
    links: tuple[Link, ...] = ()
    dropped_attributes: int = 0
    dropped_events: int = 0
    resource: Attributes = {}
    scope: str = ""
    kind: int = 1  # OTLP's SpanKind, in which 1 is internal


class Log(Struct, gc=False):
    trace_id: str | None
    span_id: str | None
    time: int
    event_name: str
    body: Any
    attributes: Attributes
    resource: Attributes = {}
    scope: str = ""


class Batch(Struct):
    """Telemetry that is stored, or refused, as one. `rejected` says why each unusable item was left out."""

    spans: list[Span] = []
    logs: list[Log] = []
    rejected: list[str] = []
    records: list[Record] = []  # from an importer, which needs no dialect


def fresh_id(size: int = 8) -> str:
    """`size` bytes that cannot be guessed, in hex."""
    return os.urandom(size).hex()
