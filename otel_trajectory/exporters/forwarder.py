"""The sink for a store that is a URL: it sends redacted OTLP to a server or a Collector."""

from __future__ import annotations

import gzip
import math
import time
from contextlib import suppress
from typing import Any, Self

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

from otel_trajectory import semconv
from otel_trajectory.dialects.writer import without_records
from otel_trajectory.errors import FormatError, StoreUnavailable, TrajectoryError, WarnOnce
from otel_trajectory.model.span import Attributes, Batch, Log, Span
from otel_trajectory.otlp.http_client import store_client
from otel_trajectory.otlp.protobuf import Signal, encode_protobuf
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import pseudonym_key

MAX_MESSAGE_LENGTH = 500

# A Collector may pass a request on over gRPC, where 4 MiB is the usual limit. Its own is 20 MiB.
REQUEST_BYTES = 3 * 1024 * 1024
LONE_ITEM_BYTES = 20 * 1024 * 1024
MIN_REQUEST_BYTES = 64 * 1024
KEPT_VALUE_BYTES = 4096

READ_TIMEOUT = 30
RETRYING_SECONDS = 5.0
FIRST_PAUSE_SECONDS = 0.1
MAX_PAUSE_SECONDS = 300

RETRYABLE = (429, 502, 503, 504)
HEADERS = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
FILE_HEADERS = HEADERS | {"otel-trajectory-source": "file"}


class _RequestTooLarge(FormatError):
    """The receiver would not take a request of this size."""


class _RetryUntil(Retry):
    """Retries with doubling pauses that honour `Retry-After`, for as long as they end before `deadline`."""

    deadline = math.inf

    def increment(self, *args: Any, **kwargs: Any) -> Self:
        retry, reply = super().increment(*args, **kwargs), kwargs.get("response")
        retry.deadline = self.deadline
        pause = (reply and self.get_retry_after(reply)) or retry.get_backoff_time()
        if time.monotonic() + pause > self.deadline:
            raise MaxRetryError(kwargs["_pool"], "", kwargs.get("error"))
        return retry

    def get_retry_after(self, response: BaseHTTPResponse) -> float:
        try:
            return min(super().get_retry_after(response) or 0, MAX_PAUSE_SECONDS)
        except InvalidHeader:
            return 0


class Forwarder:
    """Redacts batches and sends them on. What is not `live` is from a file, and keeps its own times."""

    def __init__(self, settings: Settings, live: bool = False) -> None:
        self.redactor = Redactor(pseudonym_key(settings), settings)
        self._client = store_client(settings, HEADERS if live else FILE_HEADERS, read_timeout=READ_TIMEOUT)
        self._is_live = live
        self._request_bytes = REQUEST_BYTES
        self._quiet_until = 0.0
        self._warn_once = WarnOnce()

    def ingest(self, batch: Batch) -> None:
        """Return once all of it is acknowledged. Harmless to repeat.

        Raises `StoreUnavailable` if the batch is worth keeping: the receiver stayed busy or out of reach, or
        the token or the URL is wrong. Raises `FormatError` if the receiver refused the data itself.
        """
        self.send(for_forwarding(batch, self.redactor))

    def send(self, redacted: Batch) -> None:
        """As `ingest`, for what `for_forwarding` gave."""
        self._send("traces", redacted.spans)
        self._send("logs", redacted.logs)

    def close(self) -> None:
        self._client.close()

    def _send(self, signal: Signal, items: list[Any]) -> None:
        if not items:
            return
        body = _encoded(signal, items)
        if len(body) <= (self._request_bytes if len(items) > 1 else LONE_ITEM_BYTES):
            with suppress(_RequestTooLarge):
                self._post(signal, body)
                return
            self._request_bytes = max(min(self._request_bytes, len(body) // 2), MIN_REQUEST_BYTES)
        if len(items) > 1:
            size = math.ceil(len(items) / max(2, math.ceil(len(body) / self._request_bytes)))
            for start in range(0, len(items), size):
                self._send(signal, items[start : start + size])
        else:
            self._post(signal, _encoded(signal, [_without_large_values(items[0])]))
            self._warn("took one of the spans or log records only without its largest values.")

    def _post(self, signal: Signal, body: bytes) -> None:
        reply = self._exchange(signal, gzip.compress(body, compresslevel=1))
        if reply.status == 404 and signal == "logs":
            self._warn("takes no log records, so content that comes as those is missing.")
        elif reply.status >= 300:
            raise self._failure(reply.status, self.redactor.text(_failure_message(reply.data)))
        elif "html" in reply.headers.get("content-type", ""):
            raise StoreUnavailable(f"{self._client.name} answered with a web page: check the store's URL.")
        else:
            rejected, message = _partial_success(reply.data)
            if rejected or message:
                self._warn(f"left out some {signal}: {message}" if rejected else f"warns: {message}")

    def _failure(self, status: int, message: str) -> TrajectoryError:
        name = self._client.name
        # A Collector gives 400 where the specification has 413.
        if status == 413 or (status == 400 and "too large" in message):
            return _RequestTooLarge(f"{name} refuses even the smallest request as too large.")
        if status in (400, 500) and message:  # with no OTLP status, it is not the receiver that spoke
            return FormatError(f"{name} refused the data ({status}). {message}")
        setting = "OTEL_TRAJECTORY_TOKEN" if status in (401, 403) else "the store's URL"
        return StoreUnavailable(f"{name} answered {status}: check {setting}. {message}")

    def _exchange(self, signal: Signal, body: bytes) -> BaseHTTPResponse:
        """The first reply that is not a request to retry. A long `Retry-After` holds for later calls too."""
        if time.monotonic() < self._quiet_until:
            raise StoreUnavailable(f"{self._client.name} is busy, and has asked us to wait.")
        retry = _RetryUntil(
            total=None,
            allowed_methods=None,
            status_forcelist=RETRYABLE,
            raise_on_status=False,
            backoff_factor=FIRST_PAUSE_SECONDS,
            backoff_jitter=FIRST_PAUSE_SECONDS,
        )
        # A recorder's spool takes what fails, and is tried again.
        retry.deadline = 0 if self._is_live else time.monotonic() + RETRYING_SECONDS
        reply = self._client.request("POST", f"/v1/{signal}", body, retry)
        if reply.status in RETRYABLE:
            self._quiet_until = time.monotonic() + retry.get_retry_after(reply)
            raise StoreUnavailable(f"{self._client.name} is busy or failing ({reply.status}).")
        return reply

    def _warn(self, message: str) -> None:
        self._warn_once(f"otel-trajectory: {self._client.name} {message}", topic=message)


def for_forwarding(batch: Batch, redactor: Redactor) -> Batch:
    """Redacted spans and logs, with the key's id on their resources: a header would not pass a Collector."""
    batch = redactor.batch(without_records(batch))
    resources = {id(item.resource): item.resource for items in (batch.spans, batch.logs) for item in items}
    named = {at: {**resource, semconv.KEY_ID: redactor.key_id} for at, resource in resources.items()}
    return Batch(
        [replace(span, resource=named[id(span.resource)]) for span in batch.spans],
        [replace(log, resource=named[id(log.resource)]) for log in batch.logs],
    )


def _encoded(signal: Signal, items: list[Any]) -> bytes:
    return encode_protobuf(Batch(spans=items) if signal == "traces" else Batch(logs=items), signal)


def _partial_success(body: bytes) -> tuple[int, str]:
    """How many items were rejected, and why. The replies for spans and for logs are the same on the wire."""
    try:
        partial = ExportTraceServiceResponse.FromString(body).partial_success
    except DecodeError:
        return 0, ""
    return partial.rejected_spans, _printable(partial.error_message)


def _failure_message(body: bytes) -> str:
    """The message of an OTLP status. Empty for anything else, such as a proxy's error page."""
    try:
        return _printable(Status.FromString(body).message)
    except DecodeError:
        return ""


def _printable(message: str) -> str:
    return "".join(filter(str.isprintable, message[:MAX_MESSAGE_LENGTH]))


def _without_large_values(item: Span | Log) -> Span | Log:
    """The item with only its small values. A span counts what it lost, which its run then shows as a gap."""
    kept: Attributes = {name: value for name, value in item.attributes.items() if _is_small(value)}
    if isinstance(item, Log):
        return replace(item, attributes=kept, body=item.body if _is_small(item.body) else None)
    events = tuple(filter(_is_small, item.events))
    return replace(
        item,
        attributes=kept,
        events=events,
        status_message=item.status_message[:KEPT_VALUE_BYTES],
        dropped_attributes=item.dropped_attributes + len(item.attributes) - len(kept),
        dropped_events=item.dropped_events + len(item.events) - len(events),
    )


def _is_small(value: object) -> bool:
    return len(str(value)) <= KEPT_VALUE_BYTES
