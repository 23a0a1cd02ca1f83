"""One run's fold, with its summary and its checks."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from otel_trajectory.analysis.calls import runs_in
from otel_trajectory.analysis.comparing.metrics import run_metrics
from otel_trajectory.analysis.failures import failure_class, stated_cause
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.folding.fold import Fold, fold_lazily
from otel_trajectory.folding.resume import ResumeKey, resume_keys
from otel_trajectory.indexing.arrival import Arrival, is_root_owed, read_chunks
from otel_trajectory.indexing.lag import last_attempt_of
from otel_trajectory.indexing.responses import response_key
from otel_trajectory.indexing.summary import CheckSummary, summarise
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Gap, Termination, Trajectory
from otel_trajectory.settings import Settings
from otel_trajectory.storage.chunks import unpacked_bytes
from otel_trajectory.storage.tables import (
    Chunk,
    LastAttempt,
    SummaryRow,
    SummarySettings,
)

Check = Callable[[Trajectory], list[Verdict]]

_folding = ErrorBoundary("folding a run")


class IndexedRun:
    """A run as one fold saw it. It has its `row` once `summarise` has been called."""

    row: SummaryRow

    def __init__(self, fold: Fold, chunks: list[Chunk], arrival: Arrival, check: Check) -> None:
        self.run_id, self._fold, self._check = fold.without_inputs.run_id, fold, check
        self.has_ended = fold.without_inputs.termination is not None
        self.last_attempt: LastAttempt | None = None
        self.stored_bytes, self.arrival = unpacked_bytes(chunks), arrival
        self.is_root_owed = False
        self.other_attributes: dict[str, list[str]] = {}
        is_unnamed = any(chunk.trace_id == self.run_id for chunk in chunks)
        self.joinable_traces = {chunk.trace_id for chunk in chunks} if is_unnamed else set()
        self.resume_keys: list[ResumeKey] = []
        self.response_keys: set[str] = set()

    @property
    def trajectory(self) -> Trajectory:
        return self._fold.trajectory

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return self._check(self.trajectory)

    def check(self, check_set: str) -> CheckSummary:
        """The results of the checks, which `check_set` names."""
        failed = tuple(verdict.check for verdict in self.verdicts if verdict.verdict == "fail")
        failure, cause = (of(self.trajectory, self.verdicts) for of in (failure_class, stated_cause))
        return CheckSummary(check_set, failed, failure, cause, self.verdicts)

    def summarise(self, settings: SummarySettings, checked: CheckSummary | None) -> None:
        """Make the run's row."""
        self.row = summarise(self._fold.without_inputs, self.arrival, settings, checked)
        self.row.last_attempt = self.last_attempt
        self.row.is_root_owed, self.row.other_attributes = self.is_root_owed, self.other_attributes
        self.row.metrics = checked and run_metrics(self.trajectory, self.verdicts, checked.failure)

    def last_sign_of_life(self) -> float:
        """In epoch seconds, by our clock. A sub-run can outlive the attempt that started it."""
        parts = runs_in(self._fold.without_inputs)
        ends = (each.ended_at for part in parts for each in part.attempts if each.ended_at)
        return self.arrival.last_seen(max([self.row.summary.last_seen_at, *ends]).timestamp())

    def carry_over(self, before: SummaryRow) -> None:
        """Keep what the run's last row knew and a process with other settings cannot find out."""
        row = self.row
        ran = {verdict.check for verdict in self.verdicts} if row.summary.failed_checks is not None else set()
        row.earlier_failures = tuple(
            sorted({*before.earlier_failures, *(before.summary.failed_checks or ())} - ran)
        )
        if row.summary.revision == before.summary.revision:  # or an abandoned attempt would be exported again
            row.ended_attempts = max(row.ended_attempts, before.ended_attempts)


def fold_run(run_id: str, chunks: list[Chunk], settings: Settings, check: Check) -> IndexedRun | None:
    """The run in these chunks, of which there is at least one, or `None` if there is no agent in them."""
    with _folding:
        records, arrival = read_chunks(chunks, settings.abandoned_after)
        if (fold := fold_lazily(run_id, records, now=arrival.senders_now, settings=settings)) is None:
            return None
        run, trajectory = IndexedRun(fold, chunks, arrival, check), fold.without_inputs
        run.last_attempt = last_attempt_of(trajectory, records)
        run.is_root_owed, run.other_attributes = is_root_owed(records), _other_attributes(records, trajectory)
        run.resume_keys = resume_keys(records, trajectory) if run.joinable_traces else []
        if not trajectory.replay_of:  # which may repeat the responses of the run that it replays
            ids = {record.response_id for record in records if record.kind != "label"}
            run.response_keys = {response_key(id_) for id_ in ids if id_}
        return run
    # One run that cannot be folded must neither block every list nor vanish from them.
    gap = Gap(kind="unreadable", message="The records of this run could not be folded.")
    unreadable = Trajectory(run_id=run_id, termination=Termination(reason="unknown"), gaps=[gap])
    times = [chunk.received_at for chunk in chunks]
    return IndexedRun(Fold(unreadable), chunks, Arrival(min(times), max(times), 0, 0), check)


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
