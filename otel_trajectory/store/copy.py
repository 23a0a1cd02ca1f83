"""Copying one store into another, such as a folder into ClickHouse."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.engine import Changes, Chunk
from otel_trajectory.storage.removal import Removal, traces_of
from otel_trajectory.storage.state import META, PARTICULAR_KINDS
from otel_trajectory.store.database import DatabaseStore

CHUNKS_AT_ONCE = 500
_NEXT_CHUNKS = (
    f"SELECT {', '.join(Chunk._fields)} FROM chunks WHERE home >= ? AND (home > ? OR key > ?) "
    "ORDER BY home, key LIMIT ?"
)


def copy_store(source: DatabaseStore, target: DatabaseStore) -> Iterator[int]:
    """Copy records, holds, prices and what was forgotten, and give the number of chunks in each step.

    An interrupted copy goes on from where it stopped, and a repeated one adds only what is new.
    """
    _copy_state(source, target)
    progress = f"copied from {hashlib.sha256(source.settings.store.encode()).hexdigest()[:16]}"
    home, key = target.state.get(META, progress) or ("", "")
    while chunks := [
        Chunk(*row) for row in source.engine.query(_NEXT_CHUNKS, home, home, key, CHUNKS_AT_ONCE)
    ]:
        target.archive.adopt([chunk for chunk in chunks if not _would_double(chunk, target)])
        home, key = chunks[-1][:2]
        target.state.put(META, progress, (home, key))
        yield len(chunks)
    target.state.delete(META, progress)


def _would_double(chunk: Chunk, target: DatabaseStore) -> bool:
    """Whether this is a sampled-out run whose records an earlier copy brought. The fuller one stays."""
    if chunk.trace_id or (frozen := unpack([chunk])[0]).kind != "frozen":
        return False
    traces, remains = traces_of([frozen]), Trajectory.model_validate(frozen.result)
    stored = [record for record in target.records(chunk.home) if record.kind != "label"]
    covered = [record for record in stored if record.trace_id in traces and record.start <= frozen.end]
    if covered and covered == stored and (target.catalogue.revision(chunk.home) or 0) < remains.revision:
        target.remove(Removal(chunk.home, remains=remains))
    return bool(covered)


def _copy_state(source: DatabaseStore, target: DatabaseStore) -> None:
    """This comes first, so that a held run is never in the target without its hold."""
    sql, left_out = "SELECT kind, key, item, value FROM state WHERE kind NOT IN ?", list(PARTICULAR_KINDS)
    present = {row[:3] for row in target.engine.query(sql, left_out)}
    entries = {row[:3]: row[3] for row in source.engine.query(sql, left_out) if row[:3] not in present}
    target.engine.write(Changes(entries=entries))
