"""What the readers of files hand each other."""

from __future__ import annotations

from typing import NamedTuple

from otel_trajectory.model.span import Batch

UNKNOWN_FORM = "not in a known form"
NOT_JSON = "not JSON"


class Piece(NamedTuple):
    """One JSON document or protobuf request, and where in its file it is."""

    place: str
    data: bytes


class Damage(NamedTuple):
    place: str
    cause: str


class Snapshot(NamedTuple):
    run_id: str
    revision: int


class Found(NamedTuple):
    """What one piece held, its form and its size in bytes."""

    batch: Batch
    form: str | None = None
    size: int = 0
    is_metrics: bool = False
    snapshot: Snapshot | None = None
    """Set for an export of ours: the whole of a run as it was at one moment."""
