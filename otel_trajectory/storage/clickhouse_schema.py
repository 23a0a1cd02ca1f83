"""The tables in ClickHouse, on one server or, from the same definitions, across a cluster.

Rows are never updated. A change is a newer `version` of a row and a deletion is a version marked `deleted`;
every read asks for the final version.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, str]
    key: tuple[str, ...]
    shard_by: str  # part of the key, so that every version of a row is on one shard
    granularity: int


_CHUNK_HEAD = {
    "home": "String",
    "key": "String",
    "trace_id": "String",
    "skeletal": "UInt8",
    "received_at": "Int64",
}

CHUNKS = Table(
    "chunks", _CHUNK_HEAD | {"body": "String"}, ("home", "trace_id", "key"), "home", granularity=32
)
CHUNKS_BY_TRACE = Table(
    "chunks_by_trace",
    _CHUNK_HEAD,
    ("trace_id", "home", "key"),
    "trace_id",
    granularity=512,
)
STATE = Table(
    "state",
    {"kind": "LowCardinality(String)", "key": "String", "item": "String", "value": "String"},
    ("kind", "key", "item"),
    "key",
    granularity=1024,
)
SUMMARIES = Table(
    "summaries",
    {
        "run_id": "String",
        "body": "String",
        "started_at": "Int64",
        "replay": "UInt8",
        "termination": "UInt8",
        "success": "UInt8",
        "duration": "Nullable(Int64)",
        "attempts": "Int64",
        "steps": "Int64",
        "retries": "Int64",
        "fallbacks": "Int64",
        "irreversible": "UInt8",
        "input_tokens": "Nullable(Int64)",
        "output_tokens": "Nullable(Int64)",
        "cost": "Nullable(Float64)",
        "unpriced": "UInt8",
        "facet_names": "Array(LowCardinality(String))",
        "facet_values": "Array(LowCardinality(String))",
        "facet_calls": "Array(Nullable(Int64))",
        "facet_failed_calls": "Array(Nullable(Int64))",
        "facet_own_costs": "Array(Nullable(Float64))",
    },
    ("run_id",),
    "run_id",
    granularity=1024,
)
TABLES = (CHUNKS, CHUNKS_BY_TRACE, SUMMARIES, STATE)

CLOCK = "toUnixTimestamp64Micro(now64(6))"

# An insert is acknowledged only once it is on disk. Merges are synced too, which makes it safe to drop the
# parts that they replace within seconds, and erasure waits for that.
_DURABILITY = (
    "fsync_after_insert = 1, fsync_part_directory = 1, "
    "min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 1"
)


def on_cluster(cluster: str | None) -> str:
    return f" ON CLUSTER `{cluster}`" if cluster else ""


def physical_name(table: Table, cluster: str | None) -> str:
    return f"{table.name}_local" if cluster else table.name


def migrations(database: str, cluster: str | None) -> list[list[str]]:
    """The statements that reach each format version. Append only, and each must be safe to run twice."""
    return [[statement for table in TABLES for statement in _create(table, database, cluster)]]


def _create(table: Table, database: str, cluster: str | None) -> list[str]:
    columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
    local = physical_name(table, cluster)
    engine = "ReplacingMergeTree(version, deleted)"
    if cluster:
        path = f"/clickhouse/tables/{{shard}}/{database}/{local}"
        engine = f"ReplicatedReplacingMergeTree('{path}', '{{replica}}', version, deleted)"
    statements = [
        f"CREATE TABLE IF NOT EXISTS `{database}`.{local}{on_cluster(cluster)} "
        f"({columns}, deleted UInt8, version Int64 DEFAULT {CLOCK}) "
        f"ENGINE = {engine} ORDER BY ({', '.join(table.key)}) "
        f"SETTINGS index_granularity = {table.granularity}, {_DURABILITY}"
    ]
    if cluster:
        statements.append(
            f"CREATE TABLE IF NOT EXISTS `{database}`.{table.name}{on_cluster(cluster)} "
            f"AS `{database}`.{local} "
            f"ENGINE = Distributed('{cluster}', '{database}', '{local}', cityHash64({table.shard_by}))"
        )
    return statements


def purges(table: Table, database: str, cluster: str | None, markers_before: int) -> list[str]:
    """The statements that remove deleted rows from disk: first the rows, then the markers that hid them."""
    name, key = f"`{database}`.{physical_name(table, cluster)}", ", ".join(table.key)
    markers = f"SELECT {key}, max(version) AS deleted_at FROM {name} WHERE deleted GROUP BY {key}"
    hidden = (
        f"SELECT {key}, version FROM {name} AS live JOIN ({markers}) AS markers USING ({key}) "
        "WHERE NOT deleted AND version <= deleted_at"
    )
    delete = f"ALTER TABLE {name}{on_cluster(cluster)} DELETE WHERE"
    return [f"{delete} ({key}, version) IN ({hidden})", f"{delete} deleted AND version < {markers_before}"]
