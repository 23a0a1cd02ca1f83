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
    """One request's place in line, and the bytes that it has read."""

    size: int = 0


class Admission:
    """Once `MOST_BYTES` are held, only the oldest request reads on, and flow control holds the others back.

    A request's size is often not known beforehand, so it cannot be reserved. Letting the oldest through
    means that half-read requests never wait for each other.
    """

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._line: list[Ticket] = []
        self._held = 0
        self._someone_left = asyncio.Event()

    @asynccontextmanager
    async def ticket(self) -> AsyncIterator[Ticket]:
        if len(self._line) >= MOST_REQUESTS:
            raise HTTPException(503, "Too many requests are waiting for the store.")
        ticket = Ticket()
        self._line.append(ticket)
        self._metrics.waiting.add(1)
        try:
            yield ticket
        except TimeoutError:
            raise HTTPException(503, "The request was not read and stored in time.") from None
        finally:
            self._line.remove(ticket)
            self._metrics.waiting.add(-1)
            self.charge(ticket, -ticket.size)
            self._someone_left.set()
            self._someone_left = asyncio.Event()

    def charge(self, ticket: Ticket, size: int) -> None:
        ticket.size += size
        self._held += size
        self._metrics.waiting_bytes.add(size)

    async def room_for(self, ticket: Ticket) -> None:
        while self._held >= MOST_BYTES and ticket is not self._line[0]:
            await self._someone_left.wait()
