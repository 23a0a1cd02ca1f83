"""The declaration that each framework's module makes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.model.record import Record, Stop
from otel_trajectory.model.span import Log, Span, SpanEvent

Quirk = Callable[[Span, Record], list[Record] | None]
"""Amends the record that a dialect has read from a span, and may return further records."""

LogReader = Callable[[Log], list[Record] | None]
"""The records that a producer's own event gives, or `None` if the log record is not one of those."""


class ErrorRule(Struct, frozen=True):
    """An exception that is no failure. `message` is a pattern that the start of its message must match."""

    name: str | None  # of its class; `None` for an error that is reported without one
    stop: Stop
    message: str = ""

    def stop_for(self, name: str | None, message: str | None) -> Stop | None:
        """The stop, with the exception's message, if this rule is for that exception."""
        if name != self.name or not re.match(self.message, (message or "")[:200], re.S):
            return None
        return Stop(self.stop.reason, self.stop.cause, message)


class BuiltinTool(Struct, frozen=True):
    """A tool that the framework itself offers to the model, to hand off or to give the answer."""

    purpose: Literal["answer", "handoff"]
    name: str  # a pattern for the whole name; a group `agent` is the agent that takes over
    description: str | None  # a pattern for the start of the stock description, if it has one
    parameters: tuple[str, ...] | None = None  # all that it may have; `None` if the user chooses them
    fixed_name: str | None = None  # its name, if that does not depend on the user's agents or types
    may_be_described: bool = False  # the user's own text may replace the stock description
    agent_parameter: str | None = None  # the parameter that names the agent that takes over

    def accepts(self, parameters: Iterable[str]) -> bool:
        return self.parameters is None or set(parameters) <= set(self.parameters)

    def is_defined_by(self, description: str | None, schema: Any) -> bool:
        """Whether an offered tool has the stock description, and no parameter that this one lacks."""
        if self.description is None or not description or not re.match(self.description, description[:500]):
            return False
        properties = schema.get("properties") if isinstance(schema, dict) else None
        return self.accepts(properties if isinstance(properties, dict) else ())


class Framework(Struct, frozen=True, kw_only=True):
    """One framework's exact names and quirks. Patterns are text, so that importing them compiles nothing."""

    # A part of the name of each of its instrumentation scopes, with that scope's quirk. The first match wins.
    scopes: Mapping[str, Quirk | None] = {}
    log_scopes: Mapping[str, LogReader] = {}  # likewise, for its log records
    prompt_event: str | None = None  # the event that begins a run, if the later ones do not name that run
    # Readers of its own span events. Each is given the event, its span and the span's record.
    span_events: Mapping[str, Callable[[SpanEvent, Span, Record], Record]] = {}

    packages: tuple[str, ...] = ()  # the top-level packages that define its exceptions
    errors: tuple[ErrorRule, ...] = ()  # the first match wins
    control_flow: tuple[str, ...] = ()  # exceptions that only pass control on
    finish_reasons: Mapping[str, Stop] = {}
    limit_answers: tuple[str, ...] = ()  # how the sentences begin that it returns at its step limit
    limit_prompt: str | None = None  # a pattern for its request that the model sum up at that limit

    tools: tuple[BuiltinTool, ...] = ()
    is_handoff_result: Callable[[str, dict[str, Any]], bool] | None = None  # given the tool's name too
    answer_result: str | None = None  # a pattern for the result of an answer tool that the user names
    answer_keys: tuple[str, ...] = ()  # the lone arguments in which its answer tool wraps a plain answer
    answer_scaffolding: str | None = None  # a pattern for what its prompt has a model write before an answer
    printed_result: str | None = None  # a pattern for its result object, printed in place of the result
    needs_mending: bool = False  # its replies lack their calls, or its usage is a running total
    item_id_prefixes: tuple[str, ...] = ()  # of the ids that its emitters give in place of a call's id

    def emits(self, scope: str) -> bool:
        return any(name in scope for name in self.scopes)

    def defines(self, module: str) -> bool:
        """Whether an exception from this module may be one of its own. An unknown module is empty."""
        return not module or module.partition(".")[0] in self.packages
