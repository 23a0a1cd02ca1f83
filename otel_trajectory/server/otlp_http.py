"""OTLP/HTTP: `/v1/traces` and `/v1/logs`."""

from __future__ import annotations

import asyncio
import io
from contextlib import aclosing
from functools import partial
from typing import get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from otel_trajectory.otlp.protobuf import Signal
from otel_trajectory.server.otlp import DECOMPRESSORS, OtlpRequest, RequestLimiter, check_size
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.server.responses import JSON, PROTOBUF, media_type, otlp_response

# The HTTP server has buffered this much of every request anyway, so small ones need never wait for room.
SMALL_REQUEST_BYTES = 64 * 1024
# A larger one may be keeping others out, so its sender may not fall silent for longer than this.
CHUNK_TIMEOUT_SECONDS = 5


def otlp_routes(receiver: Receiver) -> list[BaseRoute]:
    return [
        Route(f"/v1/{signal}", partial(_export, receiver, signal), methods=["POST"])
        for signal in get_args(Signal)
    ]


async def _export(receiver: Receiver, signal: Signal, http: Request) -> Response:
    if media_type(http) not in (JSON, PROTOBUF):
        raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}.")
    encoding = http.headers.get("content-encoding", "").lower() or "identity"
    if encoding not in DECOMPRESSORS:
        known = ", ".join(DECOMPRESSORS)
        raise HTTPException(415, f"Content-Encoding must be one of {known}.", {"accept-encoding": known})
    request = OtlpRequest(signal, is_json=media_type(http) == JSON, encoding=encoding)
    return otlp_response(http, await receiver.receive(request, partial(_read_body, http)))


async def _read_body(http: Request, request: OtlpRequest, limiter: RequestLimiter) -> bytes:
    declared = int(http.headers.get("content-length", 0))
    check_size(declared)
    with io.BytesIO() as body:
        async with aclosing(http.stream()) as chunks:
            while True:
                if is_large := max(declared, request.bytes_read) > SMALL_REQUEST_BYTES:
                    await limiter.wait_for_room(request)
                async with asyncio.timeout(CHUNK_TIMEOUT_SECONDS if is_large else None):
                    chunk = await anext(chunks, b"")
                if not chunk:
                    return body.getvalue()
                request.bytes_read += body.write(chunk)
                check_size(request.bytes_read)
