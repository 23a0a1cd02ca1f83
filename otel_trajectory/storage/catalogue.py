"""Deciding when runs are folded. A run's row is a cache: a write only marks it stale."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from otel_trajectory.settings import Price, Settings
from otel_trajectory.storage.archive import Archive
from otel_trajectory.storage.engine import Changes, Engine, EntryKey, Facet, SummaryRow, slices
from otel_trajectory.storage.joining import match_handshakes
from otel_trajectory.storage.queries import CHECKED, Queries, Selection
from otel_trajectory.storage.state import (
    META,
    PRICE,
    RUNNING,
    STALE,
    UNCHECKED,
    UNJOINED,
    DirtyMark,
    clear_marks,
    encode,
    mark,
)

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

# Raise this in a release whose fold gives stored runs other summaries. Stores then refold them all, once.
FOLD_EDITION = 1
RUNS_AT_ONCE = 64
# A run that has only just begun is likely to end soon, and can be folded once then.
_YOUNG_SECONDS = 10
# A join is found by folding, and the joined run must then be folded again.
_REFRESH_ROUNDS = 4

Wanted = Callable[[list[DirtyMark], SummaryRow | None], bool]


class Catalogue:
    def __init__(self, engine: Engine, archive: Archive, settings: Settings) -> None:
        self._engine = engine
        self._archive = archive
        self._state = archive.state
        self._settings = settings
        self.queries = Queries(engine)
        self._rows_are_ours = False
        self._folding_seconds = 0.0
        if settings.prices:
            self._remember_prices(settings.prices)

    def fold(self, run_id: str) -> Trajectory | None:
        """The run as its records stand now. The cached row plays no part."""
        self.settle_membership()
        return self._fold(run_id)

    def revision(self, run_id: str) -> int | None:
        if self._state.under(STALE, [run_id]):
            return trajectory.revision if (trajectory := self._fold(run_id)) else None
        row = self.queries.rows([run_id]).get(run_id)
        return row.summary.revision if row else None

    def settle_membership(self) -> None:
        """Make sure that every chunk is in its run. Runs without a run id must be folded to be joined."""
        self._catch_up(UNJOINED, None)

    def refresh_ripe(self) -> float:
        """Refold the runs that ended, doubled or fell silent, and give the seconds spent finding them."""
        started, self._folding_seconds = time.monotonic(), 0.0
        self.refresh(self._is_ripe)
        return time.monotonic() - started - self._folding_seconds

    def refresh(self, wanted: Wanted | None = None) -> None:
        """Refold every stale run, or those of them that are `wanted`."""
        self._distrust_older_rows()
        self._catch_up(STALE, wanted or _is_stale)
        silent = [run_id for run_id, last_seen in self._state.items(RUNNING) if self._is_silent(last_seen)]
        for run_ids in slices(silent, RUNS_AT_ONCE):
            self._refold(run_ids)

    def refresh_run(self, run_id: str) -> None:
        self._distrust_older_rows()
        self.settle_membership()
        if self._state.under(STALE, [run_id]) or self._is_silent(self._state.get(RUNNING, run_id)):
            self._refold([run_id])

    def run_checks(self, among: Selection) -> None:
        """Check the selected runs, unless they were last checked by the same checks as ours."""
        rules = self._rules
        for other in self.queries.checked_otherwise(rules):
            unchecked = Selection([Facet(CHECKED, other), *among.facets], among.conditions)
            for run_ids in self.queries.pages(unchecked, RUNS_AT_ONCE):
                self._refold(run_ids, rules=rules)

    def check_some(self, limit: int) -> int:
        """Check some of the ended runs that no one has checked, and say how many."""
        run_ids = next(self._state.key_pages(UNCHECKED, limit), [])
        if run_ids:
            self._refold(run_ids, rules=self._rules)
        return len(run_ids)

    @cached_property
    def _rules(self) -> str:
        from otel_trajectory.storage.check_rules import check_rules

        return check_rules(self._settings)

    def _catch_up(self, listed: str, wanted: Wanted | None) -> None:
        for _ in range(_REFRESH_ROUNDS):
            self._archive.placement.catch_up()
            for run_ids in self._state.key_pages(listed, RUNS_AT_ONCE):
                self._refold(run_ids, wanted)
            if not match_handshakes(self._engine, self._state):
                return

    def _refold(self, run_ids: list[str], wanted: Wanted | None = None, rules: str | None = None) -> None:
        with self._engine.deriving():
            stale, before = self._state.under(STALE, run_ids), self.queries.rows(run_ids)
            marks = {run_id: stale.get(run_id, {}) for run_id in run_ids}
            if wanted:
                marks = {
                    run_id: items
                    for run_id, items in marks.items()
                    if wanted([DirtyMark(*noted) for noted in items.values()], before.get(run_id))
                }
            if marks:
                started = time.monotonic()
                from otel_trajectory.storage.refolding import Refolder

                changes = clear_marks(self._engine, STALE, marks)
                Refolder(self._archive, self._fold_settings()).refold(changes, list(marks), before, rules)
                self._engine.write(changes)
                self._folding_seconds += time.monotonic() - started

    def _fold(self, run_id: str) -> Trajectory | None:
        if not (records := self._archive.records(run_id)):
            return None
        from otel_trajectory.folding.fold import fold_records

        return fold_records(run_id, records, now=time.time_ns(), settings=self._fold_settings())

    def _is_ripe(self, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
        if not marks:
            return False
        now = time.time()
        doubled = sum(m.records for m in marks) >= (row.summary.revision if row else 0)
        return (
            any(m.ending for m in marks)
            or (
                row is not None
                and row.summary.termination != "running"
                and now - max(m.at for m in marks) > 1
            )
            or (doubled and now - min(m.at for m in marks) > _YOUNG_SECONDS)
            or now - max(m.at for m in marks) > self._settings.abandoned_after
        )

    def _is_silent(self, last_seen: float | None) -> bool:
        return last_seen is not None and time.time() - last_seen > self._settings.abandoned_after

    def _fold_settings(self) -> Settings:
        if prices := dict(self._state.items(PRICE)):
            return msgspec.structs.replace(self._settings, prices=msgspec.convert(prices, dict[str, Price]))
        return self._settings

    def _remember_prices(self, prices: dict[str, Price]) -> None:
        """Prices live in the store, or a run would cost one thing to its recorder and another to a reader."""
        known = dict(self._state.items(PRICE))
        changed = {
            model: price for model, price in prices.items() if known.get(model) != msgspec.to_builtins(price)
        }
        if changed:
            self._mark_all_stale({(PRICE, model, ""): encode(price) for model, price in changed.items()})

    def _distrust_older_rows(self) -> None:
        if self._rows_are_ours or self._archive.is_empty():
            return
        if (self._state.get(META, "fold edition") or 1) < FOLD_EDITION:
            self._mark_all_stale({(META, "fold edition", ""): encode(FOLD_EDITION)})
        self._rows_are_ours = True

    def _mark_all_stale(self, reason: dict[EntryKey, bytes]) -> None:
        """The entries that call for it go in the same write, so that neither is stored without the other."""
        with self._engine.deriving():
            changes = Changes(entries=reason, as_of=self._engine.clock())
            for run_ids in self.queries.pages(Selection(), 10_000):
                for run_id in run_ids:
                    mark(changes, STALE, run_id)
            self._engine.write(changes)


def _is_stale(marks: list[DirtyMark], row: SummaryRow | None) -> bool:
    return bool(marks)
