"""Finds the runs that a filter means, after bringing up to date the rows that the answer depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from otel_trajectory.indexing.indexer import Indexer
from otel_trajectory.model.query import RunFilter, Values, each_value
from otel_trajectory.settings import Settings
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.selection import ANY, Selection, select
from otel_trajectory.storage.tables import Hold
from otel_trajectory.store.base import EVERY_RUN
from otel_trajectory.store.text_search import Excerpt, TextSearch

if TYPE_CHECKING:
    from otel_trajectory.redaction.redactor import Redactor

_RUNS_PER_READ = 100
_PARTIAL = "~"  # begins a cursor among the runs that match only inside longer words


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

    def selection(self, runs: RunFilter, *, checked: bool = False) -> Selection:
        """The runs that match, but for `search`. With `checked`, they have all had the checks."""
        checked, stored = checked or runs.needs_checks, self._as_stored(runs)
        derived = dict.fromkeys(("failure", "failed_check", "failed", "succeeded", "judged", "irreversible"))
        candidates = replace(stored, **derived, without=(), search=None, held=None)
        self._indexer.refresh(check=checked and candidates == EVERY_RUN)
        if checked:
            self._indexer.refresh_checks(select(candidates))
        for name in set(each_value(runs.failed_check)) - {ANY}:
            if not self._database.summaries.newest(select(RunFilter(failed_check=name)), 1):
                from otel_trajectory.analysis.checks.runner import require_check  # it imports pydantic

                require_check(name, self._settings)  # a mistyped name would match nothing
        if runs.irreversible is not None:
            self._indexer.refresh_irreversible(select(candidates))
        if runs.held is None:
            return select(stored)
        return select(stored).among([hold.run_id for hold in self._database.find(Hold)], wanted=runs.held)

    def searched(self, runs: RunFilter, *, checked: bool = False) -> Selection:
        """As `selection`, and with `search`."""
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

    def _scan(self, selection: Selection, text: str, after: str | None) -> Iterator[Match]:
        search = None
        while page := self._database.summaries.newest(selection.after(after), _RUNS_PER_READ):
            search = search or TextSearch(self._redactor(), text)
            chunks = self._database.chunks_of_runs([run_id for run_id, _ in page])
            for run_id, after in page:
                if found := search.find(run_id, chunks[run_id]):
                    yield Match(run_id, after, *found)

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
