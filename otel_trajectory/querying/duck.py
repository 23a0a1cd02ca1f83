"""Runs SQL in DuckDB, which scans the store's tables as it goes and writes none of them to disk."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from otel_trajectory.analysis.tables import TABLE_COLUMNS, columns_named, needs
from otel_trajectory.errors import MissingExtra, TrajectoryError
from otel_trajectory.querying.arrow import ReadPage, batches, schema_of

try:
    import duckdb
    import pyarrow as pa
    import pyarrow.dataset
except ImportError:
    raise MissingExtra("SQL", "sql") from None

MEMORY_LIMIT = "2GB"
_ROWS_PER_BATCH = 2048
_CONFIGURATION: dict[str, Any] = {
    "temp_directory": "",  # rows that spilled to disk would be a copy that `forget` cannot reach
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
}


class QueryError(TrajectoryError):
    """DuckDB refused a query or could not finish it."""


class _Scan:
    """What DuckDB needs of a scanner. Arrow's own reads ahead without bound, and so past a LIMIT."""

    def __init__(self, schema: pa.Schema, rows: Iterator[pa.RecordBatch]) -> None:
        self._schema, self._rows = schema, rows

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self._schema, self._rows)


class _StoreDataset(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """A table that DuckDB may scan many times, each time naming the columns and the rows that it needs."""

    def __init__(self, read: ReadPage, table: str, faults: list[TrajectoryError]) -> None:
        self._read, self._table, self._faults = read, table, faults

    @property
    def schema(self) -> pa.Schema:
        return schema_of(self._table)

    def scanner(self, columns: list[str] | None = None, filter: Any = None) -> _Scan:
        schema = schema_of(self._table, columns or ())
        return _Scan(schema, self._batches(schema.names, filter))

    def _batches(self, columns: list[str], condition: Any) -> Iterator[pa.RecordBatch]:
        try:
            if condition is None:
                yield from batches(self._read, self._table, columns)
                return
            tested = self._columns_in(condition)
            run_ids = None
            if self._is_folded(columns) and not self._is_folded(["run_id", *tested]):
                run_ids = self._runs_that_meet(condition, tested)
            for batch in batches(self._read, self._table, [*dict.fromkeys(columns + tested)], run_ids):
                yield from pa.table(batch).filter(condition).select(columns).to_batches()
        except TrajectoryError as error:
            self._faults.append(error)  # DuckDB would report it as its own, with a traceback in the message
            raise

    def _is_folded(self, columns: list[str]) -> bool:
        return needs(columns_named(self._table, columns), "content")

    def _runs_that_meet(self, condition: Any, tested: list[str]) -> Iterator[str]:
        for batch in batches(self._read, self._table, [*dict.fromkeys(["run_id", *tested])]):
            yield from pa.table(batch).filter(condition)["run_id"].unique().to_pylist()

    def _columns_in(self, condition: Any) -> list[str]:
        """An Arrow expression does not list its columns, but it fails on a table that lacks one."""
        empty, found = self.schema.empty_table(), []
        for name in empty.column_names:
            try:
                empty.drop_columns(name).filter(condition)
            except pa.ArrowInvalid:
                found.append(name)
        return found


@contextmanager
def query_result(
    read: ReadPage, query: str, *, confined_to: str | None = None
) -> Iterator[pa.RecordBatchReader]:
    """The rows of the query's last statement, which are computed as they are read.

    `confined_to` is an amount of memory, such as `512MB`. With it the query must be one SELECT, which can
    open no file, reach no network and change no setting.
    """
    faults: list[TrajectoryError] = []
    with duckdb.connect(config=_CONFIGURATION | {"memory_limit": confined_to or MEMORY_LIMIT}) as connection:
        connection.execute(
            "SET TimeZone = 'UTC'; SET python_enable_replacements = false; SET enable_progress_bar = false"
        )
        for table in TABLE_COLUMNS:
            connection.register(table, _StoreDataset(read, table, faults))
        if confined_to:
            connection.execute(
                "SET threads = 2; SET enable_external_access = false; SET lock_configuration = true"
            )
        try:
            kinds = [statement.type for statement in connection.extract_statements(query)]
            if not kinds or (confined_to and kinds != [duckdb.StatementType.SELECT]):
                raise QueryError("Give one SELECT statement.")
            result = connection.sql(query)
            if result is None:  # as for COPY
                yield pa.table({}).to_reader()
            else:
                yield result.to_arrow_reader(_ROWS_PER_BATCH)
        except BrokenPipeError:
            raise
        except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow raises what DuckDB meets midway
            raise faults[0] if faults else QueryError(_explained(str(error), confined_to)) from None


def query_table(read: ReadPage, query: str) -> pa.Table:
    """The whole result, in types that both pandas and Polars can compute with."""
    with query_result(read, query) as result:
        table = result.read_all()
    return pa.table(list(map(_in_plain_type, table.columns)), names=distinct_names(table.schema))


def _in_plain_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas holds decimals, such as DuckDB's sums of integers, as objects. Polars refuses intervals."""
    if pa.types.is_interval(column.type):
        lengths = [None if each is None else _length_of(each) for each in column.to_pylist()]
        return pa.chunked_array([lengths], pa.duration("us"))
    if pa.types.is_decimal(column.type):
        with suppress(pa.ArrowInvalid):  # it is too large
            return column.cast(pa.float64() if column.type.scale else pa.int64())
    return column


def _length_of(interval: pa.MonthDayNano) -> timedelta:
    return timedelta(interval.months * 30 + interval.days, microseconds=interval.nanoseconds // 1000)


def _explained(message: str, confined_to: str | None) -> str:
    if not message.startswith("Out of Memory"):
        return message
    more = (
        ""
        if confined_to
        else f", or allow more than {MEMORY_LIMIT} by starting it with SET memory_limit = '8GB';"
    )
    return f"The query ran out of memory. Narrow it with filters or fewer columns{more or '.'}"


def distinct_names(schema: pa.Schema) -> list[str]:
    """The names of a result's columns, with a number after each that repeats an earlier one."""
    names: list[str] = []
    for name in schema.names:
        candidates = (name, *(f"{name}_{number}" for number in range(1, len(schema) + 1)))
        names.append(next(each for each in candidates if each not in names))
    return names


def json_rows(result: pa.RecordBatchReader) -> Iterator[list[Any]]:
    """Each row as JSON values: times in ISO 8601, intervals in seconds, and maps as objects."""
    for batch in result:
        try:
            columns = [column.to_pylist(maps_as_pydicts="strict") for column in batch.columns]
        except (OverflowError, ValueError, TypeError) as error:
            raise QueryError(
                f"A value in the result cannot be printed ({error}). Cast it to VARCHAR."
            ) from None
        yield from (list(map(_json_value, row)) for row in zip(*columns, strict=True))


def _json_value(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case Decimal():  # the sum of integers is one
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case pa.MonthDayNano():
            return _length_of(value).total_seconds()
        case date() | time():
            return value.isoformat().replace("+00:00", "Z")
        case dict():
            return {str(key): _json_value(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_json_value, value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
