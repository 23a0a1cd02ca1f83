"""Deciding when runs are folded. A run's row is a cache: a write only marks it stale."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from otel_trajectory.model.query import STATES
from otel_trajectory.settings import Price, Settings
from otel_trajectory.storage.archive import Archive
from otel_trajectory.storage.engine import Changes, Engine, Facet, Row, slices
from otel_trajectory.storage.placement import STALE, UNJOINED, UNPLACED, Mark, mark
from otel_trajectory.storage.queries import CHECKED, Queries, Selection
from otel_trajectory.storage.state import encode

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

PRICES = "price"
RUNS_AT_ONCE = 64
# A run that has only just begun is likely to end soon, and can be folded once then.
_YOUNG_SECONDS = 10
# A join is found by folding, and the joined run must then be folded again.
_REFRESH_ROUNDS = 4

Wanted = Callable[[list[Mark], Row | None], bool]


class Catalogue:
    def __init__(self, engine: Engine, archive: Archive, settings: Settings) -> None:
        self._engine = engine
        self._archive = archive
        self._state = archive.state
        self._settings = settings
        self.queries = Queries(engine)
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

    def has_backlog(self) -> bool:
        """Whether records have arrived since they were last sorted into runs."""
        return any(self._state.key_pages(UNPLACED, 1))

    def settle_membership(self) -> None:
        """Make sure that every chunk is in its run. Runs without a run id must be folded to be joined."""
        for _ in range(_REFRESH_ROUNDS):
            self._archive.placement.catch_up()
            unjoined = [run_id for run_ids in self._state.key_pages(UNJOINED, 10_000) for run_id in run_ids]
            if not unjoined:
                return
            for run_ids in slices(unjoined, RUNS_AT_ONCE):
                self._refold(run_ids)

    def refresh(self, *, ripe_only: bool = False) -> None:
        """Refold every stale run; with `ripe_only`, those that ended, doubled in size or fell silent."""
        for _ in range(_REFRESH_ROUNDS):
            self._archive.placement.catch_up()
            joined = False
            for run_ids in self._state.key_pages(STALE, RUNS_AT_ONCE):
                joined |= self._refold(run_ids, self._is_ripe if ripe_only else _is_stale)
            if not joined:
                break
        silent_since = int((time.time() - self._settings.abandoned_after) * 1e6)
        silent = Selection([Facet("termination", "running")]).where("last_seen_at < ?", silent_since)
        for run_ids in self.queries.pages(silent, RUNS_AT_ONCE):
            self._refold(run_ids)

    def refresh_run(self, run_id: str) -> None:
        self.settle_membership()
        row = self.queries.rows([run_id]).get(run_id)
        if self._state.under(STALE, [run_id]) or (row and self._is_silent(row)):
            self._refold([run_id])

    def run_checks(self, among: Selection) -> None:
        """Check the selected runs, unless they were last checked by the same checks as ours."""
        rules = check_rules(self._settings)
        for other in self.queries.checked_otherwise(rules):
            unchecked = Selection([Facet(CHECKED, other), *among.facets], among.conditions)
            for run_ids in self.queries.pages(unchecked, RUNS_AT_ONCE):
                self._refold(run_ids, rules=rules)

    def check_some(self, limit: int) -> int:
        """Check some of the ended runs that no one has checked, and say how many."""
        unchecked = Selection([Facet(CHECKED, "")]).where("termination != ?", STATES.index("running"))
        run_ids = [run_id for run_id, _ in self.queries.newest(unchecked, limit)]
        if run_ids:
            self._refold(run_ids, rules=check_rules(self._settings))
        return len(run_ids)

    def _refold(self, run_ids: list[str], wanted: Wanted | None = None, rules: str | None = None) -> bool:
        """True if that made or undid a join."""
        with self._engine.deriving():
            stale = self._state.under(STALE, run_ids)
            before = self.queries.rows(run_ids)
            marks = {
                run_id: stale.get(run_id, {})
                for run_id in run_ids
                if wanted is None
                or wanted([Mark(*m) for m in stale.get(run_id, {}).values()], before.get(run_id))
            }
            if not marks:
                return False
            from otel_trajectory.storage.refolding import Refolder

            changes = Refolder(self._archive, self._fold_settings()).changes_for(marks, before, rules)
            changes.dropped_entries += [
                (UNJOINED, run_id, "") for run_id in self._state.under(UNJOINED, marks)
            ]
            self._engine.write(changes)
        return any(kind == UNPLACED for kind, _, _ in changes.entries)

    def _fold(self, run_id: str) -> Trajectory | None:
        if not (records := self._archive.records(run_id)):
            return None
        from otel_trajectory.folding.fold import fold_records

        return fold_records(run_id, records, now=time.time_ns(), settings=self._fold_settings())

    def _is_ripe(self, marks: list[Mark], row: Row | None) -> bool:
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

    def _is_silent(self, row: Row) -> bool:
        silence = time.time() - row.measures.last_seen_at / 1e6
        return row.summary.termination == "running" and silence > self._settings.abandoned_after

    def _fold_settings(self) -> Settings:
        if prices := dict(self._state.items(PRICES)):
            return msgspec.structs.replace(self._settings, prices=msgspec.convert(prices, dict[str, Price]))
        return self._settings

    def _remember_prices(self, prices: dict[str, Price]) -> None:
        """Prices live in the store, or a run would cost one thing to its recorder and another to a reader."""
        known = dict(self._state.items(PRICES))
        changed = {
            model: price for model, price in prices.items() if known.get(model) != msgspec.to_builtins(price)
        }
        if not changed:
            return
        changes = Changes(entries={(PRICES, model, ""): encode(price) for model, price in changed.items()})
        with self._engine.deriving():
            for run_ids in self.queries.pages(Selection(), 10_000):
                for run_id in run_ids:
                    mark(changes, STALE, run_id)
            self._engine.write(changes)


def _is_stale(marks: list[Mark], row: Row | None) -> bool:
    return bool(marks)


def check_rules(settings: Settings) -> str:
    """A name for the checks in force and for what they are told."""
    names = [
        check if isinstance(check, str) else getattr(check, "__name__", type(check).__name__)
        for check in settings.checks
    ]
    rules = (names, settings.max_data_age, settings.approval_required, settings.irreversible_tools)
    return hashlib.blake2b(encode(rules), digest_size=4).hexdigest()
