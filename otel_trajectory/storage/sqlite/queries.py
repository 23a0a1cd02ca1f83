"""SQLite's own SQL over summaries. `facets` has a row for each facet of a run, with the run's measures."""

from __future__ import annotations

from collections.abc import Sequence

from otel_trajectory.storage.engine import Sql, SqlDifferences
from otel_trajectory.storage.sqlite.percentiles import median_and_p95
from otel_trajectory.storage.sqlite.schema import as_lines

_SAME_RUN = "f.started_at = r.started_at AND f.run_id = r.run_id"
_HAS_FACET = f"EXISTS (SELECT 1 FROM facets AS f WHERE f.facet = ? AND f.value IN ? AND {_SAME_RUN})"
_NAMES = (
    f"coalesce(names, (SELECT f.names FROM facets AS f WHERE f.facet = '' AND f.value = '' AND {_SAME_RUN}))"
)
# It steps from one value to the next through the key, where DISTINCT would read every row.
_FACET_VALUES = """
    WITH RECURSIVE named(name) AS (
        SELECT '' UNION ALL
        SELECT (SELECT min(facet) FROM facets WHERE facet > name) FROM named WHERE name IS NOT NULL
    ), found(name, one, place) AS (
        SELECT name, (SELECT min(value) FROM facets WHERE facet = name), 1 FROM named UNION ALL
        SELECT name, (SELECT min(value) FROM facets WHERE facet = name AND value > one), place + 1
        FROM found WHERE one IS NOT NULL AND place < ?
    )
    SELECT name, one FROM found WHERE one IS NOT NULL
"""


def _runs_by_facets(names: Sequence[str]) -> Sql:
    if len(names) == 1:
        return "facets AS r WHERE facet = ?", *names
    # No index leads from a run to its other facets, and a join without one is quadratic. Its body lists them.
    listed = "json_each((SELECT CAST(body AS TEXT) FROM summaries WHERE run_id = f.run_id), '$.facets')"
    others = range(1, len(names))
    values = ", ".join(f"json_extract(j{n}.value, '$[1]') AS value{n}" for n in others)
    joins = " ".join(f"LEFT JOIN {listed} AS j{n} ON json_extract(j{n}.value, '$[0]') = ?" for n in others)
    return f"(SELECT f.*, {values} FROM facets AS f {joins}) AS r WHERE facet = ?", *names[1:], names[0]


def _has_number(name: str, condition: Sql) -> Sql:
    return f"run_id IN (SELECT run_id FROM facets WHERE facet = ? AND {condition[0]})", name, *condition[1:]


SQL = SqlDifferences(
    runs_with_facet=lambda name, values: ("facets AS r WHERE facet = ? AND value IN ?", name, values),
    runs_by_facets=_runs_by_facets,
    has_facet=lambda name, values: (_HAS_FACET, name, values),
    has_number=_has_number,
    lacks_facet=lambda name: (f"instr({_NAMES}, ?) = 0", as_lines([name])),
    facet_values=_FACET_VALUES,
    # Selecting in Python is several times faster than SQLite's window functions.
    durations="group_concat(duration)",
    call_durations="group_concat(call_durations)",
    percentiles=median_and_p95,
)
