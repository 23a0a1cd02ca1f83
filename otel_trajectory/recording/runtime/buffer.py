"""The spans that wait to be written, held within a bound by giving up content before structure."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Attributes, Batch, Log, Span, fresh_id
from otel_trajectory.recording.scope import ID_KEYS, has_genai_keys

SPAN_BYTES = 1_000  # a span's ids, times and keys, as Python objects
MAX_STRUCTURE_LENGTH = 256  # a longer value is content
MAX_LOSSES = 10_000
MAX_WRITE_BYTES = 4 * 1024 * 1024
# A character outside ASCII takes up to four bytes, and an encoder leaves a copy in UTF-8 on the string.
_BYTES_PER_WIDE_CHARACTER = 6

_WHOLE, _WITHOUT_CONTENT, _OUTLINE = range(3)
_OUTLINE_KINDS = (semconv.KIND_START, semconv.KIND_RUN, semconv.KIND_TOOL_START, semconv.KIND_GAP)
_GAPS = {
    "content_shed": "The content of {} spans was given up because the store could not keep up or be written.",
    "spans_lost": "{} spans were lost because the store could not keep up or be written.",
}
_LOST_IN_SPOOL = "Steps were lost because the store was away for longer than the spool could hold them."


@dataclass(slots=True)
class PendingBatch:
    """A batch and, while they are still true of it, the records that were read from it."""

    number: int
    batch: Batch
    records: list[Record] | None
    level: int = _WHOLE
    size: int = 0


class WriteBuffer:
    """Pending batches in the order they came. Not thread-safe.

    Over the bound, the oldest lose their content; when none has any left, their steps; last, the starts and
    ends of runs. Each loss is counted against its run and becomes a gap.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # Redacting and encoding a write takes several times its size.
        self._write_bytes = min(max_bytes // 16, MAX_WRITE_BYTES)
        self._size = 0
        self._levels: tuple[deque[PendingBatch], ...] = (deque(), deque(), deque())
        self._losses: dict[tuple[str, str], tuple[Span, int]] = {}
        self.has_overflowed = False

    @property
    def oldest(self) -> int | None:
        """The number of the first batch; 0 if only gaps are left to write; `None` if nothing is."""
        return min((level[0].number for level in self._levels if level), default=0 if self._losses else None)

    @property
    def is_half_full(self) -> bool:
        return self._size * 2 > self._max_bytes

    def add(self, pending: PendingBatch, *, first: bool = False) -> None:
        """Add a batch, in pieces if it is more than one write should take."""
        size, spans = _size(pending.batch), pending.batch.spans
        if size > self._write_bytes and len(spans) > 1:
            half = len(spans) // 2
            pieces = [Batch(spans[:half], pending.batch.logs), Batch(spans[half:])]
            for piece in pieces[::-1] if first else pieces:
                self.add(PendingBatch(pending.number, piece, None, pending.level), first=first)
            return
        if (self._size + size) * 16 > self._max_bytes:  # parsed JSON can take many times its text
            pending.records = None
        self._store(pending, size, first)
        while self._size > self._max_bytes:
            oldest = next(level for level in self._levels if level).popleft()
            self._size -= oldest.size
            self.has_overflowed = True
            self.reduce(oldest)

    def take(self) -> list[PendingBatch]:
        """Remove and return the oldest batches, as many as make one write."""
        taken, room = [], self._write_bytes + 1
        for level in reversed(self._levels):
            while level and room > 0:
                taken.append(pending := level.popleft())
                self._size -= pending.size
                room -= pending.size
        return taken

    def reduce(self, pending: PendingBatch, *, first: bool = False) -> None:
        """Put back less of a batch that was taken out: its spans without content, or else fewer spans."""
        batch = pending.batch
        logs = [] if pending.level == _OUTLINE else _labels(batch)
        if pending.level == _WHOLE:
            with_logs = {log.span_id for log in batch.logs}
            spans = list(map(_without_content, batch.spans))
            for span, bare in zip(batch.spans, spans, strict=True):
                if span != bare or span.span_id in with_logs:
                    self._count("content_shed", bare)
        else:
            spans = []
            for span in batch.spans:
                if pending.level == _WITHOUT_CONTENT and _is_in_outline(span):
                    spans.append(span)
                else:
                    self._count("spans_lost", span)
        if spans or logs:
            batch = Batch(spans, logs)
            self._store(PendingBatch(pending.number, batch, None, pending.level + 1), _size(batch), first)

    def gaps(self) -> list[Span]:
        """A span for each loss that has not been reported yet."""
        losses, self._losses = self._losses, {}
        return [_gap(kind, span, _GAPS[kind].format(count)) for (kind, _), (span, count) in losses.items()]

    def _store(self, pending: PendingBatch, size: int, first: bool) -> None:
        pending.size = size * (2 if pending.records else 1)
        self._size += pending.size
        level = self._levels[pending.level]
        (level.appendleft if first else level.append)(pending)

    def _count(self, kind: str, span: Span) -> None:
        key = kind, _run_of(span)
        if key in self._losses or len(self._losses) < MAX_LOSSES:
            first, count = self._losses.get(key, (span, 0))
            self._losses[key] = first, count + 1


def outline_of(batch: Batch) -> Batch:
    """The least that is kept of a batch: starts, ends and labels, and a gap for each run that had more."""
    kept, lost = [], {}
    for span in batch.spans:
        if is_kept := _is_in_outline(span):
            kept.append(_without_content(span))
        is_of_a_run = semconv.RUN_ID in span.attributes or has_genai_keys(span.attributes)
        if is_of_a_run and not (is_kept and kept[-1] == span):
            lost[_run_of(span)] = span
    return Batch(kept + [_gap("spans_lost", span, _LOST_IN_SPOOL) for span in lost.values()], _labels(batch))


def _is_in_outline(span: Span) -> bool:
    get = span.attributes.get
    return get(semconv.KIND) in _OUTLINE_KINDS or get(semconv.OPERATION) == "invoke_agent"


def _labels(batch: Batch) -> list[Log]:
    return [log for log in batch.logs if log.event_name == semconv.EVALUATION_EVENT]


def _run_of(span: Span) -> str:
    return str(span.attributes.get(semconv.RUN_ID) or span.trace_id)


def _without_content(span: Span) -> Span:
    return replace(
        span,
        attributes=_structure(span.attributes),
        events=tuple(replace(event, attributes=_structure(event.attributes)) for event in span.events),
        status_message=span.status_message[:MAX_STRUCTURE_LENGTH],
    )


def _structure(attributes: Attributes) -> dict[str, Any]:
    return {
        key: value
        for key, value in attributes.items()
        if (len(value) if isinstance(value, str) else _bytes(value)) <= MAX_STRUCTURE_LENGTH
    }


def _bytes(value: Any) -> int:
    if isinstance(value, tuple | list | dict):
        value = repr(value)
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value) * _BYTES_PER_WIDE_CHARACTER
    return len(value) if isinstance(value, bytes) else 8


def _size(batch: Batch) -> int:
    values = [v for span in batch.spans for v in span.attributes.values() if type(v) is not int]
    values += [span.status_message for span in batch.spans if span.status_message]
    values += [event.attributes for span in batch.spans for event in span.events]
    values += [part for log in batch.logs for part in (log.body, log.attributes)]
    size = sum([len(v) if type(v) is str and v.isascii() else _bytes(v) for v in values])
    return size + SPAN_BYTES * (len(batch.spans) + len(batch.logs))


def _gap(kind: str, lost: Span, message: str) -> Span:
    attributes = {key: lost.attributes[key] for key in ID_KEYS if key in lost.attributes} | {
        semconv.KIND: semconv.KIND_GAP,
        semconv.EVENT_NAME: kind,
        semconv.EVENT_MESSAGE: message,
    }
    moment = lost.end or time.time_ns()
    return Span(
        lost.trace_id, fresh_id(), lost.parent_id, "gap", moment, moment, attributes, scope=semconv.SCOPE
    )
