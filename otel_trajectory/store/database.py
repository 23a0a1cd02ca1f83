"""The store over a database of its own, in a folder or in ClickHouse."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from otel_trajectory.errors import ConfigurationError, RunNotFound, TrajectoryError
from otel_trajectory.model.query import RunFilter, RunSummary, StatsRow, encodable
from otel_trajectory.model.record import Record
from otel_trajectory.settings import Settings
from otel_trajectory.storage.archive import Archive
from otel_trajectory.storage.catalogue import Catalogue
from otel_trajectory.storage.engine import Engine, slices
from otel_trajectory.storage.folder import is_folder, is_read_only, pseudonym_key
from otel_trajectory.storage.queries import ANY, Selection, select
from otel_trajectory.storage.removal import Removal, remove
from otel_trajectory.storage.search import Search
from otel_trajectory.storage.state import HOLD, KEY, STRAY
from otel_trajectory.store.base import EVERY_RUN, Store

if TYPE_CHECKING:
    from otel_trajectory.model.query import Verdict
    from otel_trajectory.model.trajectory import Trajectory
    from otel_trajectory.redaction.redactor import Redactor

_RUNS_SEARCHED_AT_ONCE = 100
_RUNS_REMOVED_AT_ONCE = 64
_AMBIGUOUS_IDS_SHOWN = 5


def _open_engine(settings: Settings, may_be_read_only: bool) -> Engine:
    if is_folder(settings):
        from otel_trajectory.storage.sqlite import SqliteEngine

        if may_be_read_only and is_read_only(Path(settings.store)):
            from otel_trajectory.storage.snapshot import SnapshotEngine

            return SnapshotEngine(Path(settings.store))
        return SqliteEngine(Path(settings.store))
    if not settings.store.startswith("clickhouse"):
        raise ConfigurationError(
            "The store must be a folder, a clickhouse:// URL or the http(s):// URL of a server"
        )
    pseudonym_key(settings)  # so that a missing key is said before anything is made
    from otel_trajectory.storage.clickhouse import ClickHouseEngine

    return ClickHouseEngine(settings.store)


class DatabaseStore(Store):
    """Besides what every store does, this one takes records and can remove them."""

    def __init__(self, settings: Settings, *, may_be_read_only: bool = False) -> None:
        if is_folder(settings):
            # The process may change directory before the key is first needed.
            settings = msgspec.structs.replace(
                settings, store=str(Path(settings.store).expanduser().absolute())
            )
        self.settings = settings
        self.engine = _open_engine(settings, may_be_read_only)
        self.archive = Archive(self.engine)
        self.state = self.archive.state
        self.outbox = self.archive.outbox
        self.catalogue = Catalogue(self.engine, self.archive, settings)
        if not is_folder(settings):
            self._require_the_stores_key()

    @cached_property
    def redactor(self) -> Redactor:
        from otel_trajectory.redaction.redactor import Redactor

        return Redactor(pseudonym_key(self.settings), self.settings)

    def get(self, run_id: str) -> Trajectory:
        for stored_id in self._stored_ids(run_id):
            if trajectory := self.catalogue.fold(stored_id):
                return trajectory
        raise RunNotFound(f"No run has the id {run_id!r}")

    def records(self, run_id: str) -> list[Record]:
        self.catalogue.settle_membership()
        return self.archive.records(run_id)

    def resolve(self, prefix: str) -> str:
        with suppress(RunNotFound):  # a whole id does not wait for every other run to be refolded
            return self.summary(prefix).run_id
        self.refresh()
        found = self.catalogue.queries.with_prefix(encodable(str(prefix)), _AMBIGUOUS_IDS_SHOWN + 1)
        if not found:
            raise RunNotFound(f"No run has an id that starts with {prefix!r}")
        if len(found) > 1:
            shown = ", ".join(found[:_AMBIGUOUS_IDS_SHOWN]) + ", …" * (len(found) > _AMBIGUOUS_IDS_SHOWN)
            raise RunNotFound(f"Several run ids start with {prefix!r}: {shown}")
        return found[0]

    def summary(self, run_id: str) -> RunSummary:
        for stored_id in self._stored_ids(run_id):
            self.catalogue.refresh_run(stored_id)
            if found := self._summaries([stored_id]):
                return found[0]
        raise RunNotFound(f"No run has the id {run_id!r}")

    def page(
        self, runs: RunFilter = EVERY_RUN, *, limit: int = 50, after: str | None = None
    ) -> list[RunSummary]:
        selection = self._selection(runs)
        if runs.search:
            return self._summaries(list(islice(self._searched(selection, runs.search, after), limit)))
        return self._summaries(
            [run_id for run_id, _ in self.catalogue.queries.newest(selection.after(after), limit)]
        )

    def stats(self, by: str | None = None, runs: RunFilter = EVERY_RUN) -> list[StatsRow]:
        selection = self._selection(runs, checked=by in ("failure", "check"))
        if runs.search:
            selection = selection.among(list(self._searched(selection, runs.search)))
        return self.catalogue.queries.stats(by, selection)

    def verdicts(self, run: str | Trajectory) -> list[Verdict]:
        from otel_trajectory.analysis.checks.runner import check

        return check(self.get(run) if isinstance(run, str) else run, settings=self.settings)

    def label(self, run_id: str, labels: Mapping[str, Any]) -> None:
        run_id = self.summary(run_id).run_id
        if not all(isinstance(name, str) and name for name in labels):
            raise TrajectoryError("A label needs a name")
        # Later than any label it replaces, even one from a host whose clock runs ahead.
        stored = self.archive.records(run_id)
        now = max([time.time_ns(), *(record.start + 1 for record in stored if record.kind == "label")])
        blank = _blank_label(run_id, stored)
        records = [
            msgspec.structs.replace(blank, start=now, end=now, name=name, result=value)
            for name, value in labels.items()
        ]
        self.archive.append(self.redactor.records(records))

    def hold(self, run_id: str, reason: str = "") -> None:
        run_id = self.summary(run_id).run_id
        with self.engine.deriving():
            self.state.put(HOLD, run_id, {"reason": self.redactor.text(reason), "at": time.time()})

    def release(self, run_id: str) -> None:
        self.state.delete(HOLD, self.summary(run_id).run_id)

    def close(self) -> None:
        self.engine.close()

    def is_empty(self) -> bool:
        """Whether the store holds no records."""
        return self.archive.is_empty()

    def ping(self) -> None:
        """Raise `StoreUnavailable` unless the database answers."""
        self.state.get("health", "")

    def refresh(self) -> None:
        """Bring every run's summary up to date. Reading does this by itself."""
        self.catalogue.refresh()

    def strays(self) -> dict[str, float]:
        """The ids under which logs or labels are stored but no run is, and when the last of each arrived."""
        self.refresh()
        return dict(self.state.items(STRAY))

    def run_checks(self, runs: RunFilter = EVERY_RUN) -> None:
        """Run the checks on the matching runs that have not had them, so that their summaries tell."""
        self._selection(runs, checked=True)

    def remove(self, *removals: Removal) -> list[str]:
        """Remove those of these runs that are not held and have not changed, and give their ids."""
        self.catalogue.settle_membership()
        batches = slices(removals, _RUNS_REMOVED_AT_ONCE)
        return [
            run_id for some in batches for run_id in remove(self.engine, self.archive, self.catalogue, some)
        ]

    def scrub(self, *, rewrite: bool = True) -> None:
        """Clear out what was deleted. With `rewrite`, leave none of it in any file, whatever that costs."""
        if rewrite:
            self.refresh()  # work that is still to be done names the runs
        self.engine.scrub(rewrite=rewrite)

    def lease(self, name: str) -> AbstractContextManager[bool]:
        """Give `True` to one worker at a time among all that use the store, without waiting."""
        return self.engine.lease(name)

    def _selection(self, runs: RunFilter, *, checked: bool = False) -> Selection:
        """The runs that match, but for `search`, with their rows up to date."""
        if runs.failed_check is not None and runs.failed_check != ANY:
            from otel_trajectory.analysis.checks.runner import require_check

            require_check(runs.failed_check, self.settings)  # a mistyped name would match nothing
        self.refresh()
        if checked or runs.failure or runs.failed_check:
            self.catalogue.run_checks(select(msgspec.structs.replace(runs, failure=None, failed_check=None)))
        selection = select(self._as_stored(runs))
        if runs.held is not None:
            selection = selection.among([run_id for run_id, _ in self.state.items(HOLD)], wanted=runs.held)
        return selection

    def _as_stored(self, runs: RunFilter) -> RunFilter:
        """The filter with its values redacted, so that an email finds the runs that hold its pseudonym."""
        if not (runs.where or runs.label or runs.conversation) or self.archive.is_empty():
            return runs
        return msgspec.structs.replace(
            runs,
            where=self.redactor.value(runs.where),
            label=self.redactor.value(runs.label),
            conversation=runs.conversation and self.redactor.text(runs.conversation),
        )

    def _searched(self, selection: Selection, text: str, after: str | None = None) -> Iterator[str]:
        for run_ids in self.catalogue.queries.pages(selection, _RUNS_SEARCHED_AT_ONCE, after):
            search = Search([text, self.redactor.text(text)])
            yield from (
                run_id
                for run_id, chunks in self.archive.chunks.of_runs(run_ids).items()
                if search.finds(chunks)
            )

    def _summaries(self, run_ids: list[str]) -> list[RunSummary]:
        rows, held = self.catalogue.queries.rows(run_ids), self.state.under(HOLD, run_ids)
        summaries = [rows[run_id].summary for run_id in run_ids if run_id in rows]
        for summary in summaries:
            summary.held = summary.run_id in held
        return summaries

    def _stored_ids(self, run_id: str) -> Iterator[str]:
        """The id as given and then, if that is not found, the digest that a sensitive id is stored under."""
        run_id = str(run_id)  # `run` takes a number or a UUID too
        yield encodable(run_id)
        if not self.archive.is_empty() and (digest := self.redactor.run_id(run_id)) != run_id:
            yield digest

    def _require_the_stores_key(self) -> None:
        # Every key that has asked is noted and the first one wins, so that two first starts cannot both pass.
        key_id = self.redactor.key_id
        if not self.state.items(KEY):
            self.state.put(KEY, key_id, time.time())
        first, _ = min(self.state.items(KEY), key=lambda item: item[1])
        if first != key_id:
            self.close()
            raise ConfigurationError(
                f"OTEL_TRAJECTORY_KEY has the id {key_id}, but this store's key has the id {first}. "
                "Every process must use the same key."
            )


def _blank_label(run_id: str, records: list[Record]) -> Record:
    """A run without a `run.id` may yet prove to be part of another, so its labels go with its first span."""
    spans = [record for record in records if record.kind not in ("skeleton", "content", "label")]
    if not spans or any(record.run_id for record in spans):
        return Record("label", "", os.urandom(8).hex(), run_id=run_id)
    first = min(spans, key=lambda record: record.start)
    return Record("label", first.trace_id, first.span_id)
