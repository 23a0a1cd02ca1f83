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
    "min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 1, "
    "cleanup_delay_period = 3, max_cleanup_delay_period = 5, cleanup_delay_period_random_add = 0"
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


def deletions(table: Table) -> str:
    """A query for a digest of each deleted key, with the version of its deletion."""
    return f"SELECT {_key_digest(table)}, max(version) FROM {table.name} WHERE deleted GROUP BY 1"


def purge_rows(table: Table, cluster: str | None, deleted: list[tuple[int, int]]) -> str:
    """The statement that takes off the disk the rows which some of those deletions hide."""
    digests, versions = (list(column) for column in zip(*deleted, strict=True))
    hidden = (
        f"version <= transform({_key_digest(table)}, {digests}::Array(UInt64), {versions}::Array(Int64), 0)"
    )
    return f"ALTER TABLE {_on_disk(table, cluster)} DELETE WHERE NOT deleted AND {hidden}"


def merge_fully(table: Table, cluster: str | None) -> str:
    return f"OPTIMIZE TABLE {_on_disk(table, cluster)} FINAL"


def purge_markers(table: Table, cluster: str | None, before: int) -> str:
    return f"ALTER TABLE {_on_disk(table, cluster)} DELETE WHERE deleted AND version < {before}"


def _key_digest(table: Table) -> str:
    return f"sipHash64({', '.join(table.key)})"


def _on_disk(table: Table, cluster: str | None) -> str:
    return physical_name(table, cluster) + on_cluster(cluster)
