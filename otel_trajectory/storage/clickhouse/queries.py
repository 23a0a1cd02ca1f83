"""ClickHouse's own SQL over summaries. `summaries` has one row for a run, with its facets in arrays."""

from __future__ import annotations

from collections.abc import Sequence

from otel_trajectory.storage.clickhouse.schema import FACET_ARRAYS
from otel_trajectory.storage.engine import Sql, SqlDifferences
from otel_trajectory.storage.tables import EVERY

# ClickHouse takes the element at floor(level * count), so just under each level is the nearest rank.
_LEVELS = "(0.5 - 1e-12, 0.95 - 1e-12)"
_CALL_DURATIONS = "JSONExtract(concat('[', ifNull(call_durations, ''), ']'), 'Array(Int64)')"


def _has_facet(name: str, values: list[str]) -> Sql:
    if name == EVERY.facet:
        return ("1",)
    return "arrayExists((n, v) -> n = ? AND v IN ?, facet_names, facet_values)", name, values


def _has_number(name: str, condition: Sql) -> Sql:
    test = f"n = ? AND ifNull({condition[0]}, 0)"
    return f"arrayExists((n, number) -> {test}, facet_names, facet_numbers)", name, *condition[1:]


def _runs_with_facet(name: str, values: list[str]) -> Sql:
    condition, *parameters = _has_facet(name, values)
    return f"summaries WHERE {condition}", *parameters


def _runs_by_facets(names: Sequence[str]) -> Sql:
    def of(array: str) -> str:
        return f"arrayFilter((x, n) -> n = ?, {array}, facet_names)"

    first = [f"{of(array)} AS {field}" for field, array in FACET_ARRAYS.items() if field != "facet"]
    others = [
        f"LEFT ARRAY JOIN CAST({of('facet_values')}, 'Array(Nullable(String))') AS value{n}"
        for n in range(1, len(names))
    ]
    source = f"summaries ARRAY JOIN {', '.join(first)} {' '.join(others)} WHERE 1"
    if names[0] == EVERY.facet:  # which needs no reading of the arrays
        return f"(SELECT *, '' AS value FROM summaries) {' '.join(others)} WHERE 1", *names[1:]
    return source, *[names[0]] * len(first), *names[1:]


SQL = SqlDifferences(
    runs_with_facet=_runs_with_facet,
    runs_by_facets=_runs_by_facets,
    has_facet=_has_facet,
    has_number=_has_number,
    lacks_facet=lambda name: ("NOT has(facet_names, ?)", name),
    facet_values=(
        "SELECT DISTINCT n, v FROM summaries ARRAY JOIN facet_names AS n, facet_values AS v "
        "ORDER BY n, v LIMIT ? BY n"
    ),
    durations=f"(count(duration), quantilesExact{_LEVELS}(duration))",
    call_durations=f"(count(call_durations), quantilesExactArray{_LEVELS}({_CALL_DURATIONS}))",
    percentiles=lambda found: tuple(found[1]) if found[0] else (None, None),
)
