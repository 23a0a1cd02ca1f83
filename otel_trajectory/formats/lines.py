"""Runs as JSON, one document a line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec
from pydantic.json_schema import GenerateJsonSchema

from otel_trajectory.formats.atif_writing import to_atif
from otel_trajectory.model.trajectory import Trajectory


def jsonl_lines(runs: Iterable[Trajectory]) -> Iterator[bytes]:
    for run in runs:
        yield run.model_dump_json().encode() + b"\n"


def json_schema() -> bytes:
    """The JSON Schema that each of `jsonl_lines` meets."""
    schema = {
        "$schema": GenerateJsonSchema.schema_dialect,
        **Trajectory.model_json_schema(mode="serialization"),
    }
    return msgspec.json.format(msgspec.json.encode(schema)) + b"\n"


def atif_lines(runs: Iterable[Trajectory]) -> Iterator[bytes]:
    for run in runs:
        yield msgspec.json.encode(to_atif(run)) + b"\n"
