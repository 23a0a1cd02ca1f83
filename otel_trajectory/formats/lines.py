"""Runs as JSON, one document a line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec

from otel_trajectory.formats.atif_writing import to_atif
from otel_trajectory.model.trajectory import Trajectory


def jsonl_lines(runs: Iterable[Trajectory]) -> Iterator[bytes]:
    for run in runs:
        yield run.model_dump_json().encode() + b"\n"


def atif_lines(runs: Iterable[Trajectory]) -> Iterator[bytes]:
    for run in runs:
        yield msgspec.json.encode(to_atif(run)) + b"\n"
