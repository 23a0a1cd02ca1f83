"""A bound on the memory that requests hold while they are read and wait for the store."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from otel_trajectory.server.metrics import Metrics

MOST_REQUESTS = 128
MOST_BYTES = 8 * 1024 * 1024
READING_SECONDS = 30


@dataclass(eq=False)
class Ticket:
    """The bytes that one request has read."""

    size: int = 0


class Admission:
    """Once `MOST_BYTES` are held, one request at a time reads on, and flow control holds the rest back.

    A request's size is often not known beforehand, so it cannot be reserved. Letting one through means
    that half-read requests never all wait for each other.
    """

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._requests = self._held = 0
        self._let_through: Ticket | None = None
        self._someone_left = asyncio.Event()

    @asynccontextmanager
    async def ticket(self) -> AsyncIterator[Ticket]:
        if self._requests >= MOST_REQUESTS:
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
        while self._held >= MOST_BYTES and self._let_through is not ticket:
            if self._let_through is None:
                self._let_through = ticket
            else:
                await self._someone_left.wait()
