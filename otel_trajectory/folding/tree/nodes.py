"""The fold's working types: a node for each span, and a scope for each stretch of one agent's work."""

from __future__ import annotations

from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from otel_trajectory.folding.transcripts import Transcript
from otel_trajectory.model.record import Record, RecordKind, ToolCall


class Node(Struct, eq=False):
    """A span in its tree. `start` and `end` are corrected for clock skew; the record's are as reported."""

    record: Record
    kind: RecordKind  # the record's, or "skeleton" if it was merged into a duplicate
    id: str
    rank: int  # its place in order of reported time, which settles ties
    start: int
    end: int
    transcript: Transcript | None = None
    parent: Node | None = None
    is_open: bool = False  # it stands in for a span that announced its start and has not ended
    is_orphan: bool = False  # its line of ancestors breaks off before it reaches an agent or a root
    is_outside: bool = False  # an event added from outside any attempt
    is_observed: bool = False  # our own `@tool` saw the call, on this span or on a duplicate
    merged_sources: tuple[str, ...] = ()  # the instrumentations of the duplicates that it stands for
    duplicate_of: Node | None = None  # the tool node that stands for the same call
    inside: AgentScope | None = None  # what happened during a tool call; once resolved, only a sub-run
    within: str | None = None  # the span of the tool call that it was lifted out of
    nested: tuple[Node, ...] = ()  # the calls and events during a tool call that are its caller's steps

    @property
    def requests(self) -> tuple[ToolCall, ...]:
        reply = self.record.reply
        return reply.calls if reply is not None and self.kind == "model" else ()

    @property
    def sources(self) -> tuple[str, ...]:
        own = self.record.source
        return (
            self.merged_sources if own is None or own in self.merged_sources else (own, *self.merged_sources)
        )

    def add_sources(self, duplicate: Node) -> None:
        self.merged_sources = tuple(dict.fromkeys(self.sources + duplicate.sources))

    def add_transcript(self, other: Transcript | None) -> None:
        """Complete this node's transcript from another record of the same call."""
        mine = self.transcript
        if mine is None or other is None:
            self.transcript = mine or other
        else:
            fuller = max(mine, other, key=_fullness)
            self.transcript = replace(
                fuller, system=mine.system or other.system, tools=mine.tools or other.tools
            )


class AgentScope(Struct, eq=False):
    """An attempt, a sub-run, a framework's agent or the inside of a tool call."""

    attempt_id: str | None = None
    subrun_id: str | None = None
    is_declared: bool = False  # the application opened it, so it is never merged into another
    in_declared: bool = False
    is_tool: bool = False
    agent_spans: list[Node] = []  # the run, start and agent spans that cover it, outermost first
    items: list[Node | AgentScope] = []  # its calls, events and sub-agents
    other_spans: list[Node] = []  # other spans that show it to be alive, or report its stop
    traces: dict[str, None] = {}
    kind: str = "scope"
    rank: int = 0
    start: int = 0
    end: int = 0  # the last sign of life, its sub-runs' included
    handoff: bool = False
    resumes: bool = False  # it carries on a handoff that an earlier attempt made
    is_another_task: bool = False  # an attempt that has nothing to do with the one before it
    has_returned: bool = False  # it has no span to end it, but its caller was given its result
    wrappers: int = 0  # how many agent spans around it did nothing before it began
    label: str | None = None  # its name, where no span gives one

    @property
    def name(self) -> str | None:
        """The name that the application gave, or else the innermost agent span's: the others wrap it."""
        named = [span for span in self.agent_spans if span.record.name]
        chosen = next((span for span in named if span.kind != "agent"), named[-1] if named else None)
        return chosen.record.name if chosen else self.label

    @property
    def is_open(self) -> bool:
        """Whether it was declared and its run span has not ended."""
        return self.is_declared and all(span.is_open or span.kind != "run" for span in self.agent_spans)

    def nodes(self, kind: RecordKind) -> list[Node]:
        return [item for item in self.items if item.kind == kind and isinstance(item, Node)]

    def groups(self) -> list[Node]:
        return [span for span in self.other_spans if span.kind == "group"]

    def scopes(self) -> list[AgentScope]:
        return [item for item in self.items if type(item) is AgentScope]

    def successor(self) -> AgentScope | None:
        """The agent to which this one finally handed off, if any."""
        last = next((item for item in reversed(self.items) if item.kind != "event"), None)
        return last if isinstance(last, AgentScope) and last.handoff else None

    def measure(self) -> None:
        """Sort the items, and set `start`, `rank` and `end` from the scope's spans."""
        self.items.sort(key=in_order)
        members: list[Node | AgentScope] = [*self.agent_spans, *self.items, *self.other_spans]
        timed = [member for member in members if member.kind != "skeleton"] or members
        if timed:
            self.start, self.rank = min(map(in_order, timed))
            self.end = max(self.end, max(map(_end, timed)))

    def absorb(self, other: AgentScope) -> None:
        """Take over another scope's spans and traces. The caller places its items."""
        self.agent_spans += other.agent_spans
        self.other_spans += other.other_spans
        self.traces |= other.traces


def _fullness(transcript: Transcript) -> tuple[bool, bool, bool]:
    opening = transcript.opening
    return opening is not None, opening is not None and opening.text is not None, transcript.is_whole


in_order = attrgetter("start", "rank")
_end = attrgetter("end")
