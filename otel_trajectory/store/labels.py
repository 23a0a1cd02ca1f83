"""Makes the records that keep a label, a judgement or a failure class with a run."""

from __future__ import annotations

import os
import time
from typing import Any

from msgspec.structs import replace

from otel_trajectory.model.record import Record


def label_records(run_id: str, stored: list[Record], labels: list[dict[str, Any]]) -> list[Record]:
    """A record with the fields of each of `labels`, for the run that has the `stored` ones."""
    # Later than any label it replaces, even one from a host whose clock runs ahead.
    now = max([time.time_ns(), *(record.start + 1 for record in stored if record.kind == "label")])
    blank = _blank_label(run_id, stored)
    return [replace(blank, start=now, end=now, **fields) for fields in labels]


def _blank_label(run_id: str, records: list[Record]) -> Record:
    """A run without a `run.id` may yet prove to be part of another, so its labels go with its first span."""
    spans = [record for record in records if record.kind not in ("skeleton", "content", "label")]
    if not spans or any(record.run_id for record in spans):
        return Record("label", "", os.urandom(8).hex(), run_id=run_id)
    first = min(spans, key=lambda record: record.start)
    return Record("label", first.trace_id, first.span_id)
