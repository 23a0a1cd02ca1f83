"""Writes a store's tables as Parquet."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

from otel_trajectory.errors import MissingExtra
from otel_trajectory.querying.arrow import ReadPage, batches, schema_of

try:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter
except ImportError:
    raise MissingExtra("Parquet", "sql") from None

_ROW_GROUP_BYTES = 32 * 2**20


def write_table(read: ReadPage, table: str, run_ids: list[str] | None, file: BinaryIO) -> int:
    """Write every column for these runs, or for all that `read` gives, and return the number of rows."""
    schema, group, size, rows = schema_of(table), [], 0, 0
    with ParquetWriter(pa.PythonFile(file, mode="w"), schema, compression="zstd") as writer:
        for batch in batches(read, table, (), run_ids):
            group.append(batch)
            size, rows = size + batch.nbytes, rows + batch.num_rows
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group, schema))
                group, size = [], 0
        writer.write_table(pa.Table.from_batches(group, schema))
    return rows


def write_folder(
    read: ReadPage, tables: list[str], run_ids: list[str] | None, folder: Path
) -> dict[Path, int]:
    """Write `TABLE.parquet` for each table, and return each file's rows. A failure replaces no file."""
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {table: folder / f".{table}.parquet.{os.getpid()}" for table in tables}
    try:
        rows = {}
        for table, draft in drafts.items():
            with draft.open("wb") as file:
                rows[table] = write_table(read, table, run_ids, file)
        return {draft.replace(folder / f"{table}.parquet"): rows[table] for table, draft in drafts.items()}
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
