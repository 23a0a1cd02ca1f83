"""Gives a label that names only a model's response to the run that got that response.

Such a label is stored at a home made from the response's id, and indexing a run notes the same key for each
of its responses. Whichever comes second finds the other, so a write has nothing to look up.
"""

from __future__ import annotations

from collections.abc import Iterable

from otel_trajectory.storage.database import Database, grouped
from otel_trajectory.storage.tables import Chunk, ChunkOwner, ResponseKey, Tombstone, Transaction, WaitingRun
from otel_trajectory.storage.tombstones import digest_of

_PREFIX = "response:"
_FORGOTTEN = ""


def response_key(response_id: str) -> str:
    return _PREFIX + digest_of(response_id)


def update_response_keys(
    database: Database, transaction: Transaction, keys: dict[str, set[str]], absent: list[str]
) -> set[str]:
    """Add these runs' keys and delete those of the `absent` ids. Returns the keys to `attach_labels` for.

    A run keeps the keys that it no longer shows, as when it is sampled out.
    """
    stored = set(database.find(ResponseKey, run_id=[*(id_ for id_ in keys if keys[id_]), *absent]))
    new = {ResponseKey(key, run_id) for run_id, some in keys.items() for key in some} - stored
    gone = {row for row in stored if row.run_id not in keys}
    tombstones = database.find(Tombstone, run={digest_of(row.run_id) for row in gone})
    forgotten = {tombstone.run for tombstone in tombstones if tombstone.until is None}
    transaction.delete(*gone)
    transaction.put(*new, *(ResponseKey(k, _FORGOTTEN) for k, id_ in gone if digest_of(id_) in forgotten))
    changed = {row.key for row in new | gone}
    for key in {chunk.home for chunk in database.find(Chunk, home=changed)}:
        transaction.mark_dirty("unnamed_run", key)  # in case we are stopped before `attach_labels`
    return changed


def attach_labels(database: Database, keys: Iterable[str]) -> set[str]:
    """Give the labels at these keys to their runs, and return the runs that gained or lost any.

    Other ids are passed over. A response that several runs got, as from a cache, names none of them.
    """
    if not (keys := [key for key in keys if key.startswith(_PREFIX)]):
        return set()
    transaction, changed = database.begin_derived(), set()
    chunks = grouped(database.find(Chunk, home=keys), "home")
    claims = grouped(database.find(ResponseKey, key=chunks), "key")
    owners = {owner[:2]: owner for owner in database.find(ChunkOwner, home=chunks)}
    for key, labels in chunks.items():
        run_id = claims[key][0].run_id if len(claims[key]) == 1 else None
        for chunk in labels:
            owner = owners.get(chunk[:2])
            if owner and owner.run_id != run_id:
                transaction.delete(owner)
                changed.add(owner.run_id)
            if run_id == _FORGOTTEN:
                transaction.delete(chunk)
            elif run_id and not (owner and owner.run_id == run_id):
                transaction.put(ChunkOwner(key, chunk.key, run_id))
                changed.add(run_id)
        stray = WaitingRun("stray", key, max(chunk.received_at for chunk in labels))
        (transaction.put if run_id is None else transaction.delete)(stray)
    for run_id in changed:
        transaction.mark_dirty("run", run_id)
    database.commit(transaction)
    return changed
