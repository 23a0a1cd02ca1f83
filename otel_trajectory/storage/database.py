"""A store's database: typed reads and writes of its tables."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.json_values import to_json
from otel_trajectory.settings import Settings
from otel_trajectory.storage.engine import Engine, to_rows
from otel_trajectory.storage.folder import is_folder, is_read_only, pseudonym_key
from otel_trajectory.storage.sqlite.engine import ReadOnlyEngine, SqliteEngine
from otel_trajectory.storage.summaries import Summaries
from otel_trajectory.storage.tables import (
    RUN_SCOPES,
    TABLES,
    AnyRow,
    Chunk,
    ChunkOwner,
    DirtyMark,
    Meta,
    Transaction,
    batched,
)

Row = TypeVar("Row", bound=AnyRow)

_IDS_PER_QUERY = 500


class Database:
    """The tables of one store. Threads may share it, and any call may raise `StoreUnavailable`."""

    def __init__(self, settings: Settings, *, may_be_read_only: bool = False) -> None:
        self._engine = engine = _open_engine(settings, may_be_read_only)
        self.summaries, self.sync = Summaries(engine), engine.sync
        self.chunks_with, self.index_ids = engine.chunks_with, engine.index_ids
        self.write_lock, self.membership_lock = engine.write_lock, engine.membership_lock
        self.lease, self.scrub, self.close = engine.lease, engine.scrub, engine.close
        self.require_room, self.require_scrub_rights = engine.require_room, engine.require_scrub_rights

    def find(
        self, row_type: type[Row], *, limit: int | None = None, **where: str | Iterable[str]
    ) -> list[Row]:
        """The rows whose columns have these values, or one of them. With `limit`, the first by key.

        The last column named may have any number of values.
        """
        values = [[value] if isinstance(value, str) else list(value) for value in where.values()]
        sql = _select(row_type, tuple(where), limit)
        if not where or 0 < len(values[-1]) <= _IDS_PER_QUERY:
            return to_rows(row_type, self._engine.query(sql, *values))
        queries = [[*values[:-1], some] for some in batched(values[-1], _IDS_PER_QUERY)]
        return to_rows(row_type, [row for query in queries for row in self._engine.query(sql, *query)])

    def put(self, *rows: AnyRow) -> None:
        transaction = Transaction()
        transaction.put(*rows)
        self.commit(transaction)

    def delete(self, *rows: AnyRow) -> None:
        transaction = Transaction()
        transaction.delete(*rows)
        self.commit(transaction)

    def begin_derived(self) -> Transaction:
        """A transaction for data derived from what is read next. Of two, the one that began later wins.

        It is not synced: a power cut that undoes it also brings back the marks that it cleared.
        """
        return Transaction(self._engine.clock(), synced=False)

    def commit(self, transaction: Transaction) -> None:
        if transaction:
            self._engine.write(transaction)

    def meta(self, name: str) -> Any:
        """The value stored under this name, or `None`."""
        return next((msgspec.json.decode(row.value) for row in self.find(Meta, name=name)), None)

    def set_meta(self, name: str, value: Any) -> None:
        self.put(Meta(name, to_json(value)))

    def pending_keys(self, row_type: Any, kind: str, size: int) -> Iterator[list[str]]:
        """The ids in `dirty` or `waiting_runs` under one scope or state, a page at a time.

        Rows may be added and removed meanwhile.
        """
        (first, key), last = row_type._fields[:2], ""
        sql = f"SELECT DISTINCT {key} FROM {TABLES[row_type].name} WHERE {first} = ? AND {key} > ?"
        while keys := [key for (key,) in self._engine.query(f"{sql} ORDER BY 1 LIMIT ?", kind, last, size)]:
            yield keys
            if len(keys) < size:
                return
            last = keys[-1]

    def dirty_keys(self, scope: str, after: str, limit: int) -> dict[str, tuple[int, str]]:
        """The next keys in `dirty`, each with a value that changes when its marks do."""
        sql = "SELECT key, count(*), min(id) FROM dirty WHERE scope = ? AND key > ? GROUP BY 1 ORDER BY 1"
        return {key: (n, id_) for key, n, id_ in self._engine.query(f"{sql} LIMIT ?", scope, after, limit)}

    def open_runs_silent_since(self, moment: float) -> list[str]:
        sql = "SELECT run_id FROM waiting_runs WHERE state = 'open' AND last_seen_at < ?"
        return [run_id for (run_id,) in self._engine.query(sql, moment)]

    def run_marks(self, run_ids: Iterable[str]) -> dict[str, list[DirtyMark]]:
        return grouped(self.find(DirtyMark, scope=RUN_SCOPES, key=run_ids), "key")

    def chunks_of_runs(self, run_ids: list[str]) -> dict[str, list[Chunk]]:
        """Each run's chunks: those at its home that no other run owns, and those that it owns elsewhere."""
        runs: dict[str, list[Chunk]] = {run_id: [] for run_id in run_ids}
        owned_by_others = {owner[:2] for owner in self.find(ChunkOwner, home=run_ids)}
        for chunk in self.find(Chunk, home=run_ids):
            if chunk[:2] not in owned_by_others:
                runs[chunk.home].append(chunk)
        for home, owners in grouped(self.find(ChunkOwner, run_id=run_ids), "home").items():
            run_of = {owner.key: owner.run_id for owner in owners}
            for chunk in self.find(Chunk, home=home, key=run_of):
                runs[run_of[chunk.key]].append(chunk)
        return runs

    def runs_of_chunks(self, chunks: Iterable[tuple[str, str]]) -> set[str]:
        """The ids of the runs that these chunks are in, given each one's home and key."""
        wanted = set(chunks)
        owners = [
            own for own in self.find(ChunkOwner, home={home for home, _ in wanted}) if own[:2] in wanted
        ]
        unowned = wanted.difference(owner[:2] for owner in owners)
        return {home for home, _ in unowned} | {owner.run_id for owner in owners}

    def chunk_homes_of_run(self, run_id: str) -> dict[str, str]:
        """The home of each of `chunks_of_runs`, by its key, for which no chunk is read."""
        at_home = self.chunk_keys(run_id).difference(own.key for own in self.find(ChunkOwner, home=run_id))
        elsewhere = {owner.key: owner.home for owner in self.find(ChunkOwner, run_id=run_id)}
        return dict.fromkeys(at_home, run_id) | elsewhere

    def chunks_of_traces(self, trace_ids: Iterable[str]) -> Iterator[Chunk]:
        for some in batched(trace_ids, _IDS_PER_QUERY):
            homes = {home for found in self.homes_of_traces(some).values() for home in found}
            yield from self.find(Chunk, trace_id=some, home=homes)

    def chunk_keys_of_trace(self, trace_id: str) -> set[tuple[str, str]]:
        """The home and the key of each of its chunks."""
        sql = "SELECT home, key FROM chunks_by_trace WHERE trace_id = ?"
        return set(map(tuple, self._engine.query(sql, trace_id)))

    def homes_of_traces(self, trace_ids: Iterable[str]) -> dict[str, dict[str, bool]]:
        """For each stored trace, its chunks' homes, and whether each holds nothing but skeletons."""
        homes: dict[str, dict[str, bool]] = {}
        sql = "SELECT trace_id, home, min(skeletal) FROM chunks_by_trace WHERE trace_id IN ? GROUP BY 1, 2"
        for some in batched(trace_ids, _IDS_PER_QUERY):
            for trace_id, home, skeletal in self._engine.query(sql, some):
                homes.setdefault(trace_id, {})[home] = bool(skeletal)
        return homes

    def traces_linked_to(self, trace_ids: Iterable[str]) -> set[str]:
        """Those of these traces that are the target of a link."""
        sql = "SELECT DISTINCT target FROM trace_links_by_target WHERE target IN ?"
        return {target for (target,) in self._engine.query(sql, list(trace_ids))}

    def traces_shared_with_others(self, chunks: list[Chunk]) -> set[str]:
        """Those traces of these chunks that also have other chunks, of more than infrastructure."""
        own, trace_ids = {chunk[:3] for chunk in chunks}, {chunk.trace_id for chunk in chunks} - {""}
        sql = "SELECT home, key, trace_id FROM chunks_by_trace WHERE trace_id IN ? AND skeletal = 0"
        return {row[2] for row in self._engine.query(sql, list(trace_ids)) if tuple(row) not in own}

    def skeletal_traces(self, since: int, until: int) -> list[str]:
        """The traces with a chunk of mere infrastructure that arrived in this period."""
        period = "received_at >= ? AND received_at < ?"
        sql = f"SELECT DISTINCT trace_id FROM chunks_by_trace WHERE skeletal = 1 AND {period}"
        return [trace_id for (trace_id,) in self._engine.query(sql, since, until)]

    def chunks_after(self, home: str, key: str, limit: int) -> list[Chunk]:
        """The next chunks in the order of their home and key."""
        later = "home >= ? AND (home > ? OR key > ?)"
        sql = f"SELECT {', '.join(Chunk._fields)} FROM chunks WHERE {later} ORDER BY home, key LIMIT ?"
        return to_rows(Chunk, self._engine.query(sql, home, home, key, limit))

    def chunk_keys(self, home: str) -> set[str]:
        return {key for (key,) in self._engine.query("SELECT key FROM chunks WHERE home = ?", home)}

    def chunk_count(self) -> int:
        return sum(count for (count,) in self._engine.query("SELECT count(*) FROM chunks_by_trace"))

    def is_empty(self) -> bool:
        return not self._engine.query("SELECT 1 FROM chunks LIMIT 1")

    def generation(self) -> str:
        """A value that changes whenever stored records may have been removed."""
        if (generation := self.meta("generation")) is None:
            self.put(new_generation())
            return self.generation()
        return str(generation)


@lru_cache(maxsize=256)
def _select(row_type: Any, columns: tuple[str, ...], limit: int | None) -> str:
    table, fields = TABLES[row_type], row_type._fields
    name = f"{table.name}_by_{table.also_by}" if columns[:1] == (table.also_by,) else table.name
    conditions = " AND ".join(f"{column} IN ?" for column in columns) or "1"
    order = f" ORDER BY {', '.join(fields[:2])} LIMIT {limit}" if limit else ""
    return f"SELECT {', '.join(fields)} FROM {name} WHERE {conditions}{order}"


def new_generation() -> Meta:
    return Meta("generation", to_json(os.urandom(8).hex()))


def grouped(rows: Iterable[Row], column: str) -> dict[str, list[Row]]:
    """Rows by their value in one column. A missing value gives an empty list."""
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, column)].append(row)
    return groups


def _open_engine(settings: Settings, may_be_read_only: bool) -> Engine:
    if is_folder(settings):
        folder = Path(settings.store)
        return ReadOnlyEngine(folder) if may_be_read_only and is_read_only(folder) else SqliteEngine(folder)
    if not settings.store.startswith("clickhouse"):
        raise ConfigurationError(
            "The store must be a folder, a clickhouse:// URL or the http(s):// URL of a server"
        )
    pseudonym_key(settings)  # so that a missing key is reported before any table is made
    from otel_trajectory.storage.clickhouse.engine import ClickHouseEngine  # its driver is an extra

    return ClickHouseEngine(settings.store)
