"""The record: what a dialect read from one span or log record, and what the store keeps.

Records are stored as JSON under these field names, with defaults left out. A released field is therefore
never renamed or given a new meaning; adding one with a default needs no migration. Values typed `Any`
are plain JSON values.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

PSEUDONYM = re.compile(r"\[(?P<kind>[a-z][a-z0-9_]{0,31}):(?P<key_id>[0-9a-f]{4}):(?P<digest>[0-9a-f]{12})\]")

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
    "content",  # a whole prompt or reply that came as a log record, for the span of the same id
    "gap",
    "label",
    "frozen",  # the stub of a sampled-out run: its trajectory without content, in `result`
]
# A label record with no name and one of these sources holds a judgement or a failure class in `result`.
JUDGEMENT, FAILURE_CLASS = "judgement", "failure_class"
Status = Literal["ok", "failed", "not_run", "unfinished"]

Role = Literal["system", "user", "assistant", "tool"]
ROLES: dict[object, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "tool": "tool",
    "function": "tool",
}
"""What chat messages commonly call each role."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """What a run may spend over all its attempts and sub-runs. `None` is no limit.

    `steps` counts model and tool calls, `tokens` input and output, and `seconds` working time, not waiting.
    """

    steps: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None


class RecordPart(Struct, omit_defaults=True, gc=False):
    """The encoding options that a record and everything inside it share."""


class ToolCall(RecordPart):
    name: str
    arguments: Any = None
    id: str | None = None
    irreversible: bool = False
    purpose: Literal["answer", "handoff", "retrieval"] | None = None  # from its span, or settled by the fold


class Message(RecordPart):
    """One turn. A `tool` message is one call's result, in `result`, and names that call."""

    role: Role
    text: str | None = None
    reasoning: str | None = None
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    name: str | None = None
    result: Any = None
    failed: bool = False
    denied: bool = False
    hosted: tuple[Message, ...] = ()  # results of tools that the provider ran for a reply, each with its call


class ToolDefinition(RecordPart):
    name: str
    description: str | None = None
    parameters: Any = None
    irreversible: bool = False


class Prompt(RecordPart):
    """What a model or an agent was given.

    Dialects fill in `system`, `tools` and `messages`. The pipeline then stores repeated history once: a
    prompt that `extends` the one with that `id` has its first `kept` messages followed by these, and its
    `system` and `tools` unless it has its own. Equal ids mean equal content, so any record of the run with
    that id will do.
    """

    system: str | None = None
    tools: tuple[ToolDefinition, ...] = ()
    messages: tuple[Message, ...] = ()
    id: str | None = None
    extends: str | None = None
    kept: int = 0

    def completed_by(self, other: Prompt | None) -> Prompt:
        """This prompt, with whatever it lacks taken from another record of the same call."""
        if other is None:
            return self
        return Prompt(self.system or other.system, self.tools or other.tools, self.messages or other.messages)


class Tokens(RecordPart):
    """`input` includes cache reads and writes, and `output` includes reasoning."""

    input: int | None = None
    output: int | None = None
    cached_input: int = 0
    cache_write: int = 0
    reasoning: int = 0
    # These parts of the totals, and these searches, have prices of their own.
    audio_input: int = 0
    audio_output: int = 0
    cached_audio: int = 0
    image_output: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0
    file_searches: int = 0
    tier: str | None = None  # flex, priority, batch or fast, unless it is the standard one

    def detailed_by(self, other: Tokens) -> Tokens:
        """These totals, with the breakdown that another count of the same call has and this one lacks."""
        if other.input != self.input:
            return self
        details = zip(astuple(self)[2:], astuple(other)[2:], strict=True)
        output = other.output if self.output is None else self.output
        return Tokens(self.input, output, *(mine or theirs for mine, theirs in details))


class Failure(RecordPart):
    type: str | None = None
    message: str | None = None


class Stop(RecordPart):
    reason: Literal["goal_achieved", "budget_exhausted", "error", "interrupted", "unknown"]
    cause: str | None = None
    message: str | None = None
    declared: bool = False


class Event(RecordPart):
    """A step that is neither a model call nor a tool call."""

    kind: Literal["user", "cache_hit", "guardrail", "policy", "approval", "escalation", "cost", "event"]
    message: str | None = None
    allowed: bool | None = None
    decision: Literal["requested", "granted", "denied"] | None = None
    by: str | None = None
    call_id: str | None = None


class Feedback(RecordPart):
    """What a label says besides its name and value. `good` is set only if its author stated it."""

    good: bool | None = None
    by: str | None = None
    comment: str | None = None
    step: str | None = None  # the id, or the number, of the step that it is about


class Record(RecordPart):
    kind: RecordKind
    trace_id: str
    span_id: str
    parent_id: str | None = None
    start: int = 0
    end: int = 0
    links: tuple[tuple[str, str], ...] = ()  # (trace id, span id)
    served: bool = False  # answers a remote request, so it ran inside its parent whatever the clocks say
    late: bool = False  # it arrived after its run was sampled out, and is stored without content
    source: str | None = None  # the instrumentation that saw a call, for when two of them did
    partial: bool = False  # it tells part of a call or an agent, which the fold joins to the rest
    position: int | None = None  # set on content that is one message of a prompt; orders those of one time
    step_ids: tuple[str, ...] = ()  # on an imported run: the spans that this copy of its log had

    run_id: str | None = None
    attempt_id: str | None = None
    subrun_id: str | None = None
    parent_subrun_id: str | None = None
    called_from: tuple[str, str] | None = None  # the span that started this sub-run
    handoff: bool = False
    replay_of: str | None = None
    started_by_run: str | None = None

    name: str | None = None  # of the agent, tool, event or label
    conversation_id: str | None = None
    release: str | None = None  # of the application: as given, or else its `service.version`
    attributes: dict[str, Any] | None = None
    failure: Failure | None = None
    gaps: tuple[tuple[str, str], ...] = ()  # (kind, sentence)
    pseudonyms: tuple[str, ...] = ()  # each one that stands anywhere in this record, noted by the redactor

    task: str | None = None
    budget: Budget | None = None
    max_turns: int | None = None  # a framework's own limit on model calls
    ending: Stop | None = None
    answer: str | None = None

    model: str | None = None
    requested_model: str | None = None
    provider: str | None = None
    response_id: str | None = None
    prompt: Prompt | None = None
    parameters: dict[str, Any] | None = None  # of a model call, such as its temperature
    reply: Message | None = None
    finish_reason: str | None = None
    tokens: Tokens | None = None
    cost_usd: float | None = None
    estimated_cost_usd: float | None = None  # the producer's own figure, which the user's prices outrank

    call: ToolCall | None = None
    result: Any = None  # a tool's observation, or a label's value
    returned_null: bool = False  # the result was captured, and is null
    status: Status | None = None  # a tool call's, where its source states it outright
    silent: bool = False  # a tool span with arguments but no outcome, which is how some frameworks pause
    exit_code: int | None = None  # of a command, which alone does not make the call a failure
    as_of: int | None = None
    max_age: float | None = None
    event: Event | None = None
    feedback: Feedback | None = None

    @property
    def is_imported(self) -> bool:
        """Whether it came from a transcript, such as a chat log, which had no trace.

        An importer takes the ids of such a trace and of its attempt from one digest.
        """
        return bool(self.attempt_id) and self.trace_id.startswith(self.attempt_id or "")
