"""Keeping each run's cached row true to its records. Imported only when there is something to fold."""

from __future__ import annotations

import time

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.resume import ResumeKey, resume_keys
from otel_trajectory.model.query import RunSummary
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Gap, Termination, Trajectory
from otel_trajectory.settings import Settings
from otel_trajectory.storage.archive import Archive
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.engine import Changes, Chunk, SummaryRow
from otel_trajectory.storage.joining import note_handshakes
from otel_trajectory.storage.state import HOLD, MOVED, RUNNING, STRAY, UNCHECKED, UNJOINED, encode
from otel_trajectory.storage.summarising import Checked, summarise

_folding = ErrorBoundary("folding a run")


class Refolder:
    """Works out the changes that bring some runs' rows up to date. Use it while the engine is `deriving`."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive = archive
        self._settings = settings

    def refold(
        self, changes: Changes, run_ids: list[str], before: dict[str, SummaryRow], rules: str | None
    ) -> None:
        """Add the runs' new rows to `changes`. With `rules`, which names the checks, run those too."""
        found: dict[str, list[ResumeKey]] = {}
        for run_id, chunks in self._archive.chunks.of_runs(run_ids).items():
            records = unpack(chunks)
            trajectory = self._fold(run_id, records)
            if trajectory is None:
                # Another server may be writing a row from an earlier look, so one is dropped regardless.
                changes.dropped_rows.append(run_id)
                _note_work(changes, run_id, None, chunks)
                continue
            checked = self._check(trajectory, rules) if rules else None
            changes.rows.append(summarise(trajectory, min(chunk.received_at for chunk in chunks), checked))
            _note_work(changes, run_id, changes.rows[-1].summary, chunks)
            if any(chunk.trace_id == run_id for chunk in chunks):
                found.update({chunk.trace_id: [] for chunk in chunks})
                for handshake in resume_keys(records, trajectory):
                    found[handshake.trace_id].append(handshake)
        gone = [run_id for run_id in changes.dropped_rows if run_id in before]
        changes.dropped_entries += [(HOLD, run_id, "") for run_id in gone]  # it went with the records
        found = {trace_id: [] for trace_id in self._claimed_by_name(gone)} | found
        note_handshakes(self._archive.state, changes, found)
        news = [row.summary.run_id for row in changes.rows if _is_news(row, before.get(row.summary.run_id))]
        self._archive.outbox.announce(changes, news)

    def _claimed_by_name(self, trace_ids: list[str]) -> list[str]:
        """Those that now belong only to runs with a `run.id`, which take no part in joins."""
        moved = self._archive.state.under(MOVED, trace_ids)
        nameless = self._archive.chunks.homes_of_traces(
            {run for runs in moved.values() for run in runs.values()}
        )
        return [trace_id for trace_id, runs in moved.items() if nameless.keys().isdisjoint(runs.values())]

    def _fold(self, run_id: str, records: list[Record]) -> Trajectory | None:
        with _folding:
            return fold_records(run_id, records, now=time.time_ns(), settings=self._settings)
        # One run that cannot be folded must neither block every list nor vanish from them.
        gap = Gap(kind="unreadable", message="The records of this run could not be folded.")
        return Trajectory(run_id=run_id, termination=Termination(reason="unknown"), gaps=[gap])

    def _check(self, trajectory: Trajectory, rules: str) -> Checked:
        from otel_trajectory.analysis.checks.runner import check
        from otel_trajectory.analysis.failures import failure_class

        verdicts = check(trajectory, settings=self._settings)
        failed = tuple(verdict.check for verdict in verdicts if verdict.verdict == "fail")
        return Checked(rules, failed, failure_class(trajectory, verdicts))


def _note_work(changes: Changes, run_id: str, summary: RunSummary | None, chunks: list[Chunk]) -> None:
    """List the run for what it still needs, so that finding such runs never takes a scan."""
    waiting: dict[str, float | None] = {}
    if summary and summary.termination == "running":
        waiting[RUNNING] = summary.last_seen_at.timestamp()
    elif summary and summary.failed_checks is None:
        waiting[UNCHECKED] = None
    elif not summary and not all(chunk.skeletal for chunk in chunks):
        waiting[STRAY] = max(chunk.received_at for chunk in chunks)
    changes.entries.update({(kind, run_id, ""): encode(value) for kind, value in waiting.items()})
    changes.dropped_entries += [
        (kind, run_id, "") for kind in {RUNNING, STRAY, UNCHECKED, UNJOINED} - waiting.keys()
    ]


def _is_news(row: SummaryRow, before: SummaryRow | None) -> bool:
    """An attempt ended, or the run changed after its end. Being sampled out is not a change to the run."""
    if before is None or row.ended_attempts > before.ended_attempts:
        return row.ended_attempts > 0
    if row.summary.sampled_out and not before.summary.sampled_out:
        return False
    return row.summary.termination != "running" and row.summary.revision != before.summary.revision
