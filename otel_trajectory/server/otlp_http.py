"""OTLP/HTTP."""

from __future__ import annotations

import asyncio
import io
from contextlib import aclosing
from functools import partial
from typing import get_args

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from otel_trajectory.otlp.protobuf import Signal
from otel_trajectory.server.otlp import DECOMPRESSORS, Export, refuse_oversized
from otel_trajectory.server.receiver import READING_SECONDS, Admission, Receiver, Ticket

JSON, PROTOBUF = "application/json", "application/x-protobuf"

# The HTTP server has buffered this much of every request anyway, so small ones need never wait for room.
UNMETERED_BYTES = 64 * 1024
# A larger one may be keeping others out, so its sender may not fall silent for longer than this.
SILENT_SECONDS = 5


def otlp_routes(receiver: Receiver) -> list[BaseRoute]:
    return [
        Route(f"/v1/{signal}", partial(_export, receiver, signal), methods=["POST"])
        for signal in get_args(Signal)
    ]


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def status_response(request: Request, refusal: HTTPException) -> Response:
    known = refusal.status_code != 404
    message = refusal.detail if known else "This server takes /v1/traces and /v1/logs."
    return _in_kind(request, Status(message=message), refusal.status_code)


async def _export(receiver: Receiver, signal: Signal, request: Request) -> Response:
    if media_type(request) not in (JSON, PROTOBUF):
        raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}.")
    encoding = request.headers.get("content-encoding", "").lower() or "identity"
    if encoding not in DECOMPRESSORS:
        accepted = ", ".join(DECOMPRESSORS)
        raise HTTPException(
            415, f"Content-Encoding must be one of {accepted}.", {"accept-encoding": accepted}
        )
    is_json = media_type(request) == JSON
    async with receiver.admission.ticket() as ticket:
        export = Export(signal, await _body(request, receiver.admission, ticket), is_json, encoding)
        return _in_kind(request, await receiver.store(export))


async def _body(request: Request, admission: Admission, ticket: Ticket) -> bytes:
    declared = int(request.headers.get("content-length", 0))
    refuse_oversized(declared)
    with io.BytesIO() as body:
        async with asyncio.timeout(READING_SECONDS), aclosing(request.stream()) as chunks:
            while True:
                if is_large := max(declared, ticket.size) > UNMETERED_BYTES:
                    await admission.room_for(ticket)
                async with asyncio.timeout(SILENT_SECONDS if is_large else None):
                    chunk = await anext(chunks, b"")
                if not chunk:
                    return body.getvalue()
                admission.charge(ticket, body.write(chunk))
                refuse_oversized(ticket.size)


def _in_kind(request: Request, message: Message, status: int = 200) -> Response:
    if media_type(request) == JSON:
        return Response(MessageToJson(message, indent=None), status, media_type=JSON)
    return Response(message.SerializeToString(), status, media_type=PROTOBUF)
