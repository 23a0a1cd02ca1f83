"""Pairs each request of a model with the span that ran it and the result that the model was given."""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from otel_trajectory.folding.steps.calls import CANDIDATES, Call, Requests, caller_of, match
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.record import Event, Message, Record, ToolCall

_APPROVAL_DETAILS = ("by", "message", "call_id")


class PairedNode(Struct):
    """A model call or an event, with the number of its attempt."""

    node: Node
    attempt: int
    prompted_by: tuple[Message, ...] = ()  # what the user said, where only this call's prompt shows it


class Pairing:
    """One agent's model calls, events and paired tool calls over all its attempts, in step order."""

    def __init__(self, attempts: list[AgentScope]) -> None:
        self.entries: list[PairedNode | Call | None] = []
        self.left: list[Literal["paused", "unrun", None]] = []  # the calls that each attempt left undone
        self.denials: set[str | None] = set()  # of each denied approval, the call's id or else its tool
        self._attempt = 0
        self._model: Node | None = None
        self._turn: list[Call] = []
        self._requests = Requests()
        self._maybe_paused: list[Call] = []  # since the last model call, those that paused or may have
        self._agents: list[Call] = []  # since then too, the sub-agents with no tool span above them
        self._blank: list[Call] = []  # those whose spans have no content, if an attempt stopped after them
        self._approvals: deque[Node] = deque(maxlen=CANDIDATES)  # since then too, those recorded only once
        self._silent_spans_run = False  # a span with no outcome has turned out to have run
        self._user_is_recorded = False
        for scope in attempts:
            self._add_attempt(scope)
        self._place_unexecuted()

    def _add_attempt(self, scope: AgentScope) -> None:
        self._attempt += 1
        for item in scope.items:
            if isinstance(item, AgentScope):
                self._add_subagent(item)
            elif item.kind == "model":
                self._add_model_call(item)
            elif item.kind == "tool":
                self._add_tool_call(item)
            else:
                self._add_event(item)
        self._close_attempt(scope)

    def _close_attempt(self, scope: AgentScope) -> None:
        reported = [group.transcript for group in scope.groups() if group.transcript]
        self._requests.answer([message for each in reported for message in each.messages()], self._turn)
        self._assign_agents()
        for call in self._maybe_paused:
            if _was_cancelled(scope):
                call.is_cut_off = not call.is_paused
            elif not (self._silent_spans_run or call.subruns or _ended_otherwise(scope)):
                call.is_paused = True
        self._order_parallel_calls()
        if not (scope.is_open or _ended_otherwise(scope) or _was_cancelled(scope)):
            self._blank = [call for call in self._turn[:CANDIDATES] if call.is_blank]
        if any(call.is_paused and not call.is_denied for call in self._maybe_paused):
            self.left.append("paused")
        else:
            self.left.append("unrun" if any(map(_is_undone, self._turn)) else None)

    def _add_subagent(self, agent: AgentScope) -> None:
        earlier = (entry for entry in reversed(self.entries) if isinstance(entry, Call) and entry.subruns)
        if agent.resumes and (handoff := next(earlier, None)) is not None:
            handoff.subruns.append(agent)
            handoff.attempt = self._attempt
            self._place(handoff)
        else:
            self._agents.append(self._place(Call(_id_of(agent), self._attempt, subruns=[agent])))

    def _add_model_call(self, model: Node) -> None:
        said: tuple[Message, ...] = ()
        if model.transcript is not None:
            own, new_messages = model.transcript.new_messages()
            self._requests.answer(
                [message for message in new_messages if message.role == "tool"], self._turn, own
            )
            if own is not None and self._awaited_the_user(own):
                said = tuple(message for message in new_messages if message.role == "user")
        self._close_turn()
        if (reply := model.record.reply) is not None and reply.hosted:
            self._add_hosted(model, reply.hosted)
        self.entries.append(PairedNode(model, self._attempt, said))
        self._model, self._user_is_recorded = model, False
        self._turn = [
            Call(f"{model.id}.{number}", self._attempt, request, model)
            for number, request in enumerate(model.requests, 1)
        ]
        self._requests.open_turn(self._turn)

    def _add_hosted(self, model: Node, results: tuple[Message, ...]) -> None:
        """The tools that the provider ran come before the reply that was written from their results."""
        for number, result in enumerate((each for each in results if each.calls), 1):
            self._place(Call(f"{model.id}.hosted{number}", self._attempt, result.calls[0], result=result))

    def _close_turn(self) -> None:
        if self._agents:
            self._assign_agents()
        for call in self._turn:
            call.was_passed = call.attempt == self._attempt
        self._order_parallel_calls()
        self._place_unexecuted()
        self._blank = []
        self._approvals.clear()
        if self._maybe_paused:
            self._silent_spans_run |= any(
                not call.is_paused and not call.subruns for call in self._maybe_paused
            )
            self._maybe_paused = []

    def _add_tool_call(self, node: Node) -> None:
        record = node.record
        assert record.call is not None
        call = (
            self._requests.claim(record.call)
            or self._resumed(record.call)
            or self._resumed_unannounced(record.call)
            or self._reassigned(node, record.call)
            or self._repeated(node, record.call)
        )
        call.execution, call.attempt, call.is_cut_off = node, self._attempt, False
        call.is_paused = record.ending is not None and record.ending.cause == "awaiting_approval"
        call.is_denied = record.ending is not None and record.ending.cause == "denied"
        if node.inside is not None:
            call.subruns.append(node.inside)
        if call.is_paused or (record.silent and call.request is not None and record.status is None):
            self._maybe_paused.append(call)
        self._place(call)

    def _resumed(self, ran: ToolCall) -> Call | None:
        """The paused call that a span resumes. Frameworks enter a tool once to pause and again to run."""
        found = match(ran, self._maybe_paused[:CANDIDATES], loosely=False)
        if found is not None:
            self._maybe_paused.remove(found)
        return found

    def _resumed_unannounced(self, ran: ToolCall) -> Call | None:
        """The call that a span repeats from the last attempt: the only sign of a pause without content."""
        found = match(ran, self._blank, loosely=False)
        if found is not None:
            self._blank.remove(found)
            self.left[found.attempt - 1] = "paused"
        return found

    def _reassigned(self, node: Node, ran: ToolCall) -> Call | None:
        """Take back a request that was paired, by name alone, with a span that has other arguments."""
        requested = self._turn[:CANDIDATES] if self._model is not None and self._model.requests else ()
        holder = next((call for call in requested if call.fits_better(ran)), None)
        if holder is None or holder.request is None:
            return None
        call = Call(node.id, self._attempt, holder.request, holder.asked_by)
        self._requests.replace(holder.request.id, call)
        self._turn.append(call)
        holder.request = None
        return call

    def _repeated(self, node: Node, ran: ToolCall) -> Call:
        """A new call for a span that no model asked for, or that runs the same request again."""
        earlier = match(ran, self._requests.with_id(ran.id)[:CANDIDATES], loosely=True)
        if earlier is not None and earlier.asked_by is self._model:
            call = Call(node.id, self._attempt, earlier.request, earlier.asked_by)
            self._requests.replace(ran.id, call)
        else:
            call = Call(node.id, self._attempt)
        self._turn.append(call)
        return call

    def _add_event(self, node: Node) -> None:
        event = node.record.event
        if event is None or event.decision is None or not self._merge_approval(node, event):
            self.entries.append(PairedNode(node, self._attempt))
        if event is None:
            return
        self._user_is_recorded |= event.kind == "user"
        if event.decision == "denied":
            self.denials.add(event.call_id or node.record.name)
            for call in self._turn:
                tool = call.tool
                if tool is not None and (call.execution is None or call.is_paused):
                    call.is_denied |= (
                        tool.id == event.call_id if event.call_id else tool.name == node.record.name
                    )

    def _merge_approval(self, node: Node, event: Event) -> bool:
        """Merge an approval that both the framework and the application recorded, if this is the second."""
        for earlier in self._approvals:
            if (other := earlier.record.event) and _is_same_approval(earlier.record, node.record):
                self._approvals.remove(earlier)
                ours, theirs = (other, event) if node.record.source else (event, other)
                stated = {name: getattr(ours, name) or getattr(theirs, name) for name in _APPROVAL_DETAILS}
                earlier.record = replace(earlier.record, event=replace(other, **stated))
                return True
        self._approvals.append(node)
        return False

    def _awaited_the_user(self, own: Message) -> bool:
        """Whether a prompt carries on from the last reply, with nothing recorded in between."""
        reply = self._model.record.reply if self._model is not None else None
        if reply is None or self._turn or self._user_is_recorded:
            return False
        return reply.text is not None and reply.text == own.text

    def _assign_agents(self) -> None:
        """Give each sub-agent of this turn that has no tool span above it to the call that started it."""
        agents, self._agents = self._agents, []
        free = dict.fromkeys(call for call in self._turn if not call.subruns) if agents else {}
        for agent in agents:
            call = caller_of(agent.subruns[0], list(islice(free, CANDIDATES)), only=len(agents) == 1)
            if call is not None and agent.slot is not None:
                del free[call]
                call.subruns, self.entries[agent.slot] = agent.subruns, None
                if call.slot is None:
                    call.slot, call.attempt, self.entries[agent.slot] = agent.slot, agent.attempt, call

    def _order_parallel_calls(self) -> None:
        """Put calls that ran at the same time in the order requested, whichever thread started first."""
        if len(self._turn) < 2:
            return
        ran = [(call, call.execution, call.slot) for call in self._turn if call.execution and call.slot]
        slots = sorted(slot for _, _, slot in ran)
        adjacent = bool(slots) and slots[-1] - slots[0] == len(slots) - 1
        if adjacent and max(node.start for _, node, _ in ran) < min(node.end for _, node, _ in ran):
            for slot, (call, _, _) in zip(slots, ran, strict=True):
                call.slot, self.entries[slot] = slot, call

    def _place_unexecuted(self) -> None:
        for call in self._turn:
            if call.slot is None:
                call.attempt = call.attempt if call.result is None and not call.is_denied else self._attempt
                self._place(call)

    def _place(self, call: Call) -> Call:
        if call.slot is not None:
            self.entries[call.slot] = None
        call.slot = len(self.entries)
        self.entries.append(call)
        return call


def _is_same_approval(one: Record, other: Record) -> bool:
    """Whether these tell of one decision. Only a framework's record has a source."""
    first, second = one.event, other.event
    if first is None or second is None or (one.source is None) == (other.source is None):
        return False
    is_same_call = (
        first.call_id == second.call_id if first.call_id and second.call_id else one.name == other.name
    )
    return is_same_call and first.decision == second.decision


def _id_of(agent: AgentScope) -> str:
    while not agent.agent_spans and agent.items and isinstance(agent.items[0], AgentScope):
        agent = agent.items[0]
    if agent.is_declared and agent.subrun_id:
        return f"{agent.subrun_id}.run"
    first = next((node for node in (*agent.agent_spans, *agent.items) if isinstance(node, Node)), None)
    return f"{first.id if first else agent.rank}.run"


def _is_undone(call: Call) -> bool:
    if call.execution is not None:
        return call.is_denied or call.execution.record.status == "not_run"
    return call.is_unseen and call.request is not None and call.request.purpose != "answer"


def _was_cancelled(scope: AgentScope) -> bool:
    return any(span.record.ending and span.record.ending.cause == "cancelled" for span in scope.agent_spans)


def _ended_otherwise(scope: AgentScope) -> bool:
    stops = (node.record.ending for node in scope.agent_spans)
    return any(stop is not None and stop.reason != "interrupted" for stop in stops)
