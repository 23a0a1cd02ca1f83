"""Finds the runs that a filter means, after bringing up to date the rows that the answer depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from otel_trajectory.indexing.indexer import Indexer
from otel_trajectory.model.query import RunFilter, Values, each_value, encodable
from otel_trajectory.settings import Settings
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.selection import ANY, Selection, select
from otel_trajectory.storage.tables import Hold, WaitingRun, batched
from otel_trajectory.store.base import EVERY_RUN, PAGE_SIZE
from otel_trajectory.store.scanning import Result, Search, candidates, scan
from otel_trajectory.store.search import ValueSearch
from otel_trajectory.store.text_search import Excerpt, TextSearch

if TYPE_CHECKING:
    from otel_trajectory.redaction.redactor import Redactor

# A value that is in more chunks is found sooner by reading the newest runs.
_MAX_CANDIDATES = 2000
_PARTIAL = "~"  # begins a cursor among the runs that match only inside longer words
# The filters on what a list always has right, with their defaults.
_LAG_FREE = {
    name: getattr(EVERY_RUN, name) for name in ("termination", "since", "until", "label", "held", "replays")
}


class Match(NamedTuple):
    """A run that a search found. It has no excerpt if it was found by its id."""

    run_id: str
    cursor: str
    is_whole: bool
    excerpt: Excerpt | None


class RunFinder:
    """The redactor is asked for only once the store has records, since an empty one has no key."""

    def __init__(
        self, database: Database, indexer: Indexer, settings: Settings, redactor: Callable[[], Redactor]
    ) -> None:
        self._database, self._indexer, self._settings, self._redactor = database, indexer, settings, redactor

    def selection(self, runs: RunFilter, *, checked: bool = False, may_lag: bool = False) -> Selection:
        """The runs that match, or may for `search`. With `checked`, they have all had the checks.

        `may_lag` is for a list, and counts only if no run can come to match the filter by growing.
        """
        checked, stored = checked or runs.needs_checks, self._as_stored(runs)
        derived = dict.fromkeys(("failure", "failed_check", "failed", "succeeded", "judged", "irreversible"))
        wider = replace(stored, **derived, without=(), search=None, held=None)
        may_lag = may_lag and replace(runs, **_LAG_FREE) == EVERY_RUN
        self._indexer.refresh(check=checked and wider == EVERY_RUN, may_lag=may_lag)
        if checked:
            self._indexer.refresh_checks(select(wider))
        for name in set(each_value(runs.failed_check)) - {ANY}:
            if not self._database.summaries.newest(select(RunFilter(failed_check=name)), 1):
                from otel_trajectory.analysis.checks.runner import require_check  # it imports pydantic

                require_check(name, self._settings)  # a mistyped name would match nothing
        if runs.irreversible is not None:
            self._indexer.refresh_irreversible(select(wider))
        selection = self._narrowed(select(stored), runs.search) if runs.search else select(stored)
        if runs.held is None:
            return selection
        return selection.among([hold.run_id for hold in self._database.find(Hold)], wanted=runs.held)

    def searched(self, runs: RunFilter, *, checked: bool = False) -> Selection:
        """As `selection`, but only the runs in which `search` is really found."""
        selection = self.selection(runs, checked=checked)
        if not runs.search:
            return selection
        return selection.among(self.holding(selection, runs.search))

    def holding(self, selection: Selection, text: str) -> list[str]:
        """The ids of the selected runs in which a search finds the text, newest first."""
        return [match.run_id for match in self._scan(selection, text, None)]

    def matches(self, runs: RunFilter, after: str | None) -> Iterator[Match]:
        """The runs that match a filter that has a `search`, newest first."""
        return self._scan(self.selection(runs), runs.search or "", after)

    def best_first(self, runs: RunFilter, after: str | None) -> Iterator[Match]:
        """As `matches`, but `A-52` finds its own runs before those of `A-520`."""
        if after is not None and after.startswith(_PARTIAL):
            rest = self.matches(runs, after.removeprefix(_PARTIAL))
        else:
            passed_over = []
            for match in self.matches(runs, after):
                if match.is_whole:
                    yield match
                else:
                    passed_over.append(match)
            rest = iter(passed_over) if after is None else self.matches(runs, None)
        yield from (match._replace(cursor=_PARTIAL + match.cursor) for match in rest if not match.is_whole)

    def may_hold(self, values: list[ValueSearch]) -> set[str] | None:
        """The ids of the runs that may hold any of these or have another key's pseudonyms. `None` is all."""
        self._indexer.refresh()
        return candidates(self._database, values, key_id=self._redactor().key_id)

    def read_each(self, search: Search[Result], run_ids: set[str] | None) -> dict[str, Result]:
        """What a search finds in these runs, or else in all: replays too, and logs whose run never came."""
        self._indexer.refresh()
        strays = {stray.run_id for stray in self._database.find(WaitingRun, state="stray")}
        if run_ids is not None:
            pages = map(self._database.summaries.rows, batched(sorted(run_ids), PAGE_SIZE))
            named = chain(chain.from_iterable(pages), sorted(strays & run_ids))
        else:
            named = chain(chain.from_iterable(self._database.summaries.pages(Selection(), PAGE_SIZE)), strays)
        total = partial(self._database.summaries.count, Selection()) if run_ids is None else len(run_ids)
        return {id_: found for id_, _, found in scan(self._database, search, zip(named, repeat(None)), total)}

    def _narrowed(self, selection: Selection, text: str) -> Selection:
        """The selection without the runs that the index of ids rules out."""
        if self._database.is_empty():
            return selection
        search, summaries = TextSearch(self._redactor(), text), self._database.summaries
        run_ids: set[str] = set()
        for values in search.ways:
            rarest_first = sorted(values, key=lambda value: -min(map(len, value.terms() or [b""])))
            each = (candidates(self._database, [value], limit=_MAX_CANDIDATES) for value in rarest_first)
            if (found := next((some for some in each if some is not None), None)) is None:
                return selection
            run_ids |= found
        if search.id_prefix:  # a run that is known by its trace id states it in no text
            named = summaries.with_prefix(encodable(search.id_prefix.lower()), _MAX_CANDIDATES)
            if len(named) == _MAX_CANDIDATES:
                return selection
            run_ids.update(named)
        # SQLite finds runs by when they started, and given only ids would try them on every run.
        starts = {row.measures.started_at for row in summaries.rows(list(run_ids)).values()}
        return selection.among(sorted(run_ids)).where("started_at IN ?", sorted(starts) or [0])

    def _scan(self, selection: Selection, text: str, after: str | None) -> Iterator[Match]:
        summaries = self._database.summaries

        def newest_first(after: str | None) -> Iterator[tuple[str, str]]:
            while page := summaries.newest(selection.after(after), PAGE_SIZE):
                yield from page
                after = page[-1][1]

        if not self._database.is_empty():
            search, total = TextSearch(self._redactor(), text), partial(summaries.count, selection)
            for run_id, cursor, found in scan(self._database, search, newest_first(after), total):
                yield Match(run_id, cursor, *found)

    def _as_stored(self, runs: RunFilter) -> RunFilter:
        """The filter with its values redacted, so that an email finds the runs that hold its pseudonym."""
        if not (runs.where or runs.label or runs.conversation) or self._database.is_empty():
            return runs
        redactor = self._redactor()
        where: dict[str, Values] = {}
        label: dict[str, Values] = {}
        for name, values in runs.where.items():  # stored runs were redacted under other rules too
            forms = (form for value in each_value(values) for form in redactor.attribute_forms(name, value))
            where[redactor.text(name)] = tuple(sorted(forms))
        for name, values in runs.label.items():
            pairs = (redactor.value({name: value}).popitem() for value in each_value(values))
            label[redactor.text(name)] = tuple(value for _, value in pairs)
        conversations = tuple(map(redactor.text, each_value(runs.conversation)))
        return replace(runs, where=where, label=label, conversation=conversations or None)
