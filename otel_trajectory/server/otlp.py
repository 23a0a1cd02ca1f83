"""An OTLP request over either transport: the limits on reading it, and its decoding."""

from __future__ import annotations

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from otel_trajectory.errors import FormatError
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.protobuf import Signal, decode_protobuf
from otel_trajectory.server.monitoring import ServerMetrics

MAX_REQUEST_BYTES = 64 * 1024 * 1024
MAX_WAITING_REQUESTS = 128
MAX_WAITING_BYTES = 8 * 1024 * 1024


@dataclass(eq=False)
class OtlpRequest:
    """One export request. Decoding drops `body`, which frees it if the caller has kept no reference."""

    signal: Signal
    body: bytes = b""
    is_json: bool = False
    encoding: str = "identity"
    is_from_file: bool = False  # sent by `ingest`, so its spans keep their own times
    bytes_read: int = 0
    bytes_decoded: int = 0

    def decode(self) -> Batch:
        try:
            data = DECOMPRESSORS[self.encoding](self.body) if self.body else b""
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise FormatError(f"The body is not {self.encoding} data, or it was cut short.") from None
        self.body, self.bytes_decoded = b"", len(data)
        check_size(len(data))
        return decode_json(data) if self.is_json and data else decode_protobuf(data, self.signal)


def check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise HTTPException(413, "A request may be at most 64 MiB, also after decompression.")


def _gunzip(body: bytes) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        return file.read(MAX_REQUEST_BYTES + 1)


def _inflate(body: bytes) -> bytes:
    stream = zlib.decompressobj()
    data = stream.decompress(body, MAX_REQUEST_BYTES + 1)
    if not stream.eof and len(data) <= MAX_REQUEST_BYTES:
        raise EOFError
    return data


DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"identity": bytes, "gzip": _gunzip, "deflate": _inflate}


class RequestLimiter:
    """Bounds the number of requests being read or stored, and the bytes that they hold.

    A request's size is often unknown beforehand, so it cannot be reserved. At `MAX_WAITING_BYTES`, one
    request is exempt and reads on while flow control holds the rest back, so half-read requests never all
    wait for each other.
    """

    def __init__(self, metrics: ServerMetrics) -> None:
        self._requests: set[OtlpRequest] = set()
        self._exempt: OtlpRequest | None = None
        self._request_ended = asyncio.Event()
        metrics.waiting_requests.set_function(lambda: len(self._requests))
        metrics.waiting_bytes.set_function(self._bytes_held)

    @contextmanager
    def counting(self, request: OtlpRequest) -> Iterator[None]:
        """Count the request and its `bytes_read` for the block. Raises 503 if there are too many."""
        if len(self._requests) >= MAX_WAITING_REQUESTS:
            raise HTTPException(503, "Too many requests are waiting for the store.")
        self._requests.add(request)
        try:
            yield
        finally:
            self._requests.remove(request)
            if self._exempt is request:
                self._exempt = None
            self._request_ended.set()
            self._request_ended = asyncio.Event()

    async def wait_for_room(self, request: OtlpRequest) -> None:
        """Return once the request may read more."""
        while self._exempt is not request and self._bytes_held() >= MAX_WAITING_BYTES:
            if self._exempt is None:
                self._exempt = request
            else:
                await self._request_ended.wait()

    def _bytes_held(self) -> int:
        return sum(request.bytes_read for request in self._requests)
