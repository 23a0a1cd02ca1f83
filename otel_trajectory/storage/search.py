"""Finding text in a run's records. There is no index, which keeps ingest fast and erasure simple."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from otel_trajectory.storage.chunks import json_of
from otel_trajectory.storage.engine import Chunk

# Our own words and clock readings, which would make a search for "tool" or "17" match every run.
_OUR_FIELDS = frozenset({"kind", "role", "start", "end", "tokens", "links", "extends", "kept", "gaps"})
_ID_FIELDS = frozenset({"trace_id", "span_id", "parent_id", "attempt_id", "subrun_id", "id"})
_USERS_FIELDS = frozenset({"arguments", "result", "attributes", "parameters"})


class Search:
    """Matches any of some spellings, in any case. Our own ids match only whole."""

    def __init__(self, spellings: Iterable[str]) -> None:
        self._wanted = {spelling.casefold() for spelling in spellings}
        self._escaped = [msgspec.json.encode(wanted).decode()[1:-1] for wanted in self._wanted]

    def finds(self, chunks: Iterable[Chunk]) -> bool:
        for chunk in chunks:
            stored = json_of(chunk)
            folded = stored.decode().casefold()
            if any(text in folded for text in self._escaped) and self._in_ours(msgspec.json.decode(stored)):
                return True
        return False

    def _in_ours(self, value: Any) -> bool:
        if isinstance(value, list):
            return any(map(self._in_ours, value))
        if not isinstance(value, dict):
            return isinstance(value, str) and self._in_text(value)
        return any(self._in_field(name, inner) for name, inner in value.items() if name not in _OUR_FIELDS)

    def _in_field(self, name: str, value: Any) -> bool:
        if name in _ID_FIELDS:
            return value in self._wanted
        if name in _USERS_FIELDS and not isinstance(value, str):
            encoded = msgspec.json.encode(value).decode().casefold()
            return any(text in encoded for text in self._escaped)
        return self._in_ours(value)

    def _in_text(self, text: str) -> bool:
        folded = text.casefold()
        return any(wanted in folded for wanted in self._wanted)
