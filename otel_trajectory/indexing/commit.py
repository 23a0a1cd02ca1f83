"""Commits everything that is derived from the folds of some runs."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from otel_trajectory.indexing.responses import attach_labels, update_response_keys
from otel_trajectory.indexing.resumes import replace_resume_keys
from otel_trajectory.storage import outbox
from otel_trajectory.storage.database import Database, grouped
from otel_trajectory.storage.tables import (
    ChunkOwner,
    CountedOutcome,
    DirtyMark,
    Hold,
    StoredVerdict,
    SummaryRow,
    SummarySettings,
    Transaction,
    WaitingRun,
)

if TYPE_CHECKING:
    from otel_trajectory.indexing.runs import IndexedRun


def commit_runs(
    database: Database,
    transaction: Transaction,
    runs: dict[str, IndexedRun],
    marks: dict[str, list[DirtyMark]],
    before: dict[str, SummaryRow],
) -> list[str]:
    """Write what follows from some folds, and return the ids to look at again.

    Those are the ones that someone indexed or removed meanwhile, or that prove to have more labels.

    `marks` has each id that was folded, with the marks that it had by then, and `before` has its summary.
    An id that is not in `runs` has no run.
    """
    with database.write_lock():
        labelled = attach_labels(database, marks)
        marks_now, rows_now = database.run_marks(marks), database.summaries.rows(list(marks))

        def is_current(run_id: str) -> bool:
            old, new = set(marks[run_id]), set(marks_now[run_id])
            # New records only add marks, which stay. But they may bring back a run that seemed to be gone.
            has_its_marks = old <= new if run_id in runs else old == new
            return has_its_marks and rows_now.get(run_id) == before.get(run_id)

        current = dict.fromkeys(filter(is_current, marks))
        for run_id in current:
            transaction.delete(*marks[run_id])
            transaction.delete(*(WaitingRun(state, run_id) for state in ("open", "unchecked", "stray")))
        present, absent = [runs[id_] for id_ in current if id_ in runs], [i for i in current if i not in runs]
        _write_runs(database, transaction, present, before)
        _write_absent(database, transaction, absent, before)
        responses = {run.run_id: run.response_keys for run in present}
        keys = update_response_keys(database, transaction, responses, absent)
        database.commit(transaction)
        # Only now, so that of two servers that index a run and its label at once, one sees both.
        labelled |= attach_labels(database, keys)
    return [run_id for run_id in marks if run_id not in current or run_id in labelled]


def _write_runs(
    database: Database, transaction: Transaction, runs: list[IndexedRun], before: dict[str, SummaryRow]
) -> None:
    for run in runs:
        summary, earlier = run.row.summary, before.get(run.run_id)
        if earlier is not None:
            run.carry_over(earlier)
        transaction.summaries[run.run_id] = run.row
        if run.row.is_open:
            transaction.put(WaitingRun("open", run.run_id, run.last_sign_of_life()))
        is_unchecked = summary.termination != "running" and summary.failed_checks is None
        if is_unchecked and not _is_only_reread(run.row, earlier):
            transaction.put(WaitingRun("unchecked", run.run_id))
    transaction.put(*{run.row.settings for run in runs}.difference(database.find(SummarySettings)))
    traces = [trace_id for run in runs for trace_id in run.joinable_traces]
    replace_resume_keys(database, transaction, traces, [key for run in runs for key in run.resume_keys])
    changed = [run.run_id for run in runs if _needs_export(run.row, before.get(run.run_id))]
    outbox.enqueue(database, transaction, changed)
    transaction.put(*(WaitingRun("uncounted", run_id, time.time()) for run_id in changed))


def _write_absent(
    database: Database, transaction: Transaction, run_ids: list[str], before: dict[str, SummaryRow]
) -> None:
    """Write what follows for ids whose chunks were removed, went to another run, or have no agent yet."""
    for run_id, chunks in database.chunks_of_runs(run_ids).items():
        # Another server may be writing a row from an earlier look, so one is deleted regardless.
        transaction.summaries[run_id] = None
        transaction.delete(WaitingRun("uncounted", run_id))
        if not all(chunk.skeletal for chunk in chunks):
            transaction.put(WaitingRun("stray", run_id, max(chunk.received_at for chunk in chunks)))
    gone = [run_id for run_id in run_ids if run_id in before]
    transaction.delete(*database.find(Hold, run_id=gone))  # they went with the chunks
    transaction.delete(
        *database.find(StoredVerdict, run_id=gone), *database.find(CountedOutcome, run_id=gone)
    )
    # A trace that now belongs only to runs with a `run.id` takes no part in joins.
    owners = database.find(ChunkOwner, home=gone)
    unnamed = database.homes_of_traces({owner.run_id for owner in owners})
    named = [t for t, some in grouped(owners, "home").items() if not any(o.run_id in unnamed for o in some)]
    replace_resume_keys(database, transaction, named, [])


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
