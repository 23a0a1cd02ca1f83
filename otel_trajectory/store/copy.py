"""Copies one store into another, such as a folder into ClickHouse."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.storage import tables
from otel_trajectory.storage.appending import NewChunk, append
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.removal import Removal, traces_of

CHUNKS_PER_TRANSACTION = 500
# The target works out the derived tables again, and has its own policy, key and exporters.
_COPIED = (tables.Hold, tables.Tombstone, tables.Deletion, tables.StoredPrice, tables.MetricCounts)


def copy_store(source: DatabaseStore, target: DatabaseStore) -> Iterator[int]:
    """Copy records, holds, prices and tombstones, and yield the number of chunks in each step.

    An interrupted copy goes on from where it stopped, and a repeated one adds only what is new.
    """
    _copy_decisions(source, target)  # first, so that a held run is never in the target without its hold
    progress = f"copied from {hashlib.sha256(source.settings.store.encode()).hexdigest()[:16]}"
    home, key = target.database.meta(progress) or ("", "")
    while chunks := source.database.chunks_after(home, key, CHUNKS_PER_TRANSACTION):
        wanted = (chunk for chunk in chunks if not _is_stub_of_copied_run(chunk, target))
        append(target.database, [NewChunk(c.home, unpack([c]), c.received_at, bool(c.live)) for c in wanted])
        home, key = chunks[-1][:2]
        target.database.set_meta(progress, (home, key))
        yield len(chunks)
    target.database.delete(tables.Meta(progress))


def _copy_decisions(source: DatabaseStore, target: DatabaseStore) -> None:
    """Copy the rows that cannot be worked out again, except where the target has its own."""
    transaction = tables.Transaction()
    for row_type in _COPIED:
        length = tables.key_length(row_type)
        present = {row[:length] for row in target.database.find(row_type)}
        transaction.put(*(row for row in source.database.find(row_type) if row[:length] not in present))
    erased = set(source.erasures())
    transaction.put(*erased.difference(target.erasures()))  # the target may have one as a stub's
    keys, erased_traces = source.database.find(tables.StoredResumeKey), {t.trace_id for t in erased}
    transaction.put(*(key for key in keys if key.contested or key.trace_id in erased_traces))
    target.database.commit(transaction)


def _is_stub_of_copied_run(chunk: tables.Chunk, target: DatabaseStore) -> bool:
    """Whether this is a sampled-out run whose records an earlier copy brought. The fuller one stays."""
    if chunk.trace_id or (record := unpack([chunk])[0]).kind != "frozen":
        return False
    traces, stub = traces_of([record]), Trajectory.model_validate(record.result)
    stored = [other for other in target.records(chunk.home) if other.kind != "label"]
    covered = [other for other in stored if other.trace_id in traces and other.start <= record.end]
    if covered and covered == stored:
        row = target.indexer.rows([chunk.home]).get(chunk.home)
        if row is None or row.summary.revision < stub.revision:
            target.remove(Removal(chunk.home, stub=stub))
    return bool(covered)
