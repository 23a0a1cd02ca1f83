"""What routes share: ids in paths, responses in JSON and protobuf, and the status of each kind of error."""

from __future__ import annotations

from asyncio import CancelledError
from typing import Any
from urllib.parse import quote

import msgspec
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from starlette.convertors import Convertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from otel_trajectory.errors import RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.otlp.limits import TooMany
from otel_trajectory.server.monitoring import log_fault

JSON, PROTOBUF = "application/json", "application/x-protobuf"
READING_METHODS = ("GET", "HEAD")
RETRY_SECONDS = 1


class TextConvertor(Convertor[str]):
    """`{run_id:text}` at the end of a route. Starlette's own `path` stops at a line break."""

    regex = "(?s:.*)"

    def convert(self, value: str) -> str:
        return value

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("text", TextConvertor())


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type=JSON)


def otlp_response(request: Request, message: Message, status: int = 200) -> Response:
    """The message in the request's own encoding."""
    if media_type(request) == JSON:
        return Response(MessageToJson(message, indent=None), status, media_type=JSON)
    return Response(message.SerializeToString(), status, media_type=PROTOBUF)


def http_error(error: BaseException) -> HTTPException:
    """The status and message for an error. An unexpected one is logged, and its message withheld."""
    match error:
        case HTTPException():
            return error
        case CancelledError():  # left to uvicorn it would be a 500, which senders do not retry
            return HTTPException(503, "The server is stopping.")
        case RunNotFound():
            return HTTPException(404, str(error))
        case StoreUnavailable():
            return HTTPException(503, str(error))
        case TooMany():
            return HTTPException(413, f"The request has {error}. Send smaller batches.")
        case TrajectoryError():
            return HTTPException(400, str(error))
    log_fault(error)
    return HTTPException(500, f"The server failed with {type(error).__name__}. Its log says where.")
