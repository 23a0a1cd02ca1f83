"""Which runs: a filter as facets and conditions, and those as SQL for any engine."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import (
    GROUPINGS,
    STATES,
    RunFilter,
    each_value,
    epoch_microseconds,
    parse_comparison,
)
from otel_trajectory.storage.engine import Sql, SqlDifferences
from otel_trajectory.storage.tables import EVERY, Facet, SummarySettings

ANY = "any"  # its value is the name of a facet that the run has
CHECKED = "checked"  # its value names the checks that were run, and is empty until they are
MEAN = "mean"  # its value names a numeric label, and its number is the mean over that label's authors
SETTINGS = "settings"  # its value names the `SummarySettings` that made the row
MAX_FACET_LENGTH = 200


def facet_of(name: str, value: str) -> Facet:
    return Facet(_shortened(name), _shortened(value))


def settings_facet(settings: SummarySettings) -> Facet:
    return Facet(SETTINGS, " ".join(map(str, settings)))


def grouping_facet(by: str) -> str:
    """The name of the facet that `stats --by` means."""
    return _shortened(by if by in GROUPINGS or by.startswith(("label.", "where.")) else f"where.{by}")


def _shortened(text: str) -> str:
    if len(text) <= MAX_FACET_LENGTH:
        return text
    return f"{text[: MAX_FACET_LENGTH - 9]}…{hashlib.blake2b(text.encode(), digest_size=4).hexdigest()}"


class OneOf(NamedTuple):
    """Any of these values of a facet of which a run has only one."""

    facet: str
    values: list[str]


@dataclass
class Selection:
    """Runs that have all these facets and meet all these conditions."""

    facets: Sequence[Facet | OneOf] = ()
    conditions: list[Sql | Callable[[SqlDifferences], Sql]] = field(default_factory=list)

    def having(self, *facets: Facet) -> Selection:
        return Selection([*facets, *self.facets], self.conditions)

    def lacking(self, name: str) -> Selection:
        return Selection(self.facets, [*self.conditions, lambda sql: sql.lacks_facet(name)])

    def where(self, sql: str, *parameters: Any) -> Selection:
        return Selection(self.facets, [*self.conditions, (sql, *parameters)])

    def among(self, run_ids: list[str], *, wanted: bool = True) -> Selection:
        return self.where(f"run_id {'IN' if wanted else 'NOT IN'} ?", run_ids)

    def after(self, cursor: str | None) -> Selection:
        if cursor is None:
            return self
        moment, _, run_id = cursor.partition(":")
        if not (moment.isascii() and moment.removeprefix("-").isdigit() and len(moment) < 19):
            raise TrajectoryError(f"{cursor!r} is not the cursor of a run")
        return self.where("started_at <= ?", int(moment)).where(
            "(started_at < ? OR run_id < ?)", int(moment), run_id
        )

    def source(self, sql: SqlDifferences, grouped_by: Sequence[str] = ()) -> Sql:
        """A FROM and a WHERE clause, with a row for each run or as `SqlDifferences.runs_by_facets` has."""
        wanted = [
            OneOf(each.facet, [each.value]) if isinstance(each, Facet) else each for each in self.facets
        ]
        if grouped_by:
            source = sql.runs_by_facets(grouped_by)
        else:
            scanned, *wanted = wanted or [OneOf(EVERY.facet, [EVERY.value])]
            source = sql.runs_with_facet(*scanned)
        conditions = [each(sql) if callable(each) else each for each in self.conditions]
        return _joined(" AND ", [source, *conditions, *(sql.has_facet(*each) for each in wanted)])


def select(runs: RunFilter) -> Selection:
    """All of a filter that the stored rows can answer, which leaves out `search` and `held`."""
    compared: dict[str, Any] = {
        "replay = ?": int(runs.replays),
        "termination IN ?": [STATES.index(state) for state in runs.termination] or None,
        "started_at >= ?": runs.since and epoch_microseconds(runs.since),
        "started_at < ?": runs.until and epoch_microseconds(runs.until),
        "cost >= ?": runs.min_cost,
        "steps >= ?": runs.min_steps and float(runs.min_steps),
        "duration >= ?": runs.min_seconds and runs.min_seconds * 1e6,
        "failed = ?": runs.failed,
        "success = ?": runs.succeeded,
        "judged = ?": runs.judged,
        "reviewed = ?": runs.reviewed,
        "unpriced = ?": runs.unpriced,
        "(retries > 0) = ?": runs.retried,
        "(fallbacks > 0) = ?": runs.fell_back,
        "(attempts > 1) = ?": runs.resumed,
        "irreversible = ?": runs.irreversible,
    }
    selection = Selection(list(_facets(runs)), [item for item in compared.items() if item[1] is not None])
    for name, values in runs.label.items():
        if bounds := list(filter(parse_comparison, each_value(values))):
            selection.conditions.append(partial(_label_within, _shortened(f"label.{name}"), bounds))
    for by in runs.without:
        selection = selection.lacking(grouping_facet(by))
    return selection


def _facets(runs: RunFilter) -> Iterator[Facet | OneOf]:
    """The facets that a filter asks for, the likely rarest first, since the first is the one scanned."""
    yield from _one_of("conversation", runs.conversation)
    for name, values in runs.label.items():
        texts = (value for value in each_value(values) if not parse_comparison(value))
        yield from (facet_of(f"label.{name}", text) for text in texts)
    for name, values in runs.where.items():
        yield from _one_of(f"where.{name}", values)
    yield from (
        [Facet(ANY, "failure")] if ANY in each_value(runs.failure) else _one_of("failure", runs.failure)
    )
    for check in each_value(runs.failed_check):
        yield Facet(ANY, "check") if check == ANY else facet_of("check", check)
    yield from _one_of("cause", runs.cause)
    yield from _one_of("termination", runs.termination if len(runs.termination) == 1 else None)
    yield from (
        facet_of(name, value) for name in ("tool", "model") for value in each_value(getattr(runs, name))
    )
    for name in ("release", "prompt", "tools", "agent"):
        yield from _one_of(name, getattr(runs, name))


def _one_of(name: str, values: str | tuple[str, ...] | None) -> list[OneOf]:
    wanted = list(map(_shortened, each_value(values)))
    return [OneOf(_shortened(name), wanted)] if wanted else []


def _label_within(facet: str, bounds: list[str], sql: SqlDifferences) -> Sql:
    """One author's number meets every bound, or else the label is that very text, such as `<5`."""
    comparisons = filter(None, map(parse_comparison, bounds))
    number = _joined(" AND ", [(f"number {sign} ?", bound) for sign, bound in comparisons])
    either, *parameters = _joined(" OR ", [sql.has_number(facet, number), sql.has_facet(facet, bounds)])
    return f"({either})", *parameters


def _joined(separator: str, parts: list[Sql]) -> Sql:
    return separator.join(part[0] for part in parts), *(value for part in parts for value in part[1:])
