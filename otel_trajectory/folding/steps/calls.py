"""Tool calls, and the rules that match a span, a result or a sub-agent to the request for it."""

from __future__ import annotations

from collections import deque
from itertools import islice
from operator import attrgetter, eq

from msgspec import Struct

from otel_trajectory import semconv
from otel_trajectory.folding.tree.matching import arguments_agree, mentions, names_agree, passes_task_to
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.json_values import call_key
from otel_trajectory.model.record import Message, ToolCall

CANDIDATES = 64
"""The most calls that are compared with a span or a sub-agent, which keeps the fold linear."""

_identity = attrgetter("id", "name", "arguments")
_MAX_OPEN_TURNS = 8  # parallel branches of a graph ask in several turns before any of their calls runs


class Call(Struct, eq=False):
    """One tool call or delegation: its request, span, result and sub-runs, as far as each was seen."""

    id: str
    attempt: int
    request: ToolCall | None = None
    asked_by: Node | None = None
    execution: Node | None = None
    result: Message | None = None
    subruns: list[AgentScope] = []  # one for each time it was entered
    is_paused: bool = False
    is_denied: bool = False
    is_cut_off: bool = False  # its span tells no outcome, and then its agent was cancelled
    was_passed: bool = False  # the model was called again in the same attempt
    slot: int | None = None

    @property
    def tool(self) -> ToolCall | None:
        return self.request or self.ran

    @property
    def is_observed(self) -> bool:
        """Whether our own `@tool` saw it run."""
        return self.execution is not None and self.execution.is_observed

    @property
    def is_unseen(self) -> bool:
        """Whether no span, result or sub-run shows that the call ran."""
        return self.execution is None and self.result is None and not self.subruns

    @property
    def ran(self) -> ToolCall | None:
        """The call as its span records it."""
        return self.execution.record.call if self.execution is not None else None

    @property
    def is_blank(self) -> bool:
        """Whether a framework's span for this request ended with no arguments, result or failure."""
        node, ran = self.execution, self.ran
        if node is None or ran is None or node.is_open or self.subruns:
            return False
        if self.request is None or node.record.source == semconv.SCOPE:  # our own spans state a pause
            return False
        return all(
            value is None for value in (ran.arguments, node.record.result, node.record.failure, self.result)
        )

    def fits_better(self, other: ToolCall) -> bool:
        """Whether another span has exactly the requested arguments, and this call's own span does not."""
        asked, ran = self.request, self.ran
        if asked is None or ran is None or ran.id is not None or ran.arguments is None:
            return False
        is_exact = (asked.name, asked.arguments) == (other.name, other.arguments)
        return is_exact and not arguments_agree(asked.arguments, ran.arguments)


def match(ran: ToolCall, calls: list[Call], *, loosely: bool) -> Call | None:
    """The call with this name and these arguments. With `loosely`, the name is enough and ids are ignored."""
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
    """Whether the ids allow a match. A framework may give its span an id other than the model's."""
    return (
        other.id is None
        or (call.tool is not None and call.tool.id in (None, other.id))
        or (call.ran is not None and call.ran.id == other.id)
    )


def caller_of(agent: AgentScope, calls: list[Call], *, only: bool) -> Call | None:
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


class Requests:
    """The calls that a model has asked for, indexed for pairing with spans and results."""

    def __init__(self) -> None:
        self._by_id: dict[str | None, list[Call]] = {}
        self._by_arguments: dict[str, deque[Call]] = {}  # of the latest turn, if it is too large to search
        self._unclaimed: deque[dict[Call, None]] = deque(maxlen=_MAX_OPEN_TURNS)  # by turn, latest first

    def open_turn(self, calls: list[Call]) -> None:
        if not self._unclaimed or self._unclaimed[0]:
            self._unclaimed.appendleft({})
        self._by_arguments = {}
        for call in calls:
            request = call.request
            assert request is not None
            self._unclaimed[0][call] = None
            if len(calls) > CANDIDATES:
                self._by_arguments.setdefault(call_key(request.name, request.arguments), deque()).append(call)
            if request.id is not None:
                # Ids are reused, so one always means the calls of the latest turn that had it.
                sharing = self._by_id.get(request.id)
                if sharing is not None and sharing[0].asked_by is call.asked_by:
                    sharing.append(call)
                else:
                    self._by_id[request.id] = [call]

    def with_id(self, call_id: str | None) -> list[Call]:
        return self._by_id.get(call_id, [])

    def replace(self, call_id: str | None, call: Call) -> None:
        """Let the result of a request go to the latest of its executions."""
        self._by_id[call_id] = [call]

    def answer(self, results: list[Message], turn: list[Call], after: Message | None = None) -> None:
        """Give each result to its request, by id or else by order. `after` is the reply before them."""
        if len(results) == 1 and (found := self._awaiting(results[0])) is not None:
            found.result = results[0]  # by far the commonest turn
            return
        if not all(map(self._awaiting, results)) and _match_by_position(turn, results, after):
            for call, result in zip(turn, results, strict=True):
                call.result = result
            return
        unnamed = []
        for result in results:
            if (found := self._awaiting(result)) is not None:
                found.result = result
            elif result.call_id not in self._by_id:
                unnamed.append(result)
        if unnamed:
            _answer_in_order(unnamed, turn)

    def _awaiting(self, result: Message) -> Call | None:
        for call in self._by_id.get(result.call_id, ()):
            if call.result is None:
                return call
        return None

    def claim(self, ran: ToolCall) -> Call | None:
        """The request that a tool span carries out: by its id, or else by its name and arguments."""
        found = self._claim_exactly(ran)
        for age, unclaimed in enumerate(self._unclaimed):
            if found is None and unclaimed:
                unseen = [call for call in islice(unclaimed, CANDIDATES) if call.is_unseen]
                found = match(ran, unseen, loosely=age == 0)
            if found in unclaimed:
                del unclaimed[found]
                break
        return found

    def _claim_exactly(self, ran: ToolCall) -> Call | None:
        sharing = self._by_id.get(ran.id)
        if sharing is not None and len(sharing) == 1:
            return sharing[0] if sharing[0].execution is None else None
        equal = self._by_arguments.get(call_key(ran.name, ran.arguments)) if self._by_arguments else None
        while equal:
            if (call := equal.popleft()).execution is None:
                return call
        waiting = (call for call in sharing or () if call.execution is None)
        return match(ran, list(islice(waiting, CANDIDATES)), loosely=True) if sharing else None


def _match_by_position(turn: list[Call], results: list[Message], after: Message | None) -> bool:
    """Whether the results answer this turn in order. Some emitters invent ids for calls and results."""
    if after is None or len(results) != len(turn):
        return False
    # The fold marks a request's purpose, which its copy in a later prompt lacks.
    return list(map(_identity, after.calls)) == [call.request and _identity(call.request) for call in turn]


def _answer_in_order(results: list[Message], turn: list[Call]) -> None:
    """Pair results that have no ids by their order, if there is exactly one for each request."""
    waiting = [(call, call.request) for call in turn if call.request is not None and call.result is None]
    if len(waiting) == len(results):
        for (call, request), result in zip(waiting, results, strict=True):
            if None in (request.id, result.call_id):
                call.result = result
