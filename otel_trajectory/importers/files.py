"""Detects a file's form, and reads it as a stream of batches."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, cast

import msgspec

from otel_trajectory import semconv
from otel_trajectory.dialects.values import mapping, parse
from otel_trajectory.errors import FormatError
from otel_trajectory.importers.agents.lines import read_entries, reader_for
from otel_trajectory.importers.agents.openhands import event_files
from otel_trajectory.importers.agents.reader import SessionReader
from otel_trajectory.importers.documents import (
    MAX_DOCUMENT_BYTES,
    NOT_JSON,
    TOO_LARGE,
    UNKNOWN_FORM,
    Decompressed,
    Document,
    Outcome,
    ParsedDocument,
    ParseError,
    Piece,
    binary_documents,
)
from otel_trajectory.importers.gaps import gap_under
from otel_trajectory.importers.json_stream import SPLIT_ABOVE, JsonStream
from otel_trajectory.importers.span_exports import may_hold_spans, read_flat_document
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.jaeger import decode_jaeger
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.limits import TooMany, require_few_json_values
from otel_trajectory.otlp.wire import in_parts, require_few_protobuf_values

KNOWN_FORMS = (
    "OTLP (JSON, JSON Lines or protobuf), Jaeger and Tempo JSON, console and file exporters' spans, "
    "exports of Langfuse, LangSmith, Phoenix and MLflow, coding agents' own files, Inspect logs, ATIF v1, "
    "chat logs and otel-trajectory's own jsonl export, each also in gzip or zstd"
)

_Members = dict[str, msgspec.Raw]
_members_of = msgspec.json.Decoder(_Members).decode
# Nearly all telemetry opens so, and then needs no second look.
_OTLP_OPENING = re.compile(rb'\{\s*"resource(?:Spans|Logs|_spans|_logs)"')
_OTLP_MEMBERS = frozenset({"resourceSpans", "resourceLogs"})

_FLAT_METRICS = frozenset({"resource_metrics", "scopeMetrics", "dataPoints"})
_PARTIAL = "Tempo returned only part of this trace, which was over its size limit."
_INSPECT_ARCHIVE = re.compile(
    rb"PK\x03\x04.{26}(_journal/|samples/|(header|summaries|reductions)\.json)", re.S
)

MAX_OPENING_ENTRIES = 200
"""An agent's file may open with this many entries that do not show whose it is."""
MAX_OPENING_ERRORS = 1000
"""A file is not telemetry if it opens with this many documents that cannot be read."""


def read_file(source: str | Path | BinaryIO) -> Iterator[Batch]:
    """The contents of a file or a binary stream, as batches. Otherwise as `read_stream`."""
    path = Path(source) if isinstance(source, str | Path) else None
    with path.open("rb") if path else nullcontext(cast(BinaryIO, source)) as stream:
        yield from (document.batch for document in read_stream(stream.read, path))


def read_stream(read: Callable[[int], bytes], path: Path | None) -> Iterator[ParsedDocument]:
    """The documents in a stream, one at a time. `path` is where to find the files that they refer to.

    Each skipped part is in a `Batch.rejected`, with its line. Raises `FormatError` if nothing can be read.
    """
    pieces = split_stream(read, path)
    return accepted(chain.from_iterable(p.parse() if isinstance(p, Piece) else [p] for p in pieces))


def accepted(outcomes: Iterator[Outcome]) -> Iterator[ParsedDocument]:
    """One file's documents, with its errors as rejections. Raises `FormatError` if it has only errors."""
    opening: list[ParseError] = []
    for outcome in outcomes:
        if isinstance(outcome, ParsedDocument):
            yield from map(_as_rejection, opening)
            yield outcome
            yield from (_as_rejection(rest) if isinstance(rest, ParseError) else rest for rest in outcomes)
            return
        opening.append(outcome)
        if len(opening) == MAX_OPENING_ERRORS:
            break
    if opening:
        raise FormatError(_why_unreadable(opening))


def split_stream(read: Callable[[int], bytes], path: Path | None) -> Iterator[Piece | Outcome]:
    """The stream as pieces that are still to be parsed, and the outcomes of what cannot be split so."""
    decompressed = Decompressed(read)
    stream = decompressed.stream
    if _INSPECT_ARCHIVE.match(stream.peek(64)):
        from otel_trajectory.importers.agents.inspect_log import read_archive

        yield from read_archive(stream)
    elif binary := binary_documents(stream):
        yield from _pieces(binary, path)
    else:
        yield from _split_json(chain(JsonStream(stream), _events_beside(path)), path)
    if decompressed.damage:
        yield decompressed.damage


def _events_beside(path: Path | None) -> Iterator[Document | ParseError]:
    for file in event_files(path):
        with file.open("rb") as stream:
            yield from (
                document._replace(place=file.name)
                for document in JsonStream(Decompressed(stream.read).stream)
            )


def _split_json(documents: Iterator[Document | ParseError], path: Path | None) -> Iterator[Piece | Outcome]:
    """Take the documents as the entries of an agent's own file if they open so, or else one by one."""
    opening = []
    for document in islice(documents, MAX_OPENING_ENTRIES):
        opening.append(document)
        if isinstance(document, Document):
            members = {} if _OTLP_OPENING.match(document.data) else _members(document.data)
            if reader := reader_for(_shallow(members), Batch()):
                return _session(reader, chain(opening, documents))
            if "type" not in members or len(document.data) > SPLIT_ABOVE:
                break
    return _pieces(_joining_messages(chain(opening, documents)), path)


def _shallow(members: _Members) -> dict[str, Any]:
    """The members, with an empty object in place of each long value."""
    return {name: parse(bytes(raw).decode()) if len(raw) < 100 else {} for name, raw in members.items()}


def _session(reader: SessionReader, entries: Iterator[Document | ParseError]) -> Iterator[Piece | Outcome]:
    """An entry is read in the light of those before it, so a file is one piece or, if large, a stream."""
    taken, size = [], 0
    for entry in entries:
        taken.append(entry)
        if (size := size + sum(map(len, entry))) > SPLIT_ABOVE:
            return read_entries(reader, chain(taken, entries))
    return iter([Piece(size, partial(read_entries, reader, taken))])


def _pieces(documents: Iterable[Document | ParseError], path: Path | None) -> Iterator[Piece | ParseError]:
    for document in documents:
        if isinstance(document, ParseError):
            yield document
            continue
        try:
            for data in in_parts(document.data) if document.data.startswith(b"\n") else [document.data]:
                yield Piece(len(data), partial(_read_document, Document(document.place, data), path))
        except FormatError as error:
            yield ParseError(document.place, str(error))


def _joining_messages(documents: Iterable[Document | ParseError]) -> Iterator[Document | ParseError]:
    """The documents, unless the first is one message: then the file is one conversation."""
    documents = iter(documents)
    first = next(documents, None)
    if not (isinstance(first, Document) and _is_one_message(first.data)):
        yield from chain(filter(None, [first]), documents)
        return
    messages = bytearray(first.data)
    for document in documents:
        if isinstance(document, ParseError):
            yield document
            continue
        messages += b"," + document.data
        if len(messages) > MAX_DOCUMENT_BYTES:
            yield ParseError(first.place, TOO_LARGE)
            return
    yield Document(first.place, b"[" + messages + b"]")


def _is_one_message(data: bytes) -> bool:
    members = _members(data)
    return "role" in members and ("content" in members or "parts" in members)


def _read_document(document: Document, path: Path | None) -> Iterator[Outcome]:
    try:
        for parsed in _parse(document.data, path):
            parsed.batch.rejected = [f"{document.place}: {reason}" for reason in parsed.batch.rejected]
            yield parsed
    except FormatError as error:
        yield ParseError(document.place, str(error))


def _as_rejection(damage: ParseError) -> ParsedDocument:
    return ParsedDocument(Batch(rejected=[f"{damage.place}: {damage.cause}"]))


def _why_unreadable(damages: list[ParseError]) -> str:
    telling = next((damage for damage in damages if damage.cause not in (NOT_JSON, UNKNOWN_FORM)), None)
    if telling is None or damages[0].cause == NOT_JSON:
        return f"{UNKNOWN_FORM}. The known ones are {KNOWN_FORMS}."
    return f"{telling.place}: {telling.cause}. Nothing was read; the known forms are {KNOWN_FORMS}."


def _parse(data: bytes, path: Path | None) -> Iterator[ParsedDocument]:
    """Read one JSON document or protobuf request. Raises `FormatError`."""
    if _OTLP_OPENING.match(data):
        yield ParsedDocument(decode_json(data), "OTLP JSON", len(data))
    elif data.startswith(b"\n") or not data:
        yield _read_protobuf(data)
    else:
        require_few_json_values(data)
        yield from _read_other_json(data, path)


def _read_other_json(data: bytes, path: Path | None) -> Iterator[ParsedDocument]:
    if found := _read_telemetry(data, _members(data)):
        yield found
    else:
        from otel_trajectory.importers.whole_runs import read_runs  # loads pydantic

        yield from read_runs(data, path)


def _members(data: bytes | msgspec.Raw) -> _Members:
    try:
        return _members_of(data)
    except (ValueError, RecursionError):
        return {}


def _read_telemetry(data: bytes, members: _Members) -> ParsedDocument | None:
    inner = _members(members.get("result") or members.get("trace") or b"")
    if not _OTLP_MEMBERS.isdisjoint(members):
        return ParsedDocument(decode_json(data), "OTLP JSON", len(data))
    if "batches" in members or "resourceSpans" in inner:
        batch = decode_json(data)
        if bytes(members.get("status", b"")) in (b'"PARTIAL"', b"1"):
            # A trace may hold several runs, and each may lack spans.
            firsts = {str(span.attributes.get(semconv.RUN_ID)): span for span in batch.spans}
            batch.spans += [gap_under(span, "incomplete_trace", _PARTIAL) for span in firsts.values()]
        return ParsedDocument(batch, "Jaeger JSON" if "result" in members else "Tempo JSON", len(data))
    if {"traceID", "spans"} <= members.keys() or _is_jaeger_reply(members):
        return ParsedDocument(decode_jaeger(data), "Jaeger JSON", len(data))
    if "resourceMetrics" in members:
        return ParsedDocument(Batch(), "OTLP JSON", is_metrics=True)
    if not _FLAT_METRICS.isdisjoint(members):
        return ParsedDocument(Batch(), is_metrics=True)
    if data.strip() == b"{}":  # how an empty request is written
        return ParsedDocument(Batch(), "OTLP JSON")
    try:
        return read_flat_document(mapping(data.decode()), len(data)) if may_hold_spans(members) else None
    except RecursionError:
        raise FormatError("nested too deeply") from None


def _is_jaeger_reply(members: _Members) -> bool:
    try:
        traces = msgspec.json.decode(members.get("data", b""), type=list[_Members])
    except (ValueError, RecursionError):
        return False
    return all("spans" in trace for trace in traces) and bool(traces or "total" in members)


def _read_protobuf(data: bytes) -> ParsedDocument:
    """A file does not name its signal. Read as the wrong one, spans have no ids and logs no times."""
    # Protobuf is loaded only for a file that needs it.
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    from otel_trajectory.otlp.protobuf import Signal, decode_protobuf

    def read_as(signal: Signal) -> Batch | None:
        try:
            return decode_protobuf(data, signal)
        except TooMany:
            raise
        except FormatError:
            return None

    if (traces := read_as("traces")) and (traces.spans or not traces.rejected):
        return ParsedDocument(traces, "OTLP protobuf", len(data))
    if (logs := read_as("logs")) and any(log.time for log in logs.logs):
        return ParsedDocument(logs, "OTLP protobuf", len(data))
    require_few_protobuf_values(data, MetricsData.DESCRIPTOR)
    with suppress(DecodeError):
        groups = MetricsData.FromString(data).resource_metrics
        if all(m.name and m.WhichOneof("data") for g in groups for s in g.scope_metrics for m in s.metrics):
            return ParsedDocument(Batch(), "OTLP protobuf", is_metrics=True)
    if traces is None:
        raise FormatError("not OTLP protobuf, or damaged")
    return ParsedDocument(traces, "OTLP protobuf", len(data))
