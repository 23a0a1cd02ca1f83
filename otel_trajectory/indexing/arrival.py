"""How old a run is. Live telemetry is aged by when it arrived, since its sender's clock may be wrong."""

from __future__ import annotations

import time
from typing import NamedTuple

from otel_trajectory.model.record import Record
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.tables import Chunk

_SECOND = 10**9


class Arrival(NamedTuple):
    """When a run's chunks were stored, in whole epoch seconds. Only `first` counts labels."""

    first: int
    last: int
    last_live: int  # 0 if all came from files
    senders_now: int  # the present by the clock of the run's spans, in nanoseconds

    def last_seen(self, stated: float) -> float:
        """The run's last sign of life by our clock, given when its spans say that was."""
        return max(min(stated, self.last + 1), self.last_live)


def read_chunks(chunks: list[Chunk], abandoned_after: float) -> tuple[list[Record], Arrival]:
    """The records in a run's chunks, of which there is at least one, and how they arrived."""
    now, records = time.time_ns(), []
    work: list[Chunk] = []
    clocks: dict[bool, list[int]] = {True: [], False: []}  # by whether the chunk is recent
    for chunk in chunks:
        records += (own := unpack([chunk]))
        if ends := [max(record.start, record.end) for record in own if record.kind != "label"]:
            work.append(chunk)
            if (stated := max(ends)) >= UNTIMED_BEFORE:
                earliest = chunk.received_at * _SECOND if chunk.live else 0
                silence = now - max(min(stated, (chunk.received_at + 1) * _SECOND), earliest)
                clocks[silence <= abandoned_after * _SECOND].append(stated + silence)
    # While senders disagree, the slowest clock keeps all of them alive. Once all are silent, the fastest
    # lets all of them be taken for abandoned.
    senders_now = min(clocks[True]) if clocks[True] else max(clocks[False], default=now)
    first = min(chunk.received_at for chunk in chunks)
    last = max((chunk.received_at for chunk in work), default=first)
    last_live = max((chunk.received_at for chunk in work if chunk.live), default=0)
    return records, Arrival(first, last, last_live, senders_now)


def is_root_owed(records: list[Record]) -> bool:
    """Whether a span that has not arrived may yet tell how the run ended.

    Nothing is owed above our recorder's spans, an agent that names its run, or the span of a served request.
    """
    tops = [
        record
        for record in records
        if record.parent_id
        and not (record.attempt_id or record.served or record.late)
        and record.kind not in ("content", "label", "event")
        and not (record.run_id and record.kind in ("agent", "run"))
    ]
    spans = {record.span_id for record in records if record.kind not in ("content", "label")} if tops else ()
    return any(record.parent_id not in spans for record in tops)
