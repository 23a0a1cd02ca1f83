"""The one thread that stores what arrives. A request is acknowledged only after its commit."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

from google.protobuf.message import Message
from starlette.exceptions import HTTPException

from otel_trajectory import semconv
from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.server.monitoring import ServerMetrics, log_event
from otel_trajectory.server.otlp import Export, export_response, refusal_of

MAX_REQUESTS = 128
MAX_BYTES = 8 * 1024 * 1024
READING_SECONDS = 30

MAX_GROUP_SIZE = 1024 * 1024
MAX_REASONS = 5

KEY_MISMATCH = (
    "The sender's OTEL_TRAJECTORY_KEY differs from the server's. Its runs are stored, but searching "
    "and forgetting by a redacted value will miss them. Give every process the same key."
)

Outcome = Future[Message | HTTPException]


@dataclass(eq=False)
class Ticket:
    """The bytes that one request has read."""

    size: int = 0


class Admission:
    """Once `MAX_BYTES` are held, one request at a time reads on, and flow control holds the rest back.

    A request's size is often not known beforehand, so it cannot be reserved. Letting one through means
    that half-read requests never all wait for each other.
    """

    def __init__(self, metrics: ServerMetrics) -> None:
        self._metrics = metrics
        self._requests = self._held = 0
        self._let_through: Ticket | None = None
        self._someone_left = asyncio.Event()

    @asynccontextmanager
    async def ticket(self) -> AsyncIterator[Ticket]:
        if self._requests >= MAX_REQUESTS:
            raise HTTPException(503, "Too many requests are waiting for the store.")
        ticket = Ticket()
        self._requests += 1
        self._metrics.waiting.add(1)
        try:
            yield ticket
        except TimeoutError:
            raise HTTPException(503, "The request was not read in time.") from None
        finally:
            self._requests -= 1
            if self._let_through is ticket:
                self._let_through = None
            self._metrics.waiting.add(-1)
            self.charge(ticket, -ticket.size)
            self._someone_left.set()
            self._someone_left = asyncio.Event()

    def charge(self, ticket: Ticket, size: int) -> None:
        ticket.size += size
        self._held += size
        self._metrics.waiting_bytes.add(size)

    async def room_for(self, ticket: Ticket) -> None:
        while self._held >= MAX_BYTES and self._let_through is not ticket:
            if self._let_through is None:
                self._let_through = ticket
            else:
                await self._someone_left.wait()


class Decoded(NamedTuple):
    export: Export
    batch: Batch
    outcome: Outcome


class Receiver:
    """Small requests that arrive during a commit share the next, so many writers cost few disk syncs."""

    def __init__(self, pipeline: Pipeline, metrics: ServerMetrics) -> None:
        self.admission = Admission(metrics)
        self._pipeline = pipeline
        self._metrics = metrics
        self._own_key_ids = (None, pipeline.store.redactor.key_id)
        self._queue: deque[tuple[Export, Outcome]] = deque()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="otel-trajectory-receiver")
        self._store_is_failing = False
        self._has_logged_mismatch = False

    async def store(self, export: Export) -> Message:
        """The reply to a request, once it is durable. Raises `HTTPException` if it was not stored."""
        outcome: Outcome = Future()
        self._queue.append((export, outcome))
        self._worker.submit(self._store_next_group)
        try:
            reply = await asyncio.wrap_future(outcome)
        finally:
            if outcome.cancel():  # the sender hung up before its turn
                export.body = b""
        if isinstance(reply, HTTPException):
            raise HTTPException(reply.status_code, reply.detail)
        return reply

    def close(self) -> None:
        """Finish the commit that is under way. Whatever still waits was never acknowledged."""
        self._worker.shutdown(cancel_futures=True)

    def _store_next_group(self) -> None:
        started = time.perf_counter()
        if group := list(self._next_group()):
            self._commit(group)
            self._metrics.commit_seconds.add(time.perf_counter() - started)

    def _next_group(self) -> Iterator[Decoded]:
        size = 0
        for export, outcome in self._waiting():
            try:
                yield Decoded(export, export.decode(), outcome)
            except Exception as error:
                _refuse(outcome, error)
            if (size := size + export.size) >= MAX_GROUP_SIZE:
                return

    def _waiting(self) -> Iterator[tuple[Export, Outcome]]:
        while self._queue:
            export, outcome = self._queue.popleft()
            if outcome.set_running_or_notify_cancel():
                yield export, outcome

    def _commit(self, group: list[Decoded]) -> None:
        together = Batch()
        for request in group:
            together.spans += request.batch.spans
            together.logs += request.batch.logs
        try:
            self._pipeline.ingest(together)
        except StoreUnavailable as error:
            self._turn_away(group, error)
        except Exception as error:
            for request in group:
                if len(group) == 1:
                    _refuse(request.outcome, error)
                else:
                    self._commit([request])  # so that one sender's request does not cost the others theirs
        else:
            self._acknowledge(group)

    def _turn_away(self, group: list[Decoded], error: StoreUnavailable) -> None:
        """Those still in line have waited out the same trouble, and hear of it now rather than in turn."""
        if not self._store_is_failing:
            self._store_is_failing = True
            log_event("store_unavailable", message=str(error))
        for request in group:
            _refuse(request.outcome, error)
        for _, outcome in self._waiting():
            _refuse(outcome, error)

    def _acknowledge(self, group: list[Decoded]) -> None:
        self._metrics.commits.add(1)
        if self._store_is_failing and any(request.batch.spans for request in group):
            self._store_is_failing = False
            log_event("store_recovered")
        for export, batch, outcome in group:
            outcome.set_result(self._reply(export, batch))

    def _reply(self, export: Export, batch: Batch) -> Message:
        self._metrics.accepted.add(len(batch.spans), "traces")
        self._metrics.accepted.add(len(batch.logs), "logs")
        self._metrics.rejected.add(len(batch.rejected), export.signal)
        notes = [f"{reason}." for reason in list(dict.fromkeys(batch.rejected))[:MAX_REASONS]]
        if self._is_under_another_key(batch):
            notes.append(KEY_MISMATCH)
            self._metrics.key_mismatches.add(1)
            if not self._has_logged_mismatch:
                self._has_logged_mismatch = True
                log_event("key_mismatch", message=KEY_MISMATCH)
        return export_response(export.signal, len(batch.rejected), " ".join(notes))

    def _is_under_another_key(self, batch: Batch) -> bool:
        items = batch.spans or batch.logs
        return any(item.resource.get(semconv.KEY_ID) not in self._own_key_ids for item in items)


def _refuse(outcome: Outcome, error: Exception) -> None:
    # A copy, because the error's traceback would keep the request's data in memory.
    refusal = refusal_of(error)
    outcome.set_result(HTTPException(refusal.status_code, refusal.detail))
