"""One tool call or delegation, and the rules that tell which call a span or a sub-agent belongs to."""

from __future__ import annotations

from operator import eq

from msgspec import Struct

from otel_trajectory import semconv
from otel_trajectory.folding.matching import arguments_agree, mentions, names_agree, passes_task_to
from otel_trajectory.folding.nodes import Frame, Node
from otel_trajectory.model.record import Message, ToolCall

CANDIDATES = 64
"""The most calls that are compared with a span or a sub-agent, which keeps the fold linear."""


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
    is_cut_off: bool = False  # its span tells no outcome, and then its agent was cancelled
    was_passed: bool = False  # the model was called again in the same attempt
    slot: int | None = None

    @property
    def tool(self) -> ToolCall | None:
        return self.request or self.ran

    @property
    def is_unseen(self) -> bool:
        """Whether nothing shows that it ran."""
        return self.execution is None and self.result is None and not self.subruns

    @property
    def ran(self) -> ToolCall | None:
        """The call as its span tells it."""
        return self.execution.record.call if self.execution is not None else None

    @property
    def is_blank(self) -> bool:
        """Whether a framework's span for this request has ended, and tells nothing of what happened."""
        node, ran = self.execution, self.ran
        if node is None or ran is None or node.is_open or self.subruns:
            return False
        if self.request is None or node.record.source == semconv.SCOPE:  # our own spans tell of a pause
            return False
        return all(
            told is None for told in (ran.arguments, node.record.result, node.record.failure, self.result)
        )

    def fits_better(self, other: ToolCall) -> bool:
        """Whether another span has just what was asked for, where this call's own has other arguments."""
        asked, ran = self.request, self.ran
        if asked is None or ran is None or ran.id is not None or ran.arguments is None:
            return False
        is_exact = (asked.name, asked.arguments) == (other.name, other.arguments)
        return is_exact and not arguments_agree(asked.arguments, ran.arguments)


def match(ran: ToolCall, calls: list[Call], *, loosely: bool) -> Call | None:
    """The call with this name and these arguments. `loosely`, the name will do, whatever the ids say."""
    tools = [(call, tool) for call in calls if (tool := call.tool) and (loosely or _may_share_id(call, ran))]
    named = [(call, tool) for call, tool in tools if tool.name == ran.name] or [
        (call, tool)
        for call, tool in tools
        if tool.purpose == ran.purpose == "handoff" or names_agree(tool.name, ran.name)
    ]
    for agree in (eq, arguments_agree):
        for call, tool in named:
            if agree(tool.arguments, ran.arguments):
                return call
    return next((call for call, tool in named if loosely or None in (tool.arguments, ran.arguments)), None)


def _may_share_id(call: Call, other: ToolCall) -> bool:
    """A framework may give its span an id other than the model's, and either will do."""
    return (
        other.id is None
        or (call.tool is not None and call.tool.id in (None, other.id))
        or (call.ran is not None and call.ran.id == other.id)
    )


def caller_of(agent: Frame, calls: list[Call], *, only: bool) -> Call | None:
    """The call that started a sub-agent with no tool span above it. `only` if its turn has no other."""
    tools = [(call, call.tool) for call in calls if call.tool is not None and not call.is_paused]
    named = [call for call, tool in tools if mentions(tool, agent.name)]
    if agent.handoff:
        handing = [call for call, tool in tools if tool.purpose == "handoff"]
        return next(iter([call for call in named if call in handing] or handing or named), None)
    tasked = [call for call, tool in tools if passes_task_to(tool, agent)]
    if found := [call for call in named if call in tasked] or named or tasked:
        return found[0]
    unrun = [call for call, _ in tools if call.execution is None and call.result is not None]
    return unrun[0] if only and len(unrun) == 1 else None
