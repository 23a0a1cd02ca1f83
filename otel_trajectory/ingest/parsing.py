"""Parses files on every core, and gives their documents in order."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import IO

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.errors import FormatError
from otel_trajectory.importers.documents import Outcome, ParsedDocument, Piece
from otel_trajectory.importers.files import accepted, split_stream
from otel_trajectory.importers.finding import InputFile
from otel_trajectory.ingest.reading import Scopes, merge_scopes, read_spans, reading_job
from otel_trajectory.model.span import Batch
from otel_trajectory.progress import Progress
from otel_trajectory.settings import Settings

STANDARD_INPUT = Path("-")
TASK_BYTES = 512 * 1024
TASK_PIECES = 256
TASKS_AHEAD = 8  # a commit's worth

_Failure = FormatError | OSError
"""What ends the reading of a file. It is raised only when the documents before it have been taken."""
_Entry = Piece | Outcome | _Failure | None  # `None` opens a file, so that an empty one has an entry
_Parsed = list[Outcome | _Failure]


class FileParser:
    """With `scopes`, those of a pipeline, spans are read into records for it. Without, they stay spans."""

    def __init__(self, settings: Settings, scopes: Scopes | None) -> None:
        self._job, self._scopes = reading_job(settings), scopes
        self._files_done = 0

    def parse(self, sources: list[InputFile]) -> Iterator[tuple[InputFile, Iterator[ParsedDocument]]]:
        """Each file with its documents, as `read_stream` gives them. Those not taken are passed over."""
        self._files_done = 0
        for number, parts in groupby(self._parsed(self._entries(sources)), itemgetter(0)):
            yield sources[number], accepted(_raising(chain.from_iterable(map(itemgetter(1), parts))))
            self._files_done = number + 1

    def _entries(self, sources: list[InputFile]) -> Iterator[tuple[int, _Entry]]:
        progress = Progress("Reading", partial(_total_bytes, sources), "bytes")
        for number, source in enumerate(sources):
            yield number, None
            path = None if source.path == STANDARD_INPUT else source.path
            try:
                with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
                    for entry in split_stream(partial(_read, stream, progress), path):
                        if number < self._files_done:
                            break
                        yield number, entry
            except (FormatError, OSError) as failure:
                yield number, failure

    def _parsed(self, entries: Iterator[tuple[int, _Entry]]) -> Iterator[tuple[int, _Parsed]]:
        groups: deque[list[tuple[int, _Entry]]] = deque()

        def tasks() -> Iterator[list[Piece]]:
            for group in _grouped(entries):
                groups.append(group)
                yield [entry for _, entry in group if isinstance(entry, Piece)]

        for results, scopes in self._job.map(
            partial(_parse_pieces, known=self._scopes), tasks(), TASKS_AHEAD
        ):
            if self._scopes is not None:
                merge_scopes(self._scopes, scopes)
            parsed = iter(results)
            for number, entry in groups.popleft():
                yield number, next(parsed) if isinstance(entry, Piece) else [entry] if entry else []


def _grouped(entries: Iterator[tuple[int, _Entry]]) -> Iterator[list[tuple[int, _Entry]]]:
    group, size = [], 0
    for number, entry in entries:
        group.append((number, entry))
        size += entry.size if isinstance(entry, Piece | ParsedDocument) else 0
        if size >= TASK_BYTES or len(group) == TASK_PIECES:
            yield group
            group, size = [], 0
    yield group


def _parse_pieces(reader: Reader, pieces: list[Piece], known: Scopes | None) -> tuple[list[_Parsed], Scopes]:
    results: list[_Parsed] = []
    for piece in pieces:
        parsed: _Parsed = []
        try:
            for outcome in piece.parse():
                if known is not None and isinstance(outcome, ParsedDocument) and _is_telemetry(outcome):
                    batch = read_spans(reader, outcome.batch, known)
                    outcome = outcome._replace(batch=batch, counts=item_counts(outcome.batch))
                parsed.append(outcome)
        except OSError as failure:
            parsed.append(failure)
        results.append(parsed)
    return results, reader.scopes.is_read.copy()


def _is_telemetry(document: ParsedDocument) -> bool:
    """A session's spans only place its sub-agents, and some may yet be left out."""
    return bool(document.batch.spans) and not document.is_session


def item_counts(batch: Batch) -> tuple[int, int]:
    """How many spans and log records. An imported record counts as a span, and a label as a log record."""
    labels = sum(record.kind == "label" for record in batch.records)
    return len(batch.spans) + len(batch.records) - labels, len(batch.logs) + labels


def _raising(outcomes: Iterable[Outcome | _Failure]) -> Iterator[Outcome]:
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome


def _read(stream: IO[bytes], progress: Progress, size: int) -> bytes:
    progress.advance(len(data := stream.read(size)))
    return data


def _total_bytes(sources: list[InputFile]) -> int | None:
    if all(source.path != STANDARD_INPUT and source.path.is_file() for source in sources):
        return sum(source.path.stat().st_size for source in sources)
    return None
