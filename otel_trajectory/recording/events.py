"""The steps of a run that are neither model nor tool calls. Each is a short span, written at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, Literal

from opentelemetry.context import get_current

from otel_trajectory import semconv
from otel_trajectory.dialects.values import amount
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.recording.attempt import ActiveAttempt
from otel_trajectory.recording.scope import current_scope
from otel_trajectory.recording.spans import RecordedSpan
from otel_trajectory.recording.values import plain, plain_text

_boundary = ErrorBoundary("recording an event")


class Events(ABC):
    """The event methods of a `Run`. They may be called from any thread, and never raise."""

    @abstractmethod
    def _placed(self) -> ActiveAttempt: ...

    def user(self, message: object) -> None:
        """Something that the user said after giving the task."""
        with _boundary, self._step(semconv.KIND_USER) as span:
            span.set_text(semconv.EVENT_MESSAGE, message)

    def cache_hit(
        self,
        name: str,
        value: object = None,
        *,
        as_of: datetime | float | None = None,
        max_age: timedelta | float | None = None,
    ) -> None:
        """An answer that came from a cache: what it was, when it was last true and how old it may be."""
        with _boundary, self._step(semconv.KIND_CACHE_HIT, name) as span:
            if value is not None:
                span.set_json(semconv.TOOL_RESULT, plain(value))
            set_data_age(span, as_of, max_age)

    def guardrail(self, name: str, allowed: bool, message: str | None = None) -> None:
        """A check on content, and whether it let the run go on."""
        self._decision(semconv.KIND_GUARDRAIL, name, allowed, message)

    def policy(self, name: str, allowed: bool, message: str | None = None) -> None:
        """A check of an action against a rule, and whether it was allowed."""
        self._decision(semconv.KIND_POLICY, name, allowed, message)

    def approval(
        self,
        name: str,
        decision: Literal["requested", "granted", "denied"] = "requested",
        *,
        by: str | None = None,
        call_id: str | None = None,
        message: str | None = None,
    ) -> None:
        """A request for, or a decision on, a call of the tool `name`."""
        with _boundary, self._step(semconv.KIND_APPROVAL, name) as span:
            if decision not in ("requested", "granted", "denied"):
                span.recorder.warn_once(
                    "otel-trajectory knows only the decisions requested, granted and denied."
                )
            span.set_label(semconv.EVENT_DECISION, decision)
            span.set_label(semconv.TOOL_CALL_ID, call_id)
            span.set_text(semconv.EVENT_BY, by)
            span.set_text(semconv.EVENT_MESSAGE, message)

    def cost(self, name: str, usd: float) -> None:
        """Money spent on something other than a model. It counts towards the total and the budget."""
        with _boundary, self._step(semconv.KIND_COST, name) as span:
            span.set(semconv.COST_USD, amount(plain(usd)))

    def event(
        self, name: str, message: str | None = None, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Anything else that belongs in the story."""
        with _boundary, self._step(semconv.KIND_EVENT, name) as span:
            span.set_text(semconv.EVENT_MESSAGE, message)
            span.set_user_attributes(plain(attributes or {}))

    def _decision(self, kind: str, name: str, allowed: bool, message: str | None) -> None:
        with _boundary, self._step(kind, name) as span:
            span.set(semconv.EVENT_ALLOWED, bool(allowed))
            span.set_text(semconv.EVENT_MESSAGE, message)

    @contextmanager
    def _step(self, kind: str, name: object = None) -> Iterator[RecordedSpan]:
        """A span under the current one if that is this run's, and otherwise under the run's own."""
        attempt, around = self._placed(), current_scope()
        context = get_current() if around is not None and around.attempt is attempt else attempt.context
        label = None if name is None else attempt.recorder.label(plain_text(name))
        attributes = {semconv.KIND: kind, semconv.EVENT_NAME: label}
        span = RecordedSpan(
            attempt.recorder, f"{kind} {label}" if label else kind, attributes, attempt.scope, context
        )
        try:
            yield span
        finally:
            span.end()


def set_data_age(
    span: RecordedSpan, as_of: datetime | float | None, max_age: timedelta | float | None
) -> None:
    """A number is seconds, since the epoch for `as_of`. A time with no zone is local."""
    if isinstance(as_of, int | float):
        as_of = datetime.fromtimestamp(as_of).astimezone()
    span.set_label(semconv.DATA_AS_OF, as_of.astimezone() if isinstance(as_of, datetime) else as_of)
    span.set(semconv.DATA_MAX_AGE, amount(plain(max_age)))
