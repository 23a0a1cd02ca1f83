"""Keeping each run's cached row true to its records. Imported only when there is something to fold."""

from __future__ import annotations

import time
from typing import Any

from otel_trajectory.errors import Boundary
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.resuming import Handshake, handshakes
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Gap, Termination, Trajectory
from otel_trajectory.settings import Settings
from otel_trajectory.storage.archive import Archive
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.engine import Changes, Row
from otel_trajectory.storage.joining import rejoin
from otel_trajectory.storage.placement import STALE
from otel_trajectory.storage.summarising import Checked, summarise

_folding = Boundary("folding a run")


class Refolder:
    """Works out the changes that bring some runs' rows up to date. Use it while the engine is `deriving`."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive = archive
        self._settings = settings

    def changes_for(
        self, marks: dict[str, dict[str, Any]], before: dict[str, Row], rules: str | None
    ) -> Changes:
        """Refold the runs in `marks`, which were read first, and run the checks too if `rules` names them."""
        changes = Changes(
            dropped_entries=[(STALE, run, item) for run, items in marks.items() for item in items]
        )
        found: dict[str, list[Handshake]] = {}
        for run_id, chunks in self._archive.chunks.of_runs(list(marks)).items():
            records = unpack(chunks)
            trajectory = self._fold(run_id, records)
            if trajectory is None:
                changes.dropped_rows += [run_id] if run_id in before else []
                continue
            checked = self._check(trajectory, rules) if rules else None
            changes.rows.append(summarise(trajectory, min(chunk.received_at for chunk in chunks), checked))
            if any(chunk.trace_id == run_id for chunk in chunks):
                found.update({chunk.trace_id: [] for chunk in chunks})
                for handshake in handshakes(records, trajectory):
                    found[handshake.trace_id].append(handshake)
        rejoin(self._archive.state, changes, found)
        news = [row.summary.run_id for row in changes.rows if _is_news(row, before.get(row.summary.run_id))]
        self._archive.outbox.announce(changes, news)
        return changes

    def _fold(self, run_id: str, records: list[Record]) -> Trajectory | None:
        with _folding:
            return fold_records(run_id, records, now=time.time_ns(), settings=self._settings)
        # One run that cannot be folded must neither block every list nor vanish from them.
        gap = Gap(kind="unreadable", message="The records of this run could not be folded.")
        return Trajectory(run_id=run_id, termination=Termination(reason="unknown"), gaps=[gap])

    def _check(self, trajectory: Trajectory, rules: str) -> Checked:
        from otel_trajectory.analysis.checking import check
        from otel_trajectory.analysis.failures import failure_class

        verdicts = check(trajectory, settings=self._settings)
        failed = tuple(verdict.check for verdict in verdicts if verdict.verdict == "fail")
        return Checked(rules, failed, failure_class(trajectory, verdicts))


def _is_news(row: Row, before: Row | None) -> bool:
    """An attempt ended, or the run changed after its end. Being sampled out is not a change to the run."""
    if before is None or row.ended_attempts > before.ended_attempts:
        return row.ended_attempts > 0
    if row.summary.sampled_out and not before.summary.sampled_out:
        return False
    return row.summary.termination != "running" and row.summary.revision != before.summary.revision
