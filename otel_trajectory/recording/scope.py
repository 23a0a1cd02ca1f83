"""The run that the calling code belongs to, as OpenTelemetry's context carries it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from opentelemetry import baggage
from opentelemetry.context import Context, create_key, get_current, set_value

from otel_trajectory import semconv
from otel_trajectory.host.generator_context import generator_blocks, rejoin_generator
from otel_trajectory.recording.interception import Interceptor, active_interceptor

if TYPE_CHECKING:  # `install` does not load the fold's package
    from otel_trajectory.folding.meter import UsageMeter

SCOPE_KEY = create_key("trajectory-scope")
ID_KEYS = (semconv.RUN_ID, semconv.ATTEMPT_ID, semconv.SUBRUN_ID)
MAX_ID_LENGTH = 200
_GENAI_KEYS = (
    *("gen_ai.", "llm.", "openinference.", "traceloop.", "ai.", "mcp.", "input.value", "output.value"),
    *("gcp.vertex.agent.", "pydantic_ai.", "langsmith.", "langfuse.", "mlflow.", "lmnr.", "request_data"),
)


class SpanExtras:
    """The attributes that the recorder adds to a span on its way to the store, and the meter that counts it.

    The SDK's limits do not apply to these attributes, and no other exporter sees them.
    """

    __slots__ = ("_meter", "attributes", "is_own", "status_message")

    def __init__(self, attributes: dict[str, Any], meter: UsageMeter | None, is_own: bool = False) -> None:
        self.attributes, self.status_message = attributes, ""
        self.is_own = is_own
        """Whether our own API made the span, in which case these have all that the SDK may have cut."""
        # A span that never ends leaves its extras behind, which must not keep a finished run's meter.
        self._meter = None if meter is None else weakref.ref(meter)

    @property
    def meter(self) -> UsageMeter | None:
        return None if self._meter is None else self._meter()


class Scope:
    """A run's ids. The other arguments are given only if the run was opened in this process."""

    __slots__ = ("attempt", "extras", "ids", "interceptor", "takes_sub_runs")

    def __init__(
        self,
        ids: dict[str, str],
        attempt: object = None,
        meter: UsageMeter | None = None,
        interceptor: Interceptor | None = None,
    ) -> None:
        self.ids, self.interceptor = ids, interceptor
        self.extras = SpanExtras(ids, meter)
        self.attempt = attempt
        """Read it with `attempt.attempt_of`, which knows its type."""
        self.takes_sub_runs = True
        """False once the run has stopped: its context can outlive it, in a worker that it started."""

    @property
    def run_id(self) -> str:
        return self.ids[semconv.RUN_ID]

    def carried(self) -> Scope:
        """A copy to pass elsewhere on purpose, which takes sub-runs even after its run has stopped."""
        return Scope(self.ids, self.attempt, self.extras.meter, self.interceptor)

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
    are_valid = all(0 < len(id_) <= MAX_ID_LENGTH and id_.isprintable() for id_ in ids.values())
    return Scope(ids) if semconv.RUN_ID in ids and are_valid else None


def current_interceptor(scope: Scope | None) -> Interceptor | None:
    """The active interceptor, or else the run's, for threads that have OpenTelemetry's context alone."""
    return active_interceptor.get() or (scope.interceptor if scope else None)


def has_genai_keys(attributes: Any) -> bool:
    """Whether these are the attributes of an agent's, a model's or a tool's span or event."""
    return attributes is not None and any(map(_is_genai_key, attributes))


@lru_cache(maxsize=4096)
def _is_genai_key(key: object) -> bool:
    return str(key).startswith(_GENAI_KEYS)
