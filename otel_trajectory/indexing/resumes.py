"""Keeps `resume_keys` and its `trace_links` true: which trace with no run id resumes which.

Folding such a run stores its resume keys. They are matched in a step of their own, so that two servers that
each fold one half at the same moment still find the pair. The rule itself is `folding.resume`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from otel_trajectory.storage.appending import erase_continuation
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.database import Database, grouped
from otel_trajectory.storage.tables import (
    Chunk,
    DirtyMark,
    StoredResumeKey,
    Tombstone,
    TraceLink,
    Transaction,
)

if TYPE_CHECKING:
    from otel_trajectory.folding.resume import ResumeKey

_KEYS_PER_TRANSACTION = 200


def replace_resume_keys(
    database: Database, transaction: Transaction, trace_ids: Iterable[str], keys: Sequence[ResumeKey]
) -> None:
    """Store `keys` in place of all that these traces had."""
    old = set(database.find(StoredResumeKey, trace_id=trace_ids))
    contested = {(row.trace_id, row.key) for row in old if row.contested}
    # Where a release spells a contested key differently, the doubt passes to every key of its trace.
    in_doubt = {trace_id for trace_id, _ in contested - {(key.trace_id, key.key) for key in keys}}
    new = {
        StoredResumeKey._make(
            (*astuple(key), (key.trace_id, key.key) in contested or key.trace_id in in_doubt)
        )
        for key in keys
    }
    transaction.delete(*old - new)
    transaction.put(*new - old)
    for row in old ^ new:
        transaction.mark_dirty("resume_key", row.key, source=row.trace_id)


def delete_resume_keys(
    database: Database, transaction: Transaction, trace_ids: set[str], erased: set[str]
) -> None:
    """Delete the keys of traces that are being removed. A match that they put in doubt stays in doubt.

    An `erased` trace keeps those of a pause that has an id and no resume yet, so that its resume is erased.
    """
    keys = {row.key for row in database.find(StoredResumeKey, trace_id=trace_ids)}
    awaited = []
    for rows in grouped(database.find(StoredResumeKey, key=keys), "key").values():
        for row in rows:
            is_known = row.trace_id in erased and row.role == "paused" and (row.call or row.conversation)
            if is_known and not any(_joins([row, other]) for other in rows):
                awaited.append(row)
        leaving = [row for row in rows if row.trace_id in trace_ids]
        for row in rows:
            if row.trace_id not in trace_ids and any(_joins([row, other]) for other in leaving):
                transaction.put(row._replace(contested=True))
    replace_resume_keys(database, transaction, trace_ids, [])
    transaction.put(*awaited)


def match_resume_keys(database: Database) -> bool:
    """Make or undo the joins that follow from changed keys, and return whether there were any.

    A join is undone when a second candidate turns up, so the result does not depend on order of arrival.
    """
    has_changed = False
    for keys in database.pending_keys(DirtyMark, "resume_key", _KEYS_PER_TRANSACTION):
        with database.membership_lock():
            marks = database.find(DirtyMark, scope="resume_key", key=keys)
            transaction = database.begin_derived()
            rows = database.find(StoredResumeKey, key=keys)
            trace_ids = {row.trace_id for row in rows} | {mark.source for mark in marks}
            old = {link for link in database.find(TraceLink, trace_id=trace_ids) if link.resume_key in keys}
            contested = {(row.trace_id, row.key) for row in rows if row.contested}
            new = {
                TraceLink(resumed, paused, key, "")
                for key, same_key in grouped(rows, "key").items()
                for resumed, paused in _joins(same_key).items()
                if contested.isdisjoint([(resumed, key), (paused, key)])
            }
            new -= (erased := _erase_resumes_of_forgotten(database, new - old))
            transaction.delete(*marks, *old - new)
            transaction.put(*new - old)
            for link in old ^ new:
                transaction.mark_dirty("trace", link.trace_id)
            database.commit(transaction)
            has_changed |= old != new or bool(erased)
    return has_changed


def _erase_resumes_of_forgotten(database: Database, links: set[TraceLink]) -> set[TraceLink]:
    """Erase the traces that these links join to a forgotten one, and return those links."""
    tombstones = database.find(Tombstone, trace_id={link.target for link in links})
    forgotten_at = {t.trace_id: t.forgotten_at for t in tombstones if t.until is None and not t.shared}
    erased = {link for link in links if link.target in forgotten_at}
    for trace_id, target, *_ in erased:
        with database.write_lock():
            transaction = Transaction()
            if records := unpack(database.find(Chunk, home=trace_id)):
                erase_continuation(database, transaction, trace_id, records, forgotten_at[target])
            keys = database.find(StoredResumeKey, trace_id=trace_id)
            transaction.delete(*(key for key in keys if key.role == "settled"))
            database.commit(transaction)
    return erased


def _joins(same_key: list[StoredResumeKey]) -> dict[str, str]:
    from otel_trajectory.folding.resume import ResumeKey, joins  # it imports pydantic

    return joins([ResumeKey(*row[:-1]) for row in same_key])
