"""The receiver, which stores OTLP requests on one thread and acknowledges each only after its commit.

Workers, if there are any, decode the next few requests meanwhile.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from starlette.exceptions import HTTPException

from otel_trajectory import semconv
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.ingest.reading import Scopes, merge_scopes, read_spans, reading_job, warm_up
from otel_trajectory.ingest.spooling import joined
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import Signal
from otel_trajectory.parallel import Task
from otel_trajectory.server.monitoring import ServerMetrics, log_event
from otel_trajectory.server.otlp import OtlpRequest, RequestLimiter
from otel_trajectory.server.responses import http_error

READ_TIMEOUT_SECONDS = 30
MAX_GROUP_BYTES = 1024 * 1024
MAX_REASONS = 5
# Two workers read as fast as one thread redacts and commits, and each request that is read takes memory.
MAX_READ_AHEAD = 3
MIN_WORKER_BYTES = 16 * 1024  # a smaller request is read in the time that handing it over would take

KEY_MISMATCH = (
    "The sender's OTEL_TRAJECTORY_KEY differs from the server's. Its runs are stored, but searching "
    "and forgetting by a redacted value will miss them. Give every process the same key."
)

BodyReader = Callable[[OtlpRequest, RequestLimiter], Awaitable[bytes]]
PendingReply = Future[Message | HTTPException]


class Reading(NamedTuple):
    """A request's batch, with its spans read into records, and what else the receiver needs of them."""

    batch: Batch
    spans: int
    size: int
    key_ids: list[object]
    scopes: Scopes


@dataclass
class WaitingRequest:
    request: OtlpRequest
    reply: PendingReply
    task: Task[Reading] | None = None


class DecodedRequest(NamedTuple):
    request: OtlpRequest
    reply: PendingReply
    reading: Reading


class Receiver:
    """Stores requests in groups: those that arrive during a commit share the next, and its disk sync."""

    def __init__(
        self, pipeline: Pipeline, metrics: ServerMetrics, on_commit: Callable[[float], None]
    ) -> None:
        self._limiter = RequestLimiter(metrics)
        self._pipeline, self._files = pipeline, Pipeline(pipeline.store, live=False)
        self._metrics, self._on_commit = metrics, on_commit
        self._job = reading_job(pipeline.store.settings)
        self._own_key_ids = (None, pipeline.store.redactor.key_id)
        self._queue: deque[WaitingRequest] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="otel-trajectory-receiver")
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
        self._queue.append(WaitingRequest(request, pending))
        self._thread.submit(self._store_next_group)
        try:
            reply = await asyncio.wrap_future(pending)
        finally:
            if pending.cancel():  # the sender hung up before its turn
                request.body = b""
        if isinstance(reply, HTTPException):
            raise HTTPException(reply.status_code, reply.detail)
        return reply

    def warm_up(self) -> None:
        """Load in the background what the first request would otherwise wait for."""
        self._thread.submit(self._pipeline.store.redactor.without_slow_detectors.text, "")
        self._thread.submit(warm_up)

    def close(self) -> None:
        """Finish the commit that is under way. Whatever still waits was never acknowledged."""
        self._thread.shutdown(cancel_futures=True)

    def _store_next_group(self) -> None:
        started = time.perf_counter()
        if group := list(self._next_group()):
            self._read_ahead()
            for _, alike in groupby(group, lambda each: each.request.is_from_file):
                self._commit(list(alike))
            self._metrics.commit_seconds.inc(seconds := time.perf_counter() - started)
            self._on_commit(seconds)

    def _next_group(self) -> Iterator[DecodedRequest]:
        size = 0
        for waiting in self._take_waiting():
            self._read_ahead()
            request, task = waiting.request, waiting.task
            try:
                reading = task.result() if task else self._read_for(request)(self._job.state, request)
            except Exception as error:
                _fail(waiting.reply, error)
            else:
                merge_scopes(self._pipeline_for(request).reader.scopes.is_read, reading.scopes)
                yield DecodedRequest(request, waiting.reply, reading)
                request.bytes_decoded = reading.size
            request.body = b""
            if (size := size + request.bytes_decoded) >= MAX_GROUP_BYTES:
                return

    def _read_ahead(self) -> None:
        for place in range(min(len(self._queue), MAX_READ_AHEAD)):  # the event loop may be adding to it
            waiting = self._queue[place]
            if waiting.task is None and len(waiting.request.body) >= MIN_WORKER_BYTES:
                waiting.task = self._job.offer(self._read_for(waiting.request), waiting.request)

    def _read_for(self, request: OtlpRequest) -> Callable[[Reader, OtlpRequest], Reading]:
        return partial(_read, known=self._pipeline_for(request).reader.scopes.is_read)

    def _pipeline_for(self, request: OtlpRequest) -> Pipeline:
        return self._files if request.is_from_file else self._pipeline

    def _take_waiting(self) -> Iterator[WaitingRequest]:
        while self._queue:
            if (waiting := self._queue.popleft()).reply.set_running_or_notify_cancel():
                yield waiting

    def _commit(self, group: list[DecodedRequest]) -> None:
        together = joined(each.reading.batch for each in group)
        if len(group) > 1:  # a pipeline uses records up, and these may be needed again
            together.records = list(map(copy, together.records))
        try:
            self._pipeline_for(group[0].request).ingest(together)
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
        for waiting in self._take_waiting():
            _fail(waiting.reply, error)

    def _acknowledge(self, group: list[DecodedRequest]) -> None:
        self._metrics.commits.inc()
        if self._store_is_failing and any(each.reading.spans for each in group):
            self._store_is_failing = False
            log_event("store_recovered")
        for request, reply, reading in group:
            self._metrics.accepted.labels("traces").inc(reading.spans)
            self._metrics.accepted.labels("logs").inc(len(reading.batch.logs))
            self._metrics.rejected.labels(request.signal).inc(rejected := len(reading.batch.rejected))
            reply.set_result(_export_response(request.signal, rejected, self._warning(reading)))

    def _warning(self, reading: Reading) -> str:
        """Why items were rejected, and whether the sender's pseudonym key differs. Usually empty."""
        warnings = [f"{reason}." for reason in list(dict.fromkeys(reading.batch.rejected))[:MAX_REASONS]]
        if any(key_id not in self._own_key_ids for key_id in reading.key_ids):
            warnings.append(KEY_MISMATCH)
            self._metrics.key_mismatches.inc()
            if not self._has_logged_mismatch:
                self._has_logged_mismatch = True
                log_event("key_mismatch", message=KEY_MISMATCH)
        return " ".join(warnings)


def _read(reader: Reader, request: OtlpRequest, known: Scopes) -> Reading:
    batch = request.decode()
    resources = {id(item.resource): item.resource for item in batch.spans or batch.logs}
    key_ids = [resource.get(semconv.KEY_ID) for resource in resources.values()]
    read = read_spans(reader, batch, known)
    return Reading(read, len(batch.spans), request.bytes_decoded, key_ids, reader.scopes.is_read.copy())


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
