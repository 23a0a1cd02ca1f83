"""Keeps what users' own checks said, since one may be slow or cost money to ask."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from otel_trajectory.analysis.checks.runner import CRASHED, UserCheck, run_user_check
from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.folder import pseudonym_key
from otel_trajectory.storage.tables import StoredVerdict, Transaction
from otel_trajectory.storage.tombstones import digest_of

_ANNOTATIONS = {"labels", "feedback", "judgements", "failure_class"}
_COUNTS = {"revision", "redactions"}  # a label changes these too
# Waiting for another thread only saves work, and after a fork that thread is gone.
_OTHER_THREAD_TIMEOUT_SECONDS = 60


class _WatchedTrajectory(Trajectory):
    """A trajectory that notes whether its labels were read. Dumping or copying it reads them."""

    __slots__ = ("were_labels_read",)

    def __getattribute__(self, name: str) -> Any:
        if name in _ANNOTATIONS or name == "__dict__":
            object.__setattr__(self, "were_labels_read", True)
        return object.__getattribute__(self, name)


class OwnChecks:
    """Runs a user's check once for each content of a run and definition of the check.

    A check that read the run's labels or judgements runs again when they change. A crash is not kept.
    """

    def __init__(self, database: Database, settings: Settings, definition: Callable[[Any], str]) -> None:
        self._database, self._settings, self._definition = database, settings, definition
        self._turns: WeakValueDictionary[tuple[str, str], threading.Semaphore] = WeakValueDictionary()

    def run(
        self, name: str, check: UserCheck, run: Trajectory, *, fresh: bool = False, indexing: bool = False
    ) -> Verdict:
        """The stored verdict or, if there is none or with `fresh`, a new one."""
        key = run.run_id, self._definition(check)
        content = digest_of(run.model_dump_json(exclude=_ANNOTATIONS | _COUNTS, warnings=False))
        labels = digest_of(run.model_dump_json(include=_ANNOTATIONS))
        turn = self._turns.setdefault(key, threading.Semaphore())
        turn.acquire(timeout=_OTHER_THREAD_TIMEOUT_SECONDS)
        try:
            for row in () if fresh else self._database.find(StoredVerdict, run_id=key[0], definition=key[1]):
                if row.content == content and row.labels in ("", labels):
                    return msgspec.structs.replace(msgspec.json.decode(row.verdict, type=Verdict), check=name)
            watched = _WatchedTrajectory.model_construct(**vars(run))
            object.__setattr__(watched, "were_labels_read", False)
            verdict = run_user_check(name, check, watched)
            if not verdict.reason.startswith(CRASHED):
                verdict = msgspec.structs.replace(verdict, reason=self._redactor.text(verdict.reason))
                read = labels if object.__getattribute__(watched, "were_labels_read") else ""
                with suppress(StoreUnavailable):  # a full disk must not stop reading
                    self._save(run, verdict, StoredVerdict(*key, content, read, to_json(verdict)), indexing)
            return verdict
        finally:
            turn.release()

    def _save(self, run: Trajectory, verdict: Verdict, row: StoredVerdict, indexing: bool) -> None:
        database, transaction = self._database, Transaction()
        with database.write_lock():
            if not self._is_stored(run):  # it was removed or sampled out while the check ran
                return
            transaction.put(row)
            if not indexing and (indexed := database.summaries.rows([run.run_id]).get(run.run_id)):
                failed = indexed.summary.failed_checks
                if failed is not None and (verdict.check in failed) != (verdict.verdict == "fail"):
                    transaction.mark_dirty("run", run.run_id)
            database.commit(transaction)

    def _is_stored(self, run: Trajectory) -> bool:
        traces = {trace_id for attempt in run.attempts for trace_id in attempt.trace_ids}
        chunks = self._database.chunks_of_runs([run.run_id])[run.run_id]
        return any(run.sampled_out or chunk.trace_id in traces for chunk in chunks)

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(pseudonym_key(self._settings), self._settings)
