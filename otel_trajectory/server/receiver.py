"""The receiver, which stores OTLP requests on one thread and acknowledges each only after its commit."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from starlette.exceptions import HTTPException

from otel_trajectory import semconv
from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import Signal
from otel_trajectory.server.monitoring import ServerMetrics, log_event
from otel_trajectory.server.otlp import OtlpRequest, RequestLimiter
from otel_trajectory.server.responses import http_error

READ_TIMEOUT_SECONDS = 30
MAX_GROUP_BYTES = 1024 * 1024
MAX_REASONS = 5

KEY_MISMATCH = (
    "The sender's OTEL_TRAJECTORY_KEY differs from the server's. Its runs are stored, but searching "
    "and forgetting by a redacted value will miss them. Give every process the same key."
)

BodyReader = Callable[[OtlpRequest, RequestLimiter], Awaitable[bytes]]
PendingReply = Future[Message | HTTPException]


class DecodedRequest(NamedTuple):
    signal: Signal
    batch: Batch
    reply: PendingReply
    is_from_file: bool


class Receiver:
    """Stores requests in groups: those that arrive during a commit share the next, and its disk sync."""

    def __init__(self, pipeline: Pipeline, metrics: ServerMetrics) -> None:
        self._limiter = RequestLimiter(metrics)
        self._pipeline, self._files = pipeline, Pipeline(pipeline.store, live=False)
        self._metrics = metrics
        self._own_key_ids = (None, pipeline.store.redactor.key_id)
        self._queue: deque[tuple[OtlpRequest, PendingReply]] = deque()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="otel-trajectory-receiver")
        self._store_is_failing = False
        self._has_logged_mismatch = False

    async def receive(self, request: OtlpRequest, read_body: BodyReader) -> Message:
        """Read the request's body within the limits, and `store` it."""
        with self._limiter.counting(request):
            try:
                async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                    request.body = await read_body(request, self._limiter)
            except TimeoutError:
                raise HTTPException(503, "The request was not read in time.") from None
            return await self.store(request)

    async def store(self, request: OtlpRequest) -> Message:
        """The reply to a request, once it is durable. Raises `HTTPException` if it was not stored."""
        pending: PendingReply = Future()
        self._queue.append((request, pending))
        self._worker.submit(self._store_next_group)
        try:
            reply = await asyncio.wrap_future(pending)
        finally:
            if pending.cancel():  # the sender hung up before its turn
                request.body = b""
        if isinstance(reply, HTTPException):
            raise HTTPException(reply.status_code, reply.detail)
        return reply

    def close(self) -> None:
        """Finish the commit that is under way. Whatever still waits was never acknowledged."""
        self._worker.shutdown(cancel_futures=True)

    def _store_next_group(self) -> None:
        started = time.perf_counter()
        if group := list(self._next_group()):
            for _, alike in groupby(group, lambda request: request.is_from_file):
                self._commit(list(alike))
            self._metrics.commit_seconds.inc(time.perf_counter() - started)

    def _next_group(self) -> Iterator[DecodedRequest]:
        size = 0
        for request, reply in self._take_waiting():
            try:
                yield DecodedRequest(request.signal, request.decode(), reply, request.is_from_file)
            except Exception as error:
                _fail(reply, error)
            if (size := size + request.bytes_decoded) >= MAX_GROUP_BYTES:
                return

    def _take_waiting(self) -> Iterator[tuple[OtlpRequest, PendingReply]]:
        while self._queue:
            request, reply = self._queue.popleft()
            if reply.set_running_or_notify_cancel():
                yield request, reply

    def _commit(self, group: list[DecodedRequest]) -> None:
        together = Batch()
        for request in group:
            together.spans += request.batch.spans
            together.logs += request.batch.logs
        try:
            (self._files if group[0].is_from_file else self._pipeline).ingest(together)
        except StoreUnavailable as error:
            self._fail_all(group, error)
        except Exception as error:
            for request in group:
                if len(group) == 1:
                    _fail(request.reply, error)
                else:
                    self._commit([request])  # so that one sender's request does not cost the others theirs
        else:
            self._acknowledge(group)

    def _fail_all(self, group: list[DecodedRequest], error: StoreUnavailable) -> None:
        """Fail the group and the whole queue, whose requests have waited through the same outage."""
        if not self._store_is_failing:
            self._store_is_failing = True
            log_event("store_unavailable", message=str(error))
        for request in group:
            _fail(request.reply, error)
        for _, reply in self._take_waiting():
            _fail(reply, error)

    def _acknowledge(self, group: list[DecodedRequest]) -> None:
        self._metrics.commits.inc()
        if self._store_is_failing and any(request.batch.spans for request in group):
            self._store_is_failing = False
            log_event("store_recovered")
        for signal, batch, reply, _ in group:
            self._metrics.accepted.labels("traces").inc(len(batch.spans))
            self._metrics.accepted.labels("logs").inc(len(batch.logs))
            self._metrics.rejected.labels(signal).inc(len(batch.rejected))
            reply.set_result(_export_response(signal, len(batch.rejected), self._warning(batch)))

    def _warning(self, batch: Batch) -> str:
        """Why items were rejected, and whether the sender's pseudonym key differs. Usually empty."""
        warnings = [f"{reason}." for reason in list(dict.fromkeys(batch.rejected))[:MAX_REASONS]]
        items = batch.spans or batch.logs
        if any(item.resource.get(semconv.KEY_ID) not in self._own_key_ids for item in items):
            warnings.append(KEY_MISMATCH)
            self._metrics.key_mismatches.inc()
            if not self._has_logged_mismatch:
                self._has_logged_mismatch = True
                log_event("key_mismatch", message=KEY_MISMATCH)
        return " ".join(warnings)


def _fail(reply: PendingReply, cause: Exception) -> None:
    # A copy, because the error's traceback would keep the request's data in memory.
    error = http_error(cause)
    reply.set_result(HTTPException(error.status_code, error.detail))


def _export_response(signal: Signal, rejected: int, message: str) -> Message:
    """Success if there is no message. With one, a partial success or, if nothing was rejected, a warning."""
    if signal == "traces":
        spans = trace_service_pb2.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message)
        return trace_service_pb2.ExportTraceServiceResponse(partial_success=spans if message else None)
    logs = logs_service_pb2.ExportLogsPartialSuccess(rejected_log_records=rejected, error_message=message)
    return logs_service_pb2.ExportLogsServiceResponse(partial_success=logs if message else None)
