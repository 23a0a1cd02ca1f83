"""What the readers of files are given, and what they give back."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from otel_trajectory.model.span import Batch

UNKNOWN_FORM = "not in a known form"
NOT_JSON = "not JSON"


class Origin(NamedTuple):
    """Where a stream is from, for the files that it refers to, and which runs its store already has."""

    path: Path | None = None
    is_stored: Callable[[str], bool] = lambda run_id: False


class Piece(NamedTuple):
    """One JSON document or protobuf request, and where in its file it is."""

    place: str
    data: bytes


class Damage(NamedTuple):
    place: str
    cause: str


class Found(NamedTuple):
    """What one piece held, its form and its bytes. Some pieces are sound, but are `passed_over`."""

    batch: Batch
    form: str | None = None
    size: int = 0
    passed_over: Literal["metrics", "stored"] | None = None
