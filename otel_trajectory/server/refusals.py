"""The status that each kind of failure gets. OTLP/gRPC translates the same ones into its codes."""

from __future__ import annotations

from asyncio import CancelledError

from starlette.exceptions import HTTPException

from otel_trajectory.errors import RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.formats.limits import TooMany
from otel_trajectory.server.log import log_fault

RETRY_SECONDS = 1


def refusal_of(error: BaseException) -> HTTPException:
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
