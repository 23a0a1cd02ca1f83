"""Which run the code at hand belongs to, as OpenTelemetry's context carries it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry import baggage
from opentelemetry.context import Context, create_key, get_current, set_value

from otel_trajectory import semconv
from otel_trajectory.recording.host.generator_context import generator_blocks, rejoin_generator

if TYPE_CHECKING:
    from otel_trajectory.folding.meter import UsageMeter
    from otel_trajectory.recording.attempt import ActiveAttempt

SCOPE_KEY = create_key("trajectory-scope")
ID_KEYS = (semconv.RUN_ID, semconv.ATTEMPT_ID, semconv.SUBRUN_ID)
MAX_ID_LENGTH = 200


class SpanExtras:
    """What the recorder adds to a span on its way to the store, and the ledger that it counts towards.

    The SDK's limits do not apply to these attributes, and no other exporter sees them.
    """

    __slots__ = ("_meter", "attributes", "status_message")

    def __init__(self, attributes: dict[str, Any], meter: UsageMeter | None) -> None:
        self.attributes = attributes
        self.status_message = ""
        # A span that never ends leaves its note behind, which must not keep a finished run's accounts.
        self._meter = None if meter is None else weakref.ref(meter)

    @property
    def meter(self) -> UsageMeter | None:
        return None if self._meter is None else self._meter()


class Scope:
    """A run's ids, and its `ActiveAttempt` if that was opened in this process."""

    __slots__ = ("attempt", "handed_over", "ids", "note")

    def __init__(
        self, ids: dict[str, str], attempt: ActiveAttempt | None = None, *, handed_over: bool = False
    ) -> None:
        self.ids = ids
        self.attempt = attempt
        self.note: SpanExtras = SpanExtras(ids, attempt.meter if attempt else None)
        self.handed_over = handed_over
        """It was passed on purpose, so it takes sub-runs even after its run has stopped."""

    @property
    def run_id(self) -> str:
        return self.ids[semconv.RUN_ID]

    def added_to(self, context: Context) -> Context:
        """`context` with this scope in it, and its ids in baggage."""
        for key in ID_KEYS:
            if key in self.ids:
                context = baggage.set_baggage(key, self.ids[key], context)
            else:
                context = baggage.remove_baggage(key, context)
        return set_value(SCOPE_KEY, self, context)


def current_scope(context: Context | None = None, *, trust_baggage: bool = False) -> Scope | None:
    """The scope in `context`, or else in the current one. Baggage alone counts only if it is trusted."""
    scope: Any = None if context is None else context.get(SCOPE_KEY)
    if scope is None:
        scope = get_current().get(SCOPE_KEY)
    if scope is None and generator_blocks:
        scope = rejoin_generator().get(SCOPE_KEY)
    if scope is None and trust_baggage:
        scope = scope_from_baggage(baggage.get_all(context))
    return scope  # type: ignore[no-any-return]


def scope_from_baggage(entries: Mapping[str, object]) -> Scope | None:
    """The run that incoming baggage names, unless an id in it is too long or holds control characters."""
    ids = {key: str(entries[key]) for key in ID_KEYS if key in entries}
    if semconv.RUN_ID in ids and all(
        0 < len(id_) <= MAX_ID_LENGTH and id_.isprintable() for id_ in ids.values()
    ):
        return Scope(ids, handed_over=True)
    return None
