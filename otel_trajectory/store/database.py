"""`open_store`, and the store over a database of its own, in a folder or in ClickHouse."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from otel_trajectory.errors import ConfigurationError, RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.indexing.indexer import Indexer
from otel_trajectory.indexing.membership import assign_chunks, expire_skeletons, group_by_home
from otel_trajectory.model.query import (
    UNCLASSIFIED,
    RunFilter,
    RunSummary,
    StatsRow,
    encodable,
    epoch_microseconds,
    groupings,
)
from otel_trajectory.model.record import FAILURE_CLASS, JUDGEMENT, Feedback, Record
from otel_trajectory.model.tables import TablePage, TableQuery
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.storage.appending import NewChunk, append
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.folder import is_folder, is_remote, pseudonym_key, with_absolute_store
from otel_trajectory.storage.outbox import Outbox, drop_lapsed_subscribers
from otel_trajectory.storage.selection import Selection, facet_of, select
from otel_trajectory.storage.tables import (
    CLOCK_AHEAD,
    Chunk,
    Deletion,
    Hold,
    PseudonymKeyUse,
    SummaryRow,
    Tombstone,
    WaitingRun,
    batched,
)
from otel_trajectory.store.base import EVERY_RUN, PAGE_SIZE, Store
from otel_trajectory.store.finder import Match, RunFinder
from otel_trajectory.store.labels import label_records
from otel_trajectory.store.reading import read_runs
from otel_trajectory.store.removal import Removal, remove_runs
from otel_trajectory.store.scanning import index_ids
from otel_trajectory.store.scopes import UnreadScopes
from otel_trajectory.store.sessions import Sessions
from otel_trajectory.store.tables import read_page

if TYPE_CHECKING:
    from otel_trajectory.model.comparison import GroupComparison, RunMetrics
    from otel_trajectory.model.query import Verdict
    from otel_trajectory.model.trajectory import FailureClass, Judgement, Trajectory
    from otel_trajectory.redaction.redactor import Redactor

_RUNS_PER_READ = 100
_RUNS_PER_REMOVAL = 64
_AMBIGUOUS_IDS_SHOWN = 5


def open_store(store: str | os.PathLike[str] | None = None, **settings: Any) -> Store:
    """Open a folder, a `clickhouse://` URL or a server's URL; by default, `OTEL_TRAJECTORY_STORE`."""
    return connect(load_settings(store=store, **settings))


def connect(settings: Settings) -> Store:
    if is_remote(settings):
        from otel_trajectory.store.remote import RemoteStore  # it imports urllib3

        return RemoteStore(settings)
    return DatabaseStore(settings, may_be_read_only=True)


class DatabaseStore(Store):
    """A store that also takes records, removes runs, and keeps the books of retention and exporters."""

    def __init__(self, settings: Settings, *, may_be_read_only: bool = False) -> None:
        self.settings = settings = with_absolute_store(settings)
        self.database = Database(settings, may_be_read_only=may_be_read_only)
        self.indexer = Indexer(self.database, settings)
        self.finder = RunFinder(self.database, self.indexer, settings, lambda: self.redactor)
        self.sessions, self.scopes = Sessions(self.database), UnreadScopes(self.database)
        if not is_folder(settings):
            self._require_same_key()

    @cached_property
    def redactor(self) -> Redactor:
        from otel_trajectory.redaction.redactor import Redactor  # it compiles its rules

        return Redactor(pseudonym_key(self.settings), self.settings)

    def get(self, run_id: str) -> Trajectory:
        for stored_id in self._stored_ids(run_id):
            if run := next(self.listed_runs([stored_id]), None):
                return run
        raise RunNotFound(f"No run has the id {run_id!r}")

    def listed_runs(self, run_ids: Iterable[str]) -> Iterator[Trajectory]:
        return read_runs(self.database, self.indexer, run_ids)

    def resolve(self, prefix: str) -> str:
        with suppress(RunNotFound):  # a whole id does not wait for every other run to be refolded
            return self.summary(prefix).run_id
        self.refresh()
        found = self.database.summaries.with_prefix(encodable(str(prefix)), _AMBIGUOUS_IDS_SHOWN + 1)
        if not found:
            raise RunNotFound(f"No run has an id that starts with {prefix!r}")
        if len(found) > 1:
            shown = ", ".join(found[:_AMBIGUOUS_IDS_SHOWN]) + ", …" * (len(found) > _AMBIGUOUS_IDS_SHOWN)
            raise RunNotFound(f"Several run ids start with {prefix!r}: {shown}")
        return found[0]

    def summary(self, run_id: str) -> RunSummary:
        for stored_id in self._stored_ids(run_id):
            self.indexer.settle_runs([stored_id])
            if found := self.summaries_of([stored_id]):
                return found[0]
        raise RunNotFound(f"No run has the id {run_id!r}")

    def page(
        self, runs: RunFilter = EVERY_RUN, *, limit: int = 50, after: str | None = None
    ) -> list[RunSummary]:
        if runs.search:
            return self.summaries_of(
                [match.run_id for match in islice(self.finder.matches(runs, after), limit)]
            )
        newest = self.database.summaries.newest(self.finder.selection(runs, may_lag=True).after(after), limit)
        return self.summaries_of([run_id for run_id, _ in newest], may_lag=True)

    def summaries(self, runs: RunFilter = EVERY_RUN, *, limit: int | None = None) -> Iterator[RunSummary]:
        if not runs.search:
            yield from super().summaries(runs, limit=limit)
            return
        # In one pass, since each page would begin the search again.
        for matches in batched(islice(self.finder.matches(runs, None), limit), _RUNS_PER_READ):
            yield from self.summaries_of([match.run_id for match in matches])

    def search(
        self, runs: RunFilter, *, limit: int, after: str | None = None
    ) -> list[tuple[RunSummary, Match]]:
        """As `page` with `runs.search`, but whole words come first. `after` is the cursor of a `Match`."""
        matches = {match.run_id: match for match in islice(self.finder.best_first(runs, after), limit)}
        return [(summary, matches[summary.run_id]) for summary in self.summaries_of(list(matches))]

    def count(self, runs: RunFilter = EVERY_RUN) -> int:
        """How many runs match. Unlike `stats`, it runs the checks only if the filter needs them."""
        return self.database.summaries.count(self.finder.searched(runs))

    def stats(self, by: str | Sequence[str] | None = None, runs: RunFilter = EVERY_RUN) -> list[StatsRow]:
        return self.stats_by_each([by], runs)[0]

    def stats_by_each(self, each: list[str | Sequence[str] | None], runs: RunFilter) -> list[list[StatsRow]]:
        """`stats` by each of several groupings, for the price of one search."""
        by_failure = any("failure" in groupings(by) for by in each)
        selection = self._classified(runs) if by_failure else self.finder.searched(runs, checked=True)
        return [self.database.summaries.stats(by, selection) for by in each]

    def known_values(self, limit: int) -> dict[str, list[str]]:
        """The first values that runs have for each grouping, with attributes as `where.NAME`."""
        self.indexer.refresh(may_lag=True)
        return self.database.summaries.values(limit)

    def compare(self, a: str, b: str, runs: RunFilter = EVERY_RUN) -> GroupComparison:
        from otel_trajectory.analysis.comparing.groups import compare_groups  # it imports pydantic

        return compare_groups(a, b, runs, self._metrics, self.get)

    def _metrics(self, runs: RunFilter) -> list[RunMetrics]:
        return self.database.summaries.metrics(self._classified(runs))

    def table_page(self, query: TableQuery, runs: RunFilter = EVERY_RUN) -> TablePage:
        if "failure" in query.columns and not (query.after or query.run_ids):
            self._classified(runs)
        return read_page(self.database.summaries, self.indexer, self.finder, query, runs)

    def _classified(self, runs: RunFilter) -> Selection:
        """The matching runs, checked, and with their failures in classes."""
        selection = self.finder.searched(runs, checked=True)
        return self.finder.searched(runs, checked=True) if self.classify_failures() else selection

    def classify_failures(self) -> int:
        """Put the runs that have a stated cause in classes, and return how many."""
        if not self.database.summaries.newest(select(RunFilter(failure=UNCLASSIFIED)), 1):
            return 0
        from otel_trajectory.store.failure_classes import classify_failures  # it imports pydantic

        with suppress(StoreUnavailable), self.lease("classify") as won:  # a read-only store stays as it is
            if won:
                return classify_failures(self, self.database.summaries.stats("failure", select(EVERY_RUN)))
        return 0

    def verdicts(self, run: str | Trajectory) -> list[Verdict]:
        return self.indexer.verdicts(self.get(run) if isinstance(run, str) else run)

    def label(
        self,
        run_id: str,
        labels: Mapping[str, Any],
        *,
        good: bool | None = None,
        by: str | None = None,
        comment: str | None = None,
        step: str | int | None = None,
    ) -> None:
        if not all(isinstance(name, str) and name for name in labels):
            raise TrajectoryError("A label needs a name")
        step_id = None if step is None else self.get(run_id).step(step).id
        said = Feedback(good, str(by) if by else None, comment or None, step_id)
        self._add_labels(run_id, [{"name": k, "result": v, "feedback": said} for k, v in labels.items()])

    def annotate(self, run_id: str, annotation: Judgement | FailureClass) -> None:
        source = JUDGEMENT if hasattr(annotation, "judge") else FAILURE_CLASS
        if source == JUDGEMENT and self.summary(run_id).sampled_out:  # its quotations would bring some back
            raise RunNotFound(f"The content of the run {run_id!r} was removed by sampling")
        self._add_labels(run_id, [{"source": source, "result": annotation.model_dump(mode="json")}])

    def _add_labels(self, run_id: str, labels: list[dict[str, Any]]) -> None:
        run_id = self.summary(run_id).run_id
        self.append(self.redactor.records(label_records(run_id, self.records(run_id), labels)))

    def hold(self, run_id: str, reason: str = "") -> None:
        run_id, reason = self.summary(run_id).run_id, self.redactor.text(reason.strip())
        with self.database.membership_lock():
            earlier = self.database.find(Hold, run_id=run_id)
            if not earlier or (reason and all(hold.reason != reason for hold in earlier)):
                self.database.put(Hold(run_id, os.urandom(8).hex(), reason, time.time()))

    def holds_on(self, run_id: str) -> list[Hold]:
        return sorted(self.database.find(Hold, run_id=self.summary(run_id).run_id), key=lambda hold: hold.at)

    def release(self, run_id: str) -> None:
        self.database.delete(*self.holds_on(run_id))

    def close(self) -> None:
        self.database.close()

    def is_empty(self) -> bool:
        """Whether the store holds no records."""
        return self.database.is_empty()

    def ping(self) -> None:
        """Raise `StoreUnavailable` unless the database answers and has room for more runs."""
        self.database.meta("generation")
        self.database.require_room(0)

    def append(self, redacted: list[Record], *, live: bool = False, synced: bool = True) -> None:
        """Store records durably, except those of runs that were removed. Repeating it is harmless.

        `live` ones are from a running program, and are aged from now. A file's keep their own times.
        Unless `synced`, they outlast a power cut only after `database.sync()`.
        """
        now = int(time.time())
        chunks = [NewChunk(home, group, now, live) for home, group in group_by_home(redacted)]
        append(self.database, chunks, synced=synced)

    def generation(self) -> str:
        """A value that changes whenever stored records may have been removed."""
        return self.database.generation()

    def removed_traces(self, trace_ids: Iterable[str]) -> set[str]:
        """Those of these traces that a removed run was in, and whose records `append` may therefore drop."""
        return {tombstone.trace_id for tombstone in self.database.find(Tombstone, trace_id=trace_ids)}

    def records(self, run_id: str) -> list[Record]:
        self.indexer.settle_membership()
        return unpack(self.database.chunks_of_runs([run_id])[run_id])

    def chunks(self, run_ids: Iterable[str]) -> Iterator[tuple[str, list[Chunk]]]:
        """Each run's id and its stored chunks, read a few runs at a time."""
        for some in batched(run_ids, _RUNS_PER_READ):
            yield from self.database.chunks_of_runs(some).items()

    def rows(self, *, started_before: datetime | None = None) -> Iterator[SummaryRow]:
        """The rows of all runs, replays too. A run whose clock was ahead may have started at any time."""
        self.refresh()
        selections = [Selection()]
        if started_before is not None:
            moment = epoch_microseconds(started_before)
            ahead = Selection([CLOCK_AHEAD]).where("started_at >= ?", moment)
            selections = [Selection().where("started_at < ?", moment), ahead]
        for selection in selections:
            for run_ids in self.database.summaries.pages(selection, PAGE_SIZE):
                yield from self.indexer.rows(run_ids).values()

    def turns(self, conversation_id: str) -> Iterator[list[str]]:
        """The ids of a conversation's runs, by its stored id, a few at a time."""
        selection = select(EVERY_RUN).having(facet_of("conversation", conversation_id))
        return self.database.summaries.pages(selection, _RUNS_PER_READ)

    def chunk_count(self) -> int:
        return self.database.chunk_count()

    def strays(self) -> dict[str, float]:
        """The ids under which logs or labels are stored but no run is, and when the last of each arrived."""
        self.refresh()
        return {stray.run_id: stray.last_seen_at for stray in self.database.find(WaitingRun, state="stray")}

    def refresh(self) -> None:
        """Bring every run's summary up to date. Reading does this by itself."""
        self.indexer.refresh()

    def run_checks(self, runs: RunFilter = EVERY_RUN) -> None:
        """Run the checks on the matching runs that have not had them, so that their summaries tell."""
        self.finder.selection(runs, checked=True)

    def index_ids(self, has_time: Callable[[], bool] = lambda: True) -> None:
        """Bring the index of ids up to date, for as long as `has_time` says. A search does this by itself."""
        index_ids(self.database, has_time)

    def tidy(self) -> None:
        """Keep the indexer's backlog short, and infrastructure out, unless another worker is doing so."""
        with self.lease("tidy") as won:
            if won:
                assign_chunks(self.database)
                expire_skeletons(self.database, time.time())
                drop_lapsed_subscribers(self.database, time.time())

    def remove(self, *removals: Removal) -> list[str]:
        """Remove those of these runs that are not held and have not changed, and return their ids."""
        self.indexer.settle_membership()
        removed = []
        for some in batched(removals, _RUNS_PER_REMOVAL):
            try:
                removed += remove_runs(self.database, some)
            except StoreUnavailable:  # a full disk may have room to journal the removal of only one
                if len(some) == 1:
                    raise
                self.indexer.rows([one.run_id for one in some])  # or the failed try would count as a change
                removed += [run_id for one in some for run_id in remove_runs(self.database, [one])]
        return removed

    def scrub(self, *, thorough: bool = True) -> None:
        """Clear out what was deleted. If `thorough`, return only once none of it is in any file."""
        if thorough:
            self.refresh()  # work that is still to be done names the runs
        self.database.scrub(thorough=thorough)

    def require_erasable(self) -> None:
        """Raise `ConfigurationError` if runs could be removed but not then cleared off the disk."""
        self.database.require_scrub_rights()

    def erasures(self) -> list[Tombstone]:
        """The tombstones of the runs that were forgotten."""
        return [tombstone for tombstone in self.database.find(Tombstone) if tombstone.until is None]

    def lease(self, name: str) -> AbstractContextManager[bool]:
        """Give `True` to one worker at a time among all that use the store, without waiting."""
        return self.database.lease(name)

    def holds(self) -> list[Hold]:
        return sorted(self.database.find(Hold), key=lambda hold: (hold.run_id, hold.at))

    def held(self, run_ids: Iterable[str]) -> set[str]:
        """Those of these runs that are on hold."""
        return {hold.run_id for hold in self.database.find(Hold, run_id=run_ids)}

    def retention_policy(self) -> Any:
        """The stored policy as plain JSON, or `None`."""
        return self.database.meta("retention_policy")

    def set_retention_policy(self, policy: Any) -> None:
        self.database.set_meta("retention_policy", policy)

    def deletions(self) -> list[Deletion]:
        """The log of deletions, oldest first."""
        return sorted(self.database.find(Deletion), key=lambda entry: entry.at)

    def log_deletion(self, entry: Deletion) -> None:
        """Add or replace an entry. One that counts no runs is taken out of the log."""
        (self.database.put if entry.runs else self.database.delete)(entry)

    def outbox(self, exporter: str) -> Outbox:
        return Outbox(self.database, exporter)

    def summaries_of(self, run_ids: list[str], *, may_lag: bool = False) -> list[RunSummary]:
        """The summaries of those of these runs that exist, by their stored ids."""
        rows = self.indexer.listed(run_ids) if may_lag else self.indexer.rows(run_ids)
        held = self.held(run_ids)
        return [
            msgspec.structs.replace(rows[run_id].summary, held=run_id in held)
            for run_id in run_ids
            if run_id in rows
        ]

    def _stored_ids(self, run_id: str) -> Iterator[str]:
        """The id as given and then, if that is not found, the digest that a sensitive id is stored under."""
        run_id = str(run_id)  # `run` takes a number or a UUID too
        yield encodable(run_id)
        if not self.is_empty():
            yield from (form for form in self.redactor.run_id_forms(run_id) if form != run_id)

    def _require_same_key(self) -> None:
        # Every key that has asked is noted and the first one wins, so that two first starts cannot both pass.
        key_id = self.redactor.key_id
        if not self.database.find(PseudonymKeyUse):
            self.database.put(PseudonymKeyUse(key_id, time.time()))
        first = min(self.database.find(PseudonymKeyUse), key=lambda use: use.first_used_at).key_id
        if first != key_id:
            self.close()
            raise ConfigurationError(
                f"OTEL_TRAJECTORY_KEY has the id {key_id}, but this store's key has the id {first}. "
                "Every process must use the same key."
            )
