"""A fleet's sink: redacted OTLP to a server or a Collector, with nothing kept on the local disk."""

from __future__ import annotations

import gzip
import math
import random
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader

from otel_trajectory import semconv
from otel_trajectory.errors import FormatError, StoreUnavailable, TrajectoryError, logger
from otel_trajectory.model.span import Attributes, Batch, Log, Span
from otel_trajectory.otlp.http_client import HttpClient
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import pseudonym_key

if TYPE_CHECKING:
    from otel_trajectory.otlp.protobuf import Signal

MAX_MESSAGE_LENGTH = 500

# A Collector may pass a request on over gRPC, where 4 MiB is the usual limit. Its own is 20 MiB.
REQUEST_BYTES = 3 * 1024 * 1024
LONE_ITEM_BYTES = 20 * 1024 * 1024
MIN_REQUEST_BYTES = 64 * 1024
KEPT_VALUE_BYTES = 4096

REPLY_SECONDS = 30
RETRYING_SECONDS = 5.0
FIRST_PAUSE_SECONDS = 0.1
MAX_PAUSE_SECONDS = 300

RETRYABLE = (429, 502, 503, 504)
HEADERS = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
MAX_WARNINGS = 20


def partial_success(body: bytes) -> tuple[int, str]:
    """How many items were rejected, and why. The replies for spans and for logs are the same on the wire."""
    try:
        partial = ExportTraceServiceResponse.FromString(body).partial_success
    except DecodeError:
        return 0, ""
    return partial.rejected_spans, _tame(partial.error_message)


def failure_message(body: bytes) -> str:
    """The message of an OTLP status. Empty for anything else, such as a proxy's error page."""
    try:
        return _tame(Status.FromString(body).message)
    except DecodeError:
        return ""


def _tame(message: str) -> str:
    return "".join(filter(str.isprintable, message[:MAX_MESSAGE_LENGTH]))


class TooLarge(FormatError):
    """The receiver would not take a request of this size."""


class Forwarder:
    def __init__(self, settings: Settings) -> None:
        self.redactor = Redactor(pseudonym_key(settings), settings)
        self._endpoint = HttpClient(settings, reading_seconds=REPLY_SECONDS)
        self._request_bytes = REQUEST_BYTES
        self._quiet_until = 0.0
        self._closed = threading.Event()
        self._warned: set[str] = set()

    def ingest(self, batch: Batch) -> None:
        """Return once all of it is acknowledged. Harmless to repeat.

        Raises `StoreUnavailable` if the batch is worth keeping: the receiver stayed busy or out of reach, or
        the token or the URL is wrong. Raises `FormatError` if the receiver refused the data itself.
        """
        batch = self.redactor.batch(batch)
        self._send("traces", self._naming_our_key(batch.spans))
        self._send("logs", self._naming_our_key(batch.logs))

    def close(self) -> None:
        """Also cuts short another thread's wait to retry."""
        self._closed.set()
        self._endpoint.close()

    def _naming_our_key(self, items: list[Any]) -> list[Any]:
        """On the resource and not in a header, so that the server sees it behind a Collector too."""
        resources = {id(item.resource): item.resource for item in items}
        named = {at: {**resource, semconv.KEY_ID: self.redactor.key_id} for at, resource in resources.items()}
        return [replace(item, resource=named[id(item.resource)]) for item in items]

    def _send(self, signal: Signal, items: list[Any]) -> None:
        if not items:
            return
        body = _encoded(signal, items)
        if len(body) <= (self._request_bytes if len(items) > 1 else LONE_ITEM_BYTES):
            with suppress(TooLarge):
                self._post(signal, body)
                return
            self._request_bytes = max(min(self._request_bytes, len(body) // 2), MIN_REQUEST_BYTES)
        if len(items) > 1:
            for part in _parts(items, max(2, math.ceil(len(body) / self._request_bytes))):
                self._send(signal, part)
        else:
            self._post(signal, _encoded(signal, [_without_bulk(items[0])]))
            self._warn_once("took one of the spans or log records only without its largest values.")

    def _post(self, signal: Signal, body: bytes) -> None:

        reply = self._exchange(signal, gzip.compress(body, compresslevel=1))
        if reply.status == 404 and signal == "logs":
            self._warn_once("takes no log records, so content that comes as those is missing.")
        elif reply.status >= 300:
            raise self._failure(reply.status, self.redactor.text(failure_message(reply.data)))
        elif "html" in reply.headers.get("content-type", ""):
            raise StoreUnavailable(f"{self._endpoint.name} answered with a web page: check the store's URL.")
        else:
            rejected, message = partial_success(reply.data)
            if rejected or message:
                self._warn_once(f"left out some {signal}: {message}" if rejected else f"warns: {message}")

    def _failure(self, status: int, message: str) -> TrajectoryError:
        name = self._endpoint.name
        # A Collector gives 400 where the specification has 413.
        if status == 413 or (status == 400 and "too large" in message):
            return TooLarge(f"{name} refuses even the smallest request as too large.")
        if status in (400, 500) and message:  # with no OTLP status, it is not the receiver that spoke
            return FormatError(f"{name} refused the data ({status}). {message}")
        setting = "OTEL_TRAJECTORY_TOKEN" if status in (401, 403) else "the store's URL"
        return StoreUnavailable(f"{name} answered {status}: check {setting}. {message}")

    def _exchange(self, signal: Signal, body: bytes) -> BaseHTTPResponse:
        """The first reply that is not a request to retry. Pauses double, and honour `Retry-After`."""
        deadline, backoff = time.monotonic() + RETRYING_SECONDS, FIRST_PAUSE_SECONDS
        failure = StoreUnavailable(f"{self._endpoint.name} is busy, and has asked us to wait.")
        while self._quiet_until < deadline and not self._closed.wait(self._quiet_until - time.monotonic()):
            asked = 0.0
            try:
                reply = self._endpoint.request("POST", f"/v1/{signal}", body, HEADERS)
            except StoreUnavailable as error:
                failure = error
            else:
                if reply.status not in RETRYABLE:
                    return reply
                failure = StoreUnavailable(f"{self._endpoint.name} is busy or failing ({reply.status}).")
                asked = _retry_after(reply)
            self._quiet_until = time.monotonic() + asked + backoff * random.uniform(0.5, 1)
            backoff *= 2
        raise failure

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(message)
            logger.warning("otel-trajectory: %s %s", self._endpoint.name, message)


def _encoded(signal: Signal, items: list[Any]) -> bytes:
    from otel_trajectory.otlp.protobuf import encode_protobuf

    return encode_protobuf(Batch(spans=items) if signal == "traces" else Batch(logs=items), signal)


def _parts(items: list[Any], count: int) -> Iterator[list[Any]]:
    size = math.ceil(len(items) / count)
    return (items[start : start + size] for start in range(0, len(items), size))


def _retry_after(reply: BaseHTTPResponse) -> float:
    try:
        return min(Retry().get_retry_after(reply) or 0, MAX_PAUSE_SECONDS)
    except InvalidHeader:
        return 0


def _without_bulk(item: Span | Log) -> Span | Log:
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
