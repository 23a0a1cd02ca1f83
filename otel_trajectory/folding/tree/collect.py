"""Collects a run's records, in any order and with any repeats, into one node for each span."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.transcripts import Transcript, Transcripts, transcript_of
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.model.record import Message, Prompt, Record

SpanKey = tuple[str, str]

_in_time = attrgetter("start", "end", "span_id", "trace_id")


class Collected(Struct):
    nodes: dict[SpanKey, Node]  # in order of time
    labels: list[Record]  # oldest first
    frozen: Record | None
    late: list[Record]
    pseudonyms: set[str]
    count: int  # of different records, so it never falls as more arrive


def collect(records: Iterable[Record]) -> Collected:
    records = list(records)
    transcripts = Transcripts(record.prompt for record in records if record.prompt is not None)
    spans: dict[SpanKey, Record] = {}
    contents: dict[SpanKey, list[Record]] = {}
    labels: dict[tuple[Any, ...], Record] = {}
    frozen: list[Record] = []
    late: dict[SpanKey, Record] = {}
    pseudonyms: set[str] = set()
    for record in records:
        key = (record.trace_id, record.span_id)
        if record.pseudonyms:
            pseudonyms.update(record.pseudonyms)
        if record.kind == "content":
            contents.setdefault(key, []).append(record)
        elif record.kind == "label":
            labels[record.start, *key, record.name or "", repr((record.result, record.feedback))] = record
        elif record.kind == "frozen":
            frozen.append(record)
        elif record.late:
            late[key] = record
        elif (other := spans.setdefault(key, record)) is not record:
            spans[key] = max(record, other, key=lambda copy: _completeness(copy, transcripts))

    nodes = _nodes(spans.values(), transcripts)
    count = len(spans) + len(labels) + bool(frozen) + len(late)
    for key, pieces in contents.items():
        distinct = _distinct(pieces, transcripts)
        count += len(distinct)
        if key in nodes:
            _add_content(nodes[key], distinct)
    newest = max(frozen, key=lambda record: (record.start, repr(record.result))) if frozen else None
    return Collected(
        nodes, [labels[key] for key in sorted(labels)], newest, list(late.values()), pseudonyms, count
    )


def _completeness(record: Record, transcripts: Transcripts) -> tuple[Any, ...]:
    """Ranks copies of one span, so that the fuller is kept whichever arrived first."""
    transcript = transcripts.of(record.prompt) if record.prompt else None
    length = transcript.length if transcript and transcript.is_whole else -1
    printed = repr(replace(record, prompt=None, pseudonyms=()))
    # Every event of a prompt repeats its agent. The one that has the task comes first.
    opening = (record.task is not None, -record.start) if record.partial else (True, 1)
    return record.kind != "skeleton", opening, length, -len(record.gaps), len(printed), printed


def _nodes(records: Iterable[Record], transcripts: Transcripts) -> dict[SpanKey, Node]:
    nodes = {}
    traces: dict[str, str] = {}
    for rank, record in enumerate(sorted(records, key=_in_time)):
        transcript = None if record.prompt is None else transcripts.of(record.prompt)
        node = Node(record, record.kind, record.span_id, rank, record.start, record.end, transcript)
        if traces.setdefault(record.span_id, record.trace_id) != record.trace_id:
            node.id = f"{record.trace_id}-{record.span_id}"
        nodes[record.trace_id, record.span_id] = node
    return nodes


def _distinct(pieces: list[Record], transcripts: Transcripts) -> list[tuple[Record, Transcript | None]]:
    """A span's log records in order, without repeats."""
    resolved = [(piece, transcripts.of(piece.prompt) if piece.prompt else None) for piece in pieces]
    if len(resolved) == 1:
        return resolved
    distinct: dict[tuple[int, str], tuple[Record, Transcript | None]] = {}
    for piece, transcript in sorted(resolved, key=lambda pair: pair[0].position or 0):
        said = repr((piece.reply, transcript and (transcript.system, next(transcript.backwards(), None))))
        distinct.setdefault((piece.start, said), (piece, transcript))
    order = sorted(distinct, key=lambda key: (key[0], distinct[key][0].position or 0, key[1]))
    return [distinct[key] for key in order]


def _add_content(node: Node, pieces: list[tuple[Record, Transcript | None]]) -> None:
    """Fill in what the span lacks from its log records."""
    record = node.record = replace(node.record)
    singles: list[Transcript] = []
    for piece, transcript in pieces:
        record.reply = record.reply or piece.reply
        record.finish_reason = record.finish_reason or piece.finish_reason
        record.parameters = record.parameters or piece.parameters
        if record.kind == "agent":
            record.ending = record.ending or registry.stop_for_finish_reason(piece.finish_reason)
        record.gaps += piece.gaps
        if transcript is not None and piece.position is not None:
            singles.append(transcript)
        else:
            node.add_transcript(transcript)
    if singles:
        system = "\n".join(single.system for single in singles if single.system) or None
        messages: list[Message] = [message for single in singles for message in single.messages()]
        is_whole = all(single.is_whole for single in singles)
        node.add_transcript(transcript_of(Prompt(system, (), tuple(messages)), is_whole=is_whole))
