"""One tool call or delegation, and the rules that tell which call a span or a sub-agent belongs to."""

from __future__ import annotations

from operator import eq

from msgspec import Struct

from otel_trajectory.folding.agents import mentions
from otel_trajectory.folding.nodes import Frame, Node
from otel_trajectory.folding.twins import arguments_agree
from otel_trajectory.model.record import Message, ToolCall


class Call(Struct, eq=False):
    """Everything known of one tool call or delegation."""

    id: str
    attempt: int
    request: ToolCall | None = None
    asked_by: Node | None = None
    execution: Node | None = None
    result: Message | None = None
    subruns: list[Frame] = []  # one for each time it was entered
    is_paused: bool = False
    is_denied: bool = False
    was_passed: bool = False  # the model was called again in the same attempt
    slot: int | None = None

    @property
    def tool(self) -> ToolCall | None:
        return self.request or (self.execution.record.call if self.execution else None)

    @property
    def is_unseen(self) -> bool:
        """Whether nothing shows that it ran."""
        return self.execution is None and self.result is None and not self.subruns


def best_match(ran: ToolCall, calls: list[Call], *, by_id: bool, loosely: bool = True) -> Call | None:
    """The call with this name and these arguments; `loosely`, failing that, the first with this name."""
    named = []
    for call in calls:
        tool = call.tool
        if tool is None or (not by_id and tool.id and ran.id and tool.id != ran.id and not loosely):
            continue
        if tool.name == ran.name or (tool.purpose == ran.purpose == "handoff"):
            named.append((call, tool))
    if by_id and len(named) <= 1:
        return named[0][0] if named else next(iter(calls), None) if len(calls) == 1 else None
    for agree in (eq, arguments_agree):
        for call, tool in named:
            if agree(tool.arguments, ran.arguments):
                return call
    unknown = [call for call, tool in named if loosely or tool.arguments is None or ran.arguments is None]
    return next(iter(unknown), None)


def caller_of(agent: Frame, calls: list[Call], *, only: bool) -> Call | None:
    tools = [(call, call.tool) for call in calls if call.tool is not None and not call.is_paused]
    name, task = agent.name, _opening_words(agent)
    named = [call for call, tool in tools if mentions(tool, name)]
    if agent.handoff:
        handing = [call for call, tool in tools if tool.purpose == "handoff"]
        return next(iter([call for call in named if call in handing] or handing or named), None)
    tasked = [call for call, tool in tools if _passes(tool, task)]
    if found := [call for call in named if call in tasked] or named or tasked:
        return found[0]
    unrun = [call for call, _ in tools if call.execution is None and call.result is not None]
    return unrun[0] if only and len(unrun) == 1 else None


def _opening_words(agent: Frame) -> str:
    stated = next((head.record.task for head in agent.heads if head.record.task), None)
    transcript = next((model.transcript for model in agent.nodes("model")[:1]), None)
    return stated or (transcript and transcript.opening and transcript.opening.text) or ""


def _passes(tool: ToolCall, task: str) -> bool:
    """Whether one of a call's arguments is the task, or most of a sentence in it."""
    values = tool.arguments.values() if isinstance(tool.arguments, dict) else ()
    return any(isinstance(v, str) and (v == task != "" or (len(v) > 15 and v in task)) for v in values)
