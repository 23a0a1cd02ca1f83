"""What judging costs, and the cap that it never passes."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from otel_trajectory.folding.prices import cost_of
from otel_trajectory.folding.running_totals import assumed_cost
from otel_trajectory.model.record import Tokens
from otel_trajectory.settings import Settings

MAX_REPLY_TOKENS = 8192  # a reasoning model's thinking counts too
_MIN_REPLY_TOKENS = 1024


class CapReached(Exception):
    """The next call could pass the cap."""


def listed_cost(tokens: Tokens | None, model: str, settings: Settings) -> float | None:
    return cost_of(tokens, model, None, time.time_ns(), settings.prices) if tokens else None


def cautious_cost(tokens: Tokens, model: str, settings: Settings) -> float:
    """The listed cost, or for a model with no known price what a budget would assume."""
    cost = listed_cost(tokens, model, settings)
    return assumed_cost(tokens.input, tokens.output) if cost is None else cost


@dataclass
class Reservation:
    """Money set aside for some calls. What is not given back as `unused` counts as spent."""

    usd: float
    reply_tokens: int
    unused: float = 0.0


class SpendingCap:
    """Sets aside the most that calls could cost before they are made. Safe to share between threads.

    `on_change` is told what has been spent or set aside so far.
    """

    def __init__(
        self,
        usd: float | None,
        model: str,
        settings: Settings,
        on_change: Callable[[float], None] | None = None,
    ) -> None:
        self._cap, self._model, self._settings = math.inf if usd is None else usd, model, settings
        self._on_change = on_change
        self._changed = threading.Condition()
        self._in_progress = 0
        self.spent = 0.0

    def cost(self, tokens: Tokens) -> float:
        return cautious_cost(tokens, self._model, self._settings)

    @contextmanager
    def reserve(self, inputs: list[int]) -> Iterator[Reservation]:
        """Reserve for one call with each of these most input tokens. Raises `CapReached`."""

        def most(reply_tokens: int) -> float:
            return sum(self.cost(Tokens(tokens, reply_tokens)) for tokens in inputs)

        with self._changed:
            reply_tokens = MAX_REPLY_TOKENS
            self._changed.wait_for(lambda: not self._in_progress or self._fits(most(reply_tokens)))
            while not self._fits(most(reply_tokens)):
                if (reply_tokens := reply_tokens // 2) < _MIN_REPLY_TOKENS:
                    raise CapReached
            self._add(most(reply_tokens))
            self._in_progress += 1
        reservation = Reservation(most(reply_tokens), reply_tokens)
        try:
            yield reservation
        finally:
            with self._changed:
                self._in_progress -= 1
                self._changed.notify_all()
                self._add(-reservation.unused)

    def _fits(self, usd: float) -> bool:
        return self.spent + usd <= self._cap

    def _add(self, usd: float) -> None:
        self.spent += usd
        if self._on_change:
            self._on_change(self.spent)
