"""Recognises an agent's own file by its first entries, and reads the rest as a stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec

from otel_trajectory.dialects.values import mapping
from otel_trajectory.errors import FormatError
from otel_trajectory.importers.agents.claude_code import ClaudeCodeReader
from otel_trajectory.importers.agents.codex import CodexReader
from otel_trajectory.importers.agents.codex_exec import CodexExecReader
from otel_trajectory.importers.agents.copilot_cli import CopilotCliReader
from otel_trajectory.importers.agents.gemini_cli import GeminiCliReader
from otel_trajectory.importers.agents.openhands import OpenHandsReader
from otel_trajectory.importers.agents.openhands_legacy import LegacyOpenHandsReader
from otel_trajectory.importers.agents.reader import SessionReader
from otel_trajectory.importers.documents import Document, ParsedDocument, ParseError
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.limits import require_few_json_values

PIECE_BYTES = 4 * 1024 * 1024
_READERS = (
    ClaudeCodeReader,
    CodexReader,
    CodexExecReader,
    GeminiCliReader,
    CopilotCliReader,
    OpenHandsReader,
    LegacyOpenHandsReader,
)


def reader_for(entry: Json, out: Batch) -> SessionReader | None:
    return next((reader(out) for reader in _READERS if reader.recognises(entry)), None)


def read_entries(
    reader: SessionReader, entries: Iterable[Document | ParseError]
) -> Iterator[ParsedDocument | ParseError]:
    """The records, in pieces that end with a run or at a size.

    So a finished run is cut alike whenever it is read, and a store knows its pieces again.
    """
    out, size = reader.out, 0
    for entry in entries:
        if isinstance(entry, ParseError):
            yield entry
            continue
        known, size = len(out.records), size + len(entry.data)
        try:
            require_few_json_values(entry.data)
            value = mapping(msgspec.json.decode(entry.data))
            if not reader.recognises(value) and (other := reader_for(value, out)):  # files given end to end
                reader.close()
                reader = other
            reader.read(value)
        except (FormatError, RecursionError, msgspec.DecodeError) as error:
            yield ParseError(entry.place, str(error))
        ends = [at + 1 for at in range(known, len(out.records)) if out.records[at].kind == "run"]
        if ends or size >= PIECE_BYTES:
            yield ParsedDocument(_taken(out, ends[-1] if ends else None), reader.form, size, is_session=True)
            size = 0
    reader.close()
    yield ParsedDocument(_taken(out, None), reader.form, size, is_session=True)


def _taken(out: Batch, count: int | None) -> Batch:
    batch, out.spans = Batch(out.spans, records=out.records[:count]), []
    del out.records[:count]
    return batch
