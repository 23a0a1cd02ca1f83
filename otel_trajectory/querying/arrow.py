"""A store's tables as Arrow, read a page at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from otel_trajectory.analysis.tables import Kind, columns_named, needs
from otel_trajectory.errors import MissingExtra
from otel_trajectory.model.tables import FOLDED_RUNS_PER_PAGE, TablePage, TableQuery
from otel_trajectory.storage.tables import batched

try:
    import pyarrow as pa
except ImportError:
    raise MissingExtra("A table", "sql") from None

ReadPage = Callable[[TableQuery], TablePage]
"""`Store.table_page`, with its filter already given."""

_TYPES: dict[Kind, pa.DataType] = {
    "text": pa.string(),
    "json": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "duration": pa.float64(),
    "flag": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
    "texts": pa.list_(pa.string()),
    "map": pa.map_(pa.string(), pa.string()),
}


def schema_of(table: str, columns: Sequence[str] = ()) -> pa.Schema:
    return pa.schema([(name, _TYPES[column.kind]) for name, column in columns_named(table, columns).items()])


def batches(
    read: ReadPage, table: str, columns: Sequence[str] = (), run_ids: Iterable[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Those columns, or all, for these runs, or for all that `read` gives."""
    schema = schema_of(table, columns)
    names = tuple(schema.names)
    if run_ids is None and needs(columns_named(table, columns), "content"):
        # Finding the runs first lets the store filter thousands at a time, though it folds only a few.
        finding = ["run_id", *(["failure"] if "failure" in schema.names else [])]  # which classes failures
        run_ids = (
            run_id for batch in batches(read, "runs", finding) for run_id in batch["run_id"].to_pylist()
        )
    if run_ids is not None:
        for some in batched(run_ids, FOLDED_RUNS_PER_PAGE):
            yield pa.record_batch(read(TableQuery(table, names, tuple(some))).columns, schema=schema)
        return
    after = None
    while True:
        page = read(TableQuery(table, names, after=after))
        yield pa.record_batch(page.columns, schema=schema)
        if (after := page.next) is None:
            return


def whole_table(read: ReadPage, table: str, columns: Sequence[str]) -> pa.Table:
    return pa.Table.from_batches(batches(read, table, columns), schema_of(table, columns))
