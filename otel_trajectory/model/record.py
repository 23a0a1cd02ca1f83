"""What one span or log record meant: the thing that is stored.

Records are stored as JSON under these field names, with defaults left out. A released field is therefore
never renamed or given a new meaning; adding one with a default needs no migration. Values typed `Any`
are plain JSON values.
"""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.model.budget import Budget

RecordKind = Literal[
    "skeleton",  # infrastructure, kept only for its place in the tree
    "group",  # a framework's own structure (a node, a turn), which may hint at what happened below it
    "start",
    "run",
    "heartbeat",
    "agent",
    "model",
    "tool_start",
    "tool",
    "event",
    "content",  # messages that came as a log record, for the span of the same id
    "gap",
    "label",
    "frozen",  # what is left of a sampled-out run: its trajectory without content, in `result`
]


class Part(Struct, omit_defaults=True, gc=False):
    """The encoding options that a record and everything inside it share."""


class ToolCall(Part):
    name: str
    arguments: Any = None
    id: str | None = None
    irreversible: bool = False


class Message(Part):
    """One turn. A `tool` message is one call's result, in `result`, and names that call."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str | None = None
    reasoning: str | None = None
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    name: str | None = None
    result: Any = None
    failed: bool = False


class ToolDefinition(Part):
    name: str
    description: str | None = None
    parameters: Any = None
    irreversible: bool = False


class Prompt(Part):
    """What a model or an agent was given.

    Dialects fill in `system`, `tools` and `messages`. The pipeline then stores repeated history once: a
    prompt that `extends` the one with that `id` has its `system` and `tools`, and its first `kept` messages
    followed by these. Equal ids mean equal content, so any record of the run with that id will do.
    """

    system: str | None = None
    tools: tuple[ToolDefinition, ...] = ()
    messages: tuple[Message, ...] = ()
    id: str | None = None
    extends: str | None = None
    kept: int = 0


class Tokens(Part):
    """`input` includes cache reads and writes, and `output` includes reasoning."""

    input: int | None = None
    output: int | None = None
    cached_input: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Failure(Part):
    type: str | None = None
    message: str | None = None


class Ending(Part):
    reason: Literal["goal_achieved", "budget_exhausted", "error", "interrupted", "unknown"]
    cause: str | None = None
    message: str | None = None
    declared: bool = False


class Record(Part):
    kind: RecordKind
    trace_id: str
    span_id: str
    parent_id: str | None = None
    start: int = 0
    end: int = 0
    links: tuple[tuple[str, str], ...] = ()  # (trace id, span id)

    run_id: str | None = None
    attempt_id: str | None = None
    subrun_id: str | None = None

    name: str | None = None  # of the agent, tool, event or label
    conversation_id: str | None = None
    attributes: dict[str, Any] | None = None
    failure: Failure | None = None
    gaps: tuple[tuple[str, str], ...] = ()  # (kind, sentence)
    pseudonyms: tuple[str, ...] = ()  # each one that stands anywhere in this record, noted by the redactor

    task: str | None = None
    budget: Budget | None = None
    ending: Ending | None = None
    answer: str | None = None

    model: str | None = None
    requested_model: str | None = None
    provider: str | None = None
    response_id: str | None = None
    prompt: Prompt | None = None
    reply: Message | None = None
    finish_reason: str | None = None
    tokens: Tokens | None = None
    cost_usd: float | None = None

    call: ToolCall | None = None
    result: Any = None  # a tool's observation, or a label's value
