"""Why an attempt stopped and what it answered: as declared, or else as inferred from its spans.

The fold calls `outcome_of` with all of an attempt's spans, and the recorder with those of its last turns.
"""

from __future__ import annotations

from msgspec import Struct

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.folding.tree.subagents import is_final
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.record import Record, Stop, ToolCall

ABANDONED = Stop("error", "abandoned")
_ACHIEVED = Stop("goal_achieved")
_AWAITING_APPROVAL = Stop("interrupted", "awaiting_approval")
_OUT_OF_STEPS = Stop("budget_exhausted", "max_steps")
_UNKNOWN = Stop("unknown")
_MAX_SHUTDOWN = 300 * 10**9


class Outcome(Struct):
    """How an attempt or a sub-run ended."""

    ending: Stop | None  # `None` while it is running
    answer: str | None = None


class StopEvidence(Struct):
    """What bears on an attempt's ending and cannot be read from its scope."""

    is_silent: bool  # it has given no sign of life for too long, or since before a later attempt began
    is_paused: bool
    left_calls_unrun: bool
    is_out_of_steps: bool
    outcomes: dict[AgentScope, Outcome]  # of its sub-runs
    model_calls: dict[str, int] = {}  # by agent span, where the scope holds only the last of them


def was_refused(model: Record) -> bool:
    """Whether a framework's own limit kept a model call from being made."""
    return model.ending is not None and model.ending.reason == "budget_exhausted" and model.tokens is None


def track_approval(pending: dict[str | None, Record], record: Record) -> None:
    """Add a request for approval under its tool's name, or remove one that a decision or a call settles."""
    decision = record.event.decision if record.event is not None else None
    if decision == "requested":
        pending[record.name] = record
    elif decision is not None:
        pending.pop(record.name, None)
    elif record.call is not None and record.ending is None and not record.silent:
        pending.pop(record.call.name, None)


def outcome_of(scope: AgentScope, evidence: StopEvidence) -> Outcome:
    """What the run's span declares, or else the first sign of a stop, from the surest to the weakest."""
    if scope.is_open:
        return Outcome(_announced_stop(scope) or (ABANDONED if evidence.is_silent else None))
    run = next((span.record for span in scope.agent_spans if span.kind == "run" and not span.is_open), None)
    turn = _LastTurn(scope)
    stated = run.answer if run is not None else None
    if run is not None and run.ending is not None:
        answered = run.ending.reason == "goal_achieved" or _keeps_answer(run.ending, turn)
        return Outcome(run.ending, stated or (_inferred(scope, turn, evidence).answer if answered else None))
    outcome = _inferred(scope, turn, evidence)
    if outcome.ending in (_UNKNOWN, None) and stated is not None:
        outcome.ending = _ACHIEVED
    outcome.answer = stated or outcome.answer
    if run is not None:
        outcome.ending = outcome.ending or _UNKNOWN
    return outcome


def _announced_stop(scope: AgentScope) -> Stop | None:
    """A heartbeat may say that its process was told to stop. That stands unless it went on for minutes."""
    notices = (span for span in scope.other_spans if span.kind == "heartbeat" and span.record.ending)
    return next((span.record.ending for span in notices if scope.end - span.end < _MAX_SHUTDOWN), None)


class _LastTurn:
    """The last model call of a scope, and what followed it."""

    def __init__(self, scope: AgentScope) -> None:
        self.model: Node | None = None
        following: list[Node | AgentScope] = []
        for item in reversed(scope.items):
            if isinstance(item, Node) and item.kind == "model":
                self.model = item
                break
            following.append(item)
        following.reverse()
        nodes = [item for item in following if isinstance(item, Node)]
        self.tools = [node for node in nodes if node.kind == "tool"]
        if self.model is not None and is_final(self.model):  # saving to memory comes after the answer
            self.tools = [
                n for n in self.tools if not (n.record.call and n.record.call.purpose == "retrieval")
            ]
        self.events = [node for node in nodes if node.kind == "event" and not node.is_outside]
        self.agents = [item for item in following if isinstance(item, AgentScope)]
        self.answer_call = self._answer_call()
        self.is_final = self.model is not None and is_final(self.model) and not self.tools

    def _answer_call(self) -> ToolCall | None:
        """Some frameworks have the model give its answer as a call."""
        ran = [tool for tool in self.tools if tool.record.call and tool.record.call.purpose == "answer"]
        if ran and ran[-1].record.failure is not None:
            return None
        asked = [call for call in (self.model.requests if self.model else ()) if call.purpose == "answer"]
        return asked[-1] if asked else ran[-1].record.call if ran else None


def _inferred(scope: AgentScope, turn: _LastTurn, evidence: StopEvidence) -> Outcome:
    answer = _answer(scope, turn)
    stop = (
        _reported_stop(scope, turn) or _stop_in_events(scope, turn) or _limit_of_turns(scope, turn, evidence)
    )
    if stop is not None:
        return Outcome(stop, answer if _keeps_answer(stop, turn) else None)
    if evidence.is_paused:
        return Outcome(_AWAITING_APPROVAL)
    if (successor := _successor(scope, turn)) is not None and (its := evidence.outcomes.get(successor)):
        return Outcome(its.ending, its.answer)
    model = turn.model.record if turn.model is not None else None
    if model is not None and not turn.tools and (stop := registry.stop_for_reply(model)) is not None:
        return Outcome(stop, answer if stop.reason == "budget_exhausted" else None)
    if turn.is_final or turn.answer_call is not None or answer is not None:
        return Outcome(_ACHIEVED, answer)
    if _is_unbounded(scope):
        return Outcome((model and model.ending) or ABANDONED if evidence.is_silent else None)
    if model is not None and model.ending is not None and not turn.tools:
        return Outcome(model.ending)
    if (interruption := _interruption_in_tools(turn, evidence)) is not None:
        return Outcome(interruption)
    if _may_go_on(scope) and not evidence.is_silent:
        return Outcome(None)
    if _may_go_on(scope) and _ended_on_unseen_reply(turn):
        return Outcome(_ACHIEVED)
    if evidence.is_out_of_steps:
        return Outcome(_OUT_OF_STEPS)
    return Outcome(Stop("interrupted", "call_not_run") if evidence.left_calls_unrun else _UNKNOWN)


def _keeps_answer(stop: Stop, turn: _LastTurn) -> bool:
    """A limit leaves what was said. So does a consumer that closes the stream after the final reply."""
    return stop.reason == "budget_exhausted" or (
        stop.cause == "cancelled" and turn.is_final and not turn.events
    )


def _may_go_on(scope: AgentScope) -> bool:
    """Whether a top agent is known only from events, none of which marks its end."""
    return bool(scope.agent_spans) and all(s.record.partial and s.parent is None for s in scope.agent_spans)


def _ended_on_unseen_reply(turn: _LastTurn) -> bool:
    """Whether the last model call was completed with nothing known of its reply, and no tool followed."""
    if turn.model is None or turn.tools:
        return False
    model = turn.model.record
    return model.tokens is not None and model.reply is None and model.finish_reason is None


def _interruption_in_tools(turn: _LastTurn, evidence: StopEvidence) -> Stop | None:
    """A last call that was cancelled, or whose sub-agent paused, stopped its caller too."""
    for tool in turn.tools:
        inner = evidence.outcomes.get(tool.inside) if tool.inside is not None else None
        ending = tool.record.ending or (inner.ending if inner is not None else None)
        if ending is not None and ending.cause in ("cancelled", "awaiting_approval"):
            return Stop("interrupted", ending.cause)
    return None


def _is_unbounded(scope: AgentScope) -> bool:
    """Whether the span that would mark the scope's end has yet to arrive."""
    last = next(
        (item for item in reversed(scope.items) if isinstance(item, Node) and item.kind != "event"), None
    )
    return (
        last is not None
        and last.is_orphan
        and not (scope.is_declared or scope.agent_spans or scope.has_returned)
    )


def _reported_stop(scope: AgentScope, turn: _LastTurn) -> Stop | None:
    """The failure, pause or limit on a span that no model call came after."""
    since = turn.model.start if turn.model is not None else scope.start
    has_agent = any(span.kind == "agent" for span in scope.agent_spans)
    reports = []
    for node in (*scope.agent_spans, *scope.other_spans):
        if node.record.ending is None or node.end <= since or node.kind == "run":
            continue
        if node.kind == "skeleton":  # its failure counts only where no agent span or final reply tells more
            counts = node.start <= since and not has_agent and not turn.is_final and not scope.is_declared
        else:  # a node's failure may have been handled by the graph around it
            counts = node.kind == "agent" or node.start <= scope.start or _is_unhandled(node, turn)
        if counts:
            reports.append(node)
    reports.sort(key=lambda node: (-node.end, node.start))
    endings = [node.record.ending for node in reports if node.record.ending is not None]
    planned = (e for e in endings if e.reason == "budget_exhausted" or e.cause == "awaiting_approval")
    stop = next(planned, endings[0] if endings else None)
    if stop is not None and stop.reason == "error" and stop.cause is None:
        causes = [*endings, turn.model.record.ending if turn.model is not None else None]
        return Stop("error", next((e.cause for e in causes if e and e.cause), None), stop.message)
    return stop


def _is_unhandled(group: Node, turn: _LastTurn) -> bool:
    ending = group.record.ending
    planned = ending is not None and ending.reason != "error"
    return planned or not (turn.is_final or turn.answer_call is not None)


def _stop_in_events(scope: AgentScope, turn: _LastTurn) -> Stop | None:
    """An undecided approval, an escalation, or a guardrail or policy whose refusal was the last step."""
    if _awaits_approval(scope):
        return _AWAITING_APPROVAL
    for node in reversed(turn.events):
        event = node.record.event
        if event is not None and event.kind == "escalation":
            return Stop("interrupted", "escalated", event.message)
        if event is not None and event.allowed is False and not turn.is_final and node is scope.items[-1]:
            return Stop("interrupted", event.kind, event.message)
    return None


def _awaits_approval(scope: AgentScope) -> bool:
    pending: dict[str | None, Record] = {}
    # A decision from outside ends the wait only for an attempt that went on working.
    last_call = next((item.start for item in reversed(scope.items) if item.kind != "event"), 0)
    for item in scope.items:
        if isinstance(item, Node) and (pending or item.kind == "event"):
            event = item.record.event
            is_request = event is not None and event.decision == "requested"
            if not item.is_outside or (item.start < last_call and not is_request):
                track_approval(pending, item.record)
    return bool(pending)


def _limit_of_turns(scope: AgentScope, turn: _LastTurn, evidence: StopEvidence) -> Stop | None:
    """At its limit a framework may have the model sum up, and report success."""
    if turn.is_final and turn.model is not None and turn.model.transcript is not None:
        own, new_messages = turn.model.transcript.new_messages()
        if (
            own is not None
            and own.calls
            and new_messages
            and new_messages[-1].role != "tool"
            and registry.announces_step_limit(new_messages[-1].text)
        ):
            return _OUT_OF_STEPS
    agent = next((span.record for span in scope.agent_spans if span.record.max_turns), None)
    if agent is None or agent.max_turns is None or turn.answer_call is not None:
        return None
    spare = agent.max_turns - max(len(scope.nodes("model")), evidence.model_calls.get(agent.span_id, 0))
    return _OUT_OF_STEPS if spare < 0 or (spare == 0 and not turn.is_final) else None


def _successor(scope: AgentScope, turn: _LastTurn) -> AgentScope | None:
    """The agent whose ending is this scope's: one it handed over to, or the last that a workflow ran."""
    if not turn.agents:
        return None
    last = max(turn.agents, key=lambda agent: (agent.handoff, agent.end))
    is_workflow = turn.model is None and not (scope.is_declared and last.is_declared)
    return (
        last
        if last.handoff or (is_workflow and all(tool.start < last.start for tool in turn.tools))
        else None
    )


def _answer(scope: AgentScope, turn: _LastTurn) -> str | None:
    """The answer in the last turn, or the output that a span around that turn states."""
    spans = sorted((*scope.other_spans, *scope.agent_spans), key=lambda node: node.end)
    since = turn.model.end if turn.model is not None else 0
    stated = next((s.record.answer for s in reversed(spans) if s.record.answer and s.end >= since), None)
    if turn.answer_call is not None:
        return registry.answer_in_call(turn.answer_call) or stated
    if turn.model is None:
        return stated
    reply = turn.model.record.reply
    if turn.is_final and reply is not None and reply.text:
        # The agent's own account leaves out the scaffolding that some prompts have the model write.
        if stated and stated.strip() and stated.strip() in reply.text:
            return stated.strip()
        return registry.answer_in_reply(reply.text)
    if turn.tools:  # a tool's result may be returned as it is
        return stated if stated == to_text(turn.tools[-1].record.result, indent=0) else None
    return stated if turn.model.record.failure is None and not turn.model.requests else None
