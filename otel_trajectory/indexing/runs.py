"""One run's fold, and the commit of everything that is derived from it."""

from __future__ import annotations

from functools import cached_property

from otel_trajectory.analysis.calls import runs_in
from otel_trajectory.analysis.failures import failure_class, stated_cause
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.resume import ResumeKey, resume_keys
from otel_trajectory.indexing.arrival import Arrival, is_root_owed, read_chunks
from otel_trajectory.indexing.resumes import replace_resume_keys
from otel_trajectory.indexing.summary import CheckSummary, summarise
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Gap, Termination, Trajectory
from otel_trajectory.settings import Settings
from otel_trajectory.storage import outbox
from otel_trajectory.storage.chunks import unpacked_bytes
from otel_trajectory.storage.database import Database, grouped
from otel_trajectory.storage.tables import (
    Chunk,
    ChunkOwner,
    DirtyMark,
    Hold,
    SummaryRow,
    SummarySettings,
    Transaction,
    WaitingRun,
)

_folding = ErrorBoundary("folding a run")


class IndexedRun:
    """A run as one fold saw it. It has its `row` once `summarise` has been called."""

    row: SummaryRow

    def __init__(
        self, trajectory: Trajectory, chunks: list[Chunk], arrival: Arrival, settings: Settings
    ) -> None:
        self.run_id, self.trajectory, self._settings = trajectory.run_id, trajectory, settings
        self.stored_bytes, self.arrival = unpacked_bytes(chunks), arrival
        self.is_root_owed = False
        self.other_attributes: dict[str, list[str]] = {}
        is_unnamed = any(chunk.trace_id == self.run_id for chunk in chunks)
        self.joinable_traces = {chunk.trace_id for chunk in chunks} if is_unnamed else set()
        self.resume_keys: list[ResumeKey] = []

    @cached_property
    def verdicts(self) -> list[Verdict]:
        from otel_trajectory.analysis.checks.runner import check  # it compiles many patterns

        return check(self.trajectory, settings=self._settings)

    def summarise(self, settings: SummarySettings, check_set: str | None) -> None:
        """Make the run's row. With `check_set`, which names the checks, it has their results too."""
        checked = None
        if check_set is not None:
            failed = tuple(verdict.check for verdict in self.verdicts if verdict.verdict == "fail")
            causes = (cause(self.trajectory, self.verdicts) for cause in (failure_class, stated_cause))
            checked = CheckSummary(check_set, failed, *causes)
        self.row = summarise(self.trajectory, self.arrival, settings, checked)
        self.row.is_root_owed, self.row.other_attributes = self.is_root_owed, self.other_attributes

    def carry_over(self, before: SummaryRow) -> None:
        """Keep what the run's last row knew and a process with other settings cannot find out."""
        row = self.row
        ran = {verdict.check for verdict in self.verdicts} if row.summary.failed_checks is not None else set()
        row.earlier_failures = tuple(
            sorted({*before.earlier_failures, *(before.summary.failed_checks or ())} - ran)
        )
        if row.summary.revision == before.summary.revision:  # or an abandoned attempt would be exported again
            row.ended_attempts = max(row.ended_attempts, before.ended_attempts)


def fold_run(run_id: str, chunks: list[Chunk], settings: Settings) -> IndexedRun | None:
    """The run in these chunks, or `None` if there is no agent in them."""
    if not chunks:
        return None
    with _folding:
        records, arrival = read_chunks(chunks, settings.abandoned_after)
        if (trajectory := fold_records(run_id, records, now=arrival.senders_now, settings=settings)) is None:
            return None
        run = IndexedRun(trajectory, chunks, arrival, settings)
        run.is_root_owed, run.other_attributes = is_root_owed(records), _other_attributes(records, trajectory)
        run.resume_keys = resume_keys(records, trajectory) if run.joinable_traces else []
        return run
    # One run that cannot be folded must neither block every list nor vanish from them.
    gap = Gap(kind="unreadable", message="The records of this run could not be folded.")
    unreadable = Trajectory(run_id=run_id, termination=Termination(reason="unknown"), gaps=[gap])
    times = [chunk.received_at for chunk in chunks]
    return IndexedRun(unreadable, chunks, Arrival(min(times), max(times), 0, 0), settings)


def _other_attributes(records: list[Record], trajectory: Trajectory) -> dict[str, list[str]]:
    """The values that an attempt or a sub-run gave to an attribute, and that the run does not show."""
    found: dict[str, set[str]] = {}
    for record in records:
        is_stub = record.kind == "frozen" and isinstance(record.result, dict)
        attributes = record.result.get("attributes") if is_stub else record.attributes
        for name, value in attributes.items() if attributes and record.kind != "event" else ():
            if value != trajectory.attributes.get(name):
                found.setdefault(name, set()).add(to_text(value))
    return {name: sorted(values) for name, values in sorted(found.items())}


def commit_runs(
    database: Database,
    transaction: Transaction,
    runs: dict[str, IndexedRun],
    marks: dict[str, list[DirtyMark]],
    before: dict[str, SummaryRow],
) -> list[str]:
    """Write what follows from some folds, and return the ids that someone indexed or removed meanwhile.

    `marks` has each id that was folded, with the marks that it had by then, and `before` has its summary.
    An id that is not in `runs` has no run.
    """
    with database.write_lock():
        marks_now, rows_now = database.run_marks(marks), database.summaries.rows(list(marks))

        def is_current(run_id: str) -> bool:
            old, new = set(marks[run_id]), set(marks_now[run_id])
            # New records only add marks, which stay. But they may bring back a run that seemed to be gone.
            return (old <= new if run_id in runs else old == new) and rows_now.get(run_id) == before.get(
                run_id
            )

        current = dict.fromkeys(filter(is_current, marks))
        for run_id in current:
            transaction.delete(*marks[run_id])
            transaction.delete(*(WaitingRun(state, run_id) for state in ("open", "unchecked", "stray")))
        _write_runs(database, transaction, [runs[id_] for id_ in current if id_ in runs], before)
        _write_absent(database, transaction, [id_ for id_ in current if id_ not in runs], before)
        database.commit(transaction)
    return [run_id for run_id in marks if run_id not in current]


def _write_runs(
    database: Database, transaction: Transaction, runs: list[IndexedRun], before: dict[str, SummaryRow]
) -> None:
    for run in runs:
        summary, earlier = run.row.summary, before.get(run.run_id)
        if earlier is not None:
            run.carry_over(earlier)
        transaction.summaries[run.run_id] = run.row
        if run.row.is_open:
            transaction.put(WaitingRun("open", run.run_id, _last_sign_of_life(run)))
        is_unchecked = summary.termination != "running" and summary.failed_checks is None
        if is_unchecked and not _is_only_reread(run.row, earlier):
            transaction.put(WaitingRun("unchecked", run.run_id))
    transaction.put(*{run.row.settings for run in runs}.difference(database.find(SummarySettings)))
    traces = [trace_id for run in runs for trace_id in run.joinable_traces]
    replace_resume_keys(database, transaction, traces, [key for run in runs for key in run.resume_keys])
    changed = [run.run_id for run in runs if _needs_export(run.row, before.get(run.run_id))]
    outbox.enqueue(database, transaction, changed)


def _write_absent(
    database: Database, transaction: Transaction, run_ids: list[str], before: dict[str, SummaryRow]
) -> None:
    """Write what follows for ids whose chunks were removed, went to another run, or have no agent yet."""
    for run_id, chunks in database.chunks_of_runs(run_ids).items():
        # Another server may be writing a row from an earlier look, so one is deleted regardless.
        transaction.summaries[run_id] = None
        if not all(chunk.skeletal for chunk in chunks):
            transaction.put(WaitingRun("stray", run_id, max(chunk.received_at for chunk in chunks)))
    gone = [run_id for run_id in run_ids if run_id in before]
    transaction.delete(*database.find(Hold, run_id=gone))  # they went with the chunks
    # A trace that now belongs only to runs with a `run.id` takes no part in joins.
    owners = database.find(ChunkOwner, home=gone)
    unnamed = database.homes_of_traces({owner.run_id for owner in owners})
    named = [t for t, some in grouped(owners, "home").items() if not any(o.run_id in unnamed for o in some)]
    replace_resume_keys(database, transaction, named, [])


def _last_sign_of_life(run: IndexedRun) -> float:
    """A sub-run can outlive the attempt that started it."""
    ends = (each.ended_at for part in runs_in(run.trajectory) for each in part.attempts if each.ended_at)
    return run.arrival.last_seen(max([run.row.summary.last_seen_at, *ends]).timestamp())


def _is_only_reread(row: SummaryRow, before: SummaryRow | None) -> bool:
    """Whether a checked run was folded again only for a reader's own settings.

    A server that checked it again would put its own settings back while that reader is still reading.
    """
    return (
        before is not None
        and before.summary.failed_checks is not None
        and before.summary.revision == row.summary.revision
        and before.settings != row.settings
        and (before.settings.fold_edition, before.settings.prices)
        == (row.settings.fold_edition, row.settings.prices)
    )


def _needs_export(row: SummaryRow, before: SummaryRow | None) -> bool:
    """Whether an attempt ended, or the run changed after its end. Being sampled out is no change to it."""
    if before is None or row.ended_attempts > before.ended_attempts:
        return row.ended_attempts > 0
    if row.summary.sampled_out and not before.summary.sampled_out:
        return False
    return row.summary.termination != "running" and row.summary.revision != before.summary.revision
