"""The data side of the migration from format 1, the same on both engines.

Format 1 kept everything but chunks and summaries in one table, `state`, as (kind, key, item, JSON value).
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from otel_trajectory.model.json_values import to_json
from otel_trajectory.storage import tables
from otel_trajectory.storage.tables import AnyRow, DirtyMark, Transaction

_SCOPES: dict[str, tables.DirtyScope] = {"unplaced": "trace", "stale": "run", "unmatched": "resume_key"}


def from_format_1(state: list[tuple[str, str, str, Any]], run_ids: Iterable[str]) -> Transaction:
    """The rows that replace `state`, and a mark that has each summarised run folded again."""
    # Older than any real change, so a server that migrates late cannot undo what another has since done.
    transaction = Transaction(as_of=1)
    contested = {(key, item) for kind, key, item, _ in state if kind == "contested"}
    for kind, key, item, value in state:
        transaction.put(*_rows(kind, key, item, msgspec.json.decode(value), contested))
    transaction.put(*(DirtyMark("run", run_id, "format 1") for run_id in run_ids))
    return transaction


def _rows(kind: str, key: str, item: str, value: Any, contested: set[tuple[str, str]]) -> Iterator[AnyRow]:
    """Kinds that are not listed were reverse indexes, leases, or work that folding every run finds again."""
    match kind:
        case "hold":
            yield tables.Hold(key, "format 1", **value)
        case "price":
            yield tables.StoredPrice(key, **value)
        case "barred":
            sets = {name: frozenset(ids) for name, ids in value.items() if isinstance(ids, list)}
            added = {"shared": "spans" in sets, "forgotten_at": 0 if value.get("until") else time.time_ns()}
            yield tables.Tombstone(key, item, **value | {"spans": frozenset()} | sets | added)
        case "deletion":
            at, fingerprints = datetime.fromisoformat(value["at"]), tuple(value.get("fingerprints", ()))
            yield tables.Deletion(key, **value | {"at": at.timestamp(), "fingerprints": fingerprints})
        case "counted":
            yield tables.MetricCounts(key, **value | {"attempts": tuple(value["attempts"])})
        case "retention":
            yield tables.Meta("retention_policy", to_json(value))
        case "meta" if key not in ("format", "fold edition"):
            yield tables.Meta(key, to_json(value))
        case "key":
            yield tables.PseudonymKeyUse(key, value)
        case "subscriber":
            yield tables.Subscriber(key, value)
        case "due":
            yield tables.OutboxEntry(key, item, *value)
        case "moved":
            yield tables.ChunkOwner(key, item, value)
        case "leads":
            yield tables.TraceLink(key, item, "", "")
        case "joins":
            yield tables.TraceLink(item, value, key, "")
            yield DirtyMark("resume_key", key, f"format 1 {item}", source=item)
        case "handshakes":
            yield from (tables.StoredResumeKey(**side, contested=(item, key) in contested) for side in value)
            # Keys are spelled differently now. Matching them before all are made again could join strangers.
            yield DirtyMark("unnamed_run", item, "format 1")
        case "stray":
            yield tables.WaitingRun("stray", key, value)
        case "unjoined":
            yield DirtyMark("unnamed_run", key, "format 1")
        case "unplaced" | "stale" | "unmatched":
            yield DirtyMark(_SCOPES[kind], key, item, *value)
