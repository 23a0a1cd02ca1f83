"""The tables in ClickHouse, on one server or, from the same definitions, across a cluster.

Rows are never updated. A change is a newer `version` of a row and a deletion is a version marked `deleted`;
every read asks for the final version.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from otel_trajectory.storage.engine import columns_of
from otel_trajectory.storage.tables import ADDED_MEASURES, ADDED_TO_FACETS, TABLES, Chunk, Facet, key_length


class MergeTree(NamedTuple):
    """A table's definition. It is sharded by one key column, so every version of a row is on one shard."""

    name: str
    columns: dict[str, str]
    key: tuple[str, ...]
    shard_by: str
    granularity: int = 1024


_COLUMN_TYPES = {str: "String", int: "Int64", bool: "UInt8", float: "Float64"}
_CHUNK_HEAD = {
    "home": "String",
    "key": "String",
    "trace_id": "String",
    "skeletal": "UInt8",
    "received_at": "Int64",
}

# A chunk's `indexed_ids`. One from format 1 has none, and may hold any.
_ID_COLUMNS = {"ids": "String", "key_ids": "Array(LowCardinality(String))", "has_ids": "UInt8"}

CHUNKS = MergeTree(
    "chunks",
    _CHUNK_HEAD | {"body": "String", "live": "UInt8"} | _ID_COLUMNS,
    ("home", "trace_id", "key"),
    "home",
    granularity=32,
)
CHUNKS_BY_TRACE = MergeTree(
    "chunks_by_trace",
    _CHUNK_HEAD,
    ("trace_id", "home", "key"),
    "trace_id",
    granularity=512,
)
# From format 2 it holds only the format number, where every release looks for that.
STATE = MergeTree(
    "state",
    {"kind": "LowCardinality(String)", "key": "String", "item": "String", "value": "String"},
    ("kind", "key", "item"),
    "key",
)
SUMMARIES = MergeTree(
    "summaries",
    {
        "run_id": "String",
        "body": "String",
        "metrics": "String",
        "table_rows": "String",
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
        "failed": "UInt8",
        "judged": "UInt8",
        "reviewed": "UInt8",
        "tasks": "Int64",
        "failed_tasks": "Int64",
        "facet_names": "Array(LowCardinality(String))",
        "facet_values": "Array(LowCardinality(String))",
        "facet_calls": "Array(Nullable(Int64))",
        "facet_failed_calls": "Array(Nullable(Int64))",
        "facet_own_costs": "Array(Nullable(Float64))",
        "facet_unpriced_calls": "Array(Nullable(Int64))",
        "facet_nonzero_exits": "Array(Nullable(Int64))",
        "facet_call_durations": "Array(Nullable(String))",
        "facet_numbers": "Array(Nullable(Float64))",
    },
    ("run_id",),
    "run_id",
)
FACET_ARRAYS = dict(zip(Facet._fields, list(SUMMARIES.columns)[-len(Facet._fields) :], strict=True))
"""The column of `summaries` that holds each field of a run's facets."""
LEASES = MergeTree("leases", {"name": "String", "id": "String"}, ("name", "id"), "name")


def _tables_of(row_type: Any) -> list[MergeTree]:
    """A row type's tables, in the order in which they are written.

    A second look-up needs a second table. It is written first, because work that is done again after a crash
    compares with the main one.
    """
    if row_type is Chunk:
        return [CHUNKS, CHUNKS_BY_TRACE]
    (name, also_by), key = TABLES[row_type], row_type._fields[: key_length(row_type)]
    columns = {
        column.name: ("Nullable({})" if column.nullable else "{}").format(_COLUMN_TYPES[column.kind])
        for column in columns_of(row_type)
    }
    # These two begin with a column of few values, which would put all their rows on one shard.
    main = MergeTree(name, columns, key, key[name in ("dirty", "waiting_runs")])
    if also_by is None:
        return [main]
    second_key = tuple(dict.fromkeys((also_by, *key)))
    return [MergeTree(f"{name}_by_{also_by}", columns, second_key, also_by), main]


TABLES_BY_ROW = {row_type: _tables_of(row_type) for row_type in TABLES}
LARGE_TABLES = (CHUNKS, CHUNKS_BY_TRACE, SUMMARIES)
ALL_TABLES = (*(table for some in TABLES_BY_ROW.values() for table in some), SUMMARIES, LEASES, STATE)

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


def physical_name(table: MergeTree, cluster: str | None) -> str:
    return f"{table.name}_local" if cluster else table.name


def create_tables(database: str, cluster: str | None) -> list[str]:
    """The statements that make whichever tables are missing."""
    return [statement for table in ALL_TABLES for statement in _create(table, database, cluster)]


def _create(table: MergeTree, database: str, cluster: str | None) -> list[str]:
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


def deletions(table: MergeTree) -> str:
    """A query for a digest of each deleted key, with the version of its deletion."""
    return f"SELECT {_key_digest(table)}, max(version) FROM {table.name} WHERE deleted GROUP BY 1"


def purge_rows(table: MergeTree, cluster: str | None, deleted: list[tuple[int, int]]) -> str:
    """The statement that takes off the disk the rows which some of those deletions hide."""
    digests, versions = (list(column) for column in zip(*deleted, strict=True))
    hidden = (
        f"version <= transform({_key_digest(table)}, {digests}::Array(UInt64), {versions}::Array(Int64), 0)"
    )
    return f"ALTER TABLE {_on_disk(table, cluster)} DELETE WHERE NOT deleted AND {hidden}"


def add_format_2_columns(cluster: str | None) -> list[str]:
    """An older row's new arrays are as long as its others, since they are read side by side."""
    padded = " DEFAULT arrayMap(name -> NULL, facet_names)"
    summaries = dict.fromkeys(("metrics", "table_rows", *ADDED_MEASURES), "")
    summaries |= {FACET_ARRAYS[field]: padded for field in ADDED_TO_FACETS}
    return [
        f"ALTER TABLE {name}{on_cluster(cluster)} "
        + ", ".join(
            f"ADD COLUMN IF NOT EXISTS {c} {table.columns[c]}{default}" for c, default in added.items()
        )
        for table, added in ((CHUNKS, dict.fromkeys(("live", *_ID_COLUMNS), "")), (SUMMARIES, summaries))
        for name in dict.fromkeys((physical_name(table, cluster), table.name))
    ]


def clear_format_1_state(cluster: str | None) -> str:
    return f"ALTER TABLE {_on_disk(STATE, cluster)} DELETE WHERE (kind, key) != ('meta', 'format')"


def merge_fully(table: MergeTree, cluster: str | None) -> str:
    return f"OPTIMIZE TABLE {_on_disk(table, cluster)} FINAL"


def purge_markers(table: MergeTree, cluster: str | None, before: int) -> str:
    return f"ALTER TABLE {_on_disk(table, cluster)} DELETE WHERE deleted AND version < {before}"


def old_parts(cluster: str | None) -> str:
    """A query for the replaced parts of a database's tables whose files are still on some disk.

    Only a query that names `_state` is also shown the parts that are in the middle of being deleted.
    """
    replaced = "_state IN ('Outdated', 'Deleting', 'DeleteOnDestroy')"
    sql = f"SELECT hostName(), table, name FROM system.parts WHERE {replaced} AND database = ? AND table IN ?"
    return _on_every_replica(sql, cluster)


def open_mutations(cluster: str | None) -> str:
    """A query for each unfinished mutation of a database's table, with why it last failed if it did."""
    sql = "SELECT latest_fail_reason FROM system.mutations WHERE NOT is_done AND database = ? AND table = ?"
    return _on_every_replica(sql, cluster)


def scrub_grants(database: str, cluster: str | None) -> list[str]:
    """What a user must be granted to take deleted rows off the disk, and to see that they have gone."""
    own = [f"{privilege} ON `{database}`.*" for privilege in ("ALTER DELETE", "OPTIMIZE")]
    on_cluster = ["CLUSTER ON *.*", "REMOTE ON *.*"] if cluster else []
    return [*own, "SELECT ON system.parts", "SELECT ON system.mutations", *on_cluster]


def _on_every_replica(sql: str, cluster: str | None) -> str:
    return f"SELECT * FROM clusterAllReplicas('{cluster}', view({sql}))" if cluster else sql


def _key_digest(table: MergeTree) -> str:
    return f"sipHash64({', '.join(table.key)})"


def _on_disk(table: MergeTree, cluster: str | None) -> str:
    return physical_name(table, cluster) + on_cluster(cluster)
