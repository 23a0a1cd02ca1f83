"""The spans that wait to be written, held within a bound by giving up content before structure."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Attributes, Batch, Span, fresh_id
from otel_trajectory.recording.scope import ID_KEYS

SPAN_BYTES = 1_000  # a span's ids, times and keys, as Python objects
MAX_STRUCTURE_LENGTH = 256  # a longer value is content
MAX_LOSSES = 10_000

_WHOLE, _WITHOUT_CONTENT, _OUTLINE = range(3)
_OUTLINE_KINDS = (semconv.KIND_START, semconv.KIND_RUN, semconv.KIND_TOOL_START, semconv.KIND_GAP)
_GAPS = {
    "content_shed": "The content of {} spans was given up because the store could not keep up or be written.",
    "spans_lost": "{} spans were lost because the store could not keep up or be written.",
}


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
        self._size = 0
        self._levels: tuple[deque[PendingBatch], ...] = (deque(), deque(), deque())
        self._losses: dict[tuple[str, str], tuple[Span, int]] = {}
        self.has_overflowed = False

    @property
    def oldest(self) -> int | None:
        """The number of the first batch; 0 if only gaps are left to write; `None` if nothing is."""
        return min((level[0].number for level in self._levels if level), default=0 if self._losses else None)

    def add(self, pending: PendingBatch, *, first: bool = False) -> None:
        self._store(pending, first)
        while self._size > self._max_bytes:
            oldest = next(level for level in self._levels if level).popleft()
            self._size -= oldest.size
            self.has_overflowed = True
            self.reduce(oldest)

    def take(self, max_spans: int) -> list[PendingBatch]:
        """Remove and return the oldest batches."""
        taken = []
        for level in reversed(self._levels):
            while level and max_spans > 0:
                taken.append(pending := level.popleft())
                self._size -= pending.size
                max_spans -= len(pending.batch.spans) + len(pending.batch.logs)
        return taken

    def reduce(self, pending: PendingBatch, *, first: bool = False) -> None:
        """Put back less of a batch that was taken out: its spans without content, or else fewer spans."""
        if pending.level == _WHOLE:
            with_logs = {log.span_id for log in pending.batch.logs}
            spans = [self._without_content(span, span.span_id in with_logs) for span in pending.batch.spans]
        else:
            spans = []
            for span in pending.batch.spans:
                if pending.level == _WITHOUT_CONTENT and span.attributes.get(semconv.KIND) in _OUTLINE_KINDS:
                    spans.append(span)
                else:
                    self._count("spans_lost", span)
        if spans:
            self._store(PendingBatch(pending.number, Batch(spans), None, pending.level + 1), first)

    def gaps(self) -> list[Span]:
        """A span for each loss that has not been reported yet."""
        losses, self._losses = self._losses, {}
        return [_gap(kind, span, count) for (kind, _), (span, count) in losses.items()]

    def _store(self, pending: PendingBatch, first: bool) -> None:
        pending.size = _size(pending.batch) * (1 if pending.records is None else 2)
        self._size += pending.size
        level = self._levels[pending.level]
        (level.appendleft if first else level.append)(pending)

    def _without_content(self, span: Span, had_logs: bool) -> Span:
        attributes = _structure(span.attributes)
        events = tuple(replace(event, attributes=_structure(event.attributes)) for event in span.events)
        bare = replace(
            span,
            attributes=attributes,
            events=events,
            status_message=span.status_message[:MAX_STRUCTURE_LENGTH],
        )
        if had_logs or len(attributes) < len(span.attributes) or events != span.events:
            self._count("content_shed", bare)
        return bare

    def _count(self, kind: str, span: Span) -> None:
        key = kind, str(span.attributes.get(semconv.RUN_ID) or span.trace_id)
        if key in self._losses or len(self._losses) < MAX_LOSSES:
            first, count = self._losses.get(key, (span, 0))
            self._losses[key] = first, count + 1


def _structure(attributes: Attributes) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if _length(value) <= MAX_STRUCTURE_LENGTH}


def _length(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    return len(repr(value)) if isinstance(value, tuple | list | dict) else 8


def _size(batch: Batch) -> int:
    size = SPAN_BYTES * (len(batch.spans) + len(batch.logs))
    for span in batch.spans:
        size += sum(
            [len(value) if type(value) is str else _length(value) for value in span.attributes.values()]
        )
        for event in span.events:
            size += _length(event.attributes)
    return size + sum(_length(log.body) + _length(log.attributes) for log in batch.logs)


def _gap(kind: str, lost: Span, count: int) -> Span:
    attributes = {key: lost.attributes[key] for key in ID_KEYS if key in lost.attributes} | {
        semconv.KIND: semconv.KIND_GAP,
        semconv.EVENT_NAME: kind,
        semconv.EVENT_MESSAGE: _GAPS[kind].format(count),
    }
    moment = lost.end or time.time_ns()
    return Span(
        lost.trace_id, fresh_id(), lost.parent_id, "gap", moment, moment, attributes, scope=semconv.SCOPE
    )
