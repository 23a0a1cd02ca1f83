"""Tool calls and delegations as steps, with their status and their retries."""

from __future__ import annotations

from typing import Any

from otel_trajectory import semconv
from otel_trajectory.folding import gaps
from otel_trajectory.folding.calls import Call
from otel_trajectory.folding.ledger import Ledger
from otel_trajectory.folding.matching import call_key
from otel_trajectory.folding.nodes import Node
from otel_trajectory.folding.steps import common_fields, error_of, observation_of
from otel_trajectory.model.record import Status
from otel_trajectory.model.trajectory import (
    Action,
    CallStep,
    DelegationStep,
    Error,
    Goal,
    Observation,
    ToolStep,
    Trajectory,
)


class CallSteps:
    """Makes one agent's tool and delegation steps, which must be asked for in order."""

    def __init__(self, ledger: Ledger, goal: Goal) -> None:
        self._ledger = ledger
        self._irreversible = {tool.name for tool in goal.tools if tool.irreversible}
        self._unsettled: dict[bytes, tuple[CallStep, int]] = {}  # each with the time at which it ended

    def step(self, call: Call, unseen: Status, run: Trajectory | None) -> CallStep:
        """`unseen` is the status to give the call if nothing shows that it ran, and `run` is its sub-run."""
        node = call.execution
        fields: dict[str, Any] = {"id": call.id, "attempt": call.attempt}
        if node is not None:
            fields = common_fields(node, call.id, call.attempt, self._ledger)
        fields["status"], fields["error"] = _status(call, unseen, run)
        fields["requested_by"] = call.asked_by.id if call.asked_by is not None else None
        fields["action"], fields["observation"] = self._action(call), _observation(call, run)
        step: CallStep
        if run is None:
            step = ToolStep(**fields)
        else:
            step = DelegationStep(**_span_of(run) | fields, handoff=call.subruns[0].handoff, run=run)
            self._ledger.include(run.usage)
        if step.action is not None:
            if step.action.arguments is None and step.observation is None and step.status == "ok":
                self._ledger.gaps.add(gaps.NO_CONTENT, step.id)
            if step.status != "ok" or self._unsettled:
                self._track_retry(step, step.action, node)
        return step

    def _action(self, call: Call) -> Action | None:
        asked = call.tool
        if asked is None:
            return None
        ran = call.ran or asked
        return Action(
            name=asked.name,
            arguments=ran.arguments if asked.arguments is None else asked.arguments,
            call_id=asked.id or ran.id,
            irreversible=asked.irreversible or ran.irreversible or asked.name in self._irreversible,
        )

    def _track_retry(self, step: CallStep, action: Action, node: Node | None) -> None:
        """A retry has the name and arguments of a call that had already failed, or was cut off."""
        key = call_key(action.name, action.arguments)
        if key in self._unsettled:
            earlier, ended = self._unsettled.pop(key)
            at_once = node is not None and node.start < ended and earlier.attempt == step.attempt
            step.retry_of = None if at_once else earlier.id
        if step.status == "failed" or (step.status == "unfinished" and node is not None):
            self._unsettled[key] = step, node.end if node is not None else 0


def only_gives_the_answer(call: Call) -> bool:
    """Whether a call is a framework's way to end with an answer, and so no step."""
    tool, ran = call.tool, call.execution.record if call.execution is not None else None
    if tool is None or tool.purpose != "answer" or call.was_passed or call.subruns:
        return False
    return ran is None or (ran.failure is None and ran.source != semconv.SCOPE)


def _status(call: Call, unseen: Status, run: Trajectory | None) -> tuple[Status, Error | None]:
    node, result = call.execution, call.result
    failure = node.record.failure if node is not None else None
    if node is not None and node.record.status is not None:
        return node.record.status, error_of(failure) if failure and node.record.status != "ok" else None
    never_ran = node is None or call.is_paused or node.record.result is None
    if call.is_denied or (never_ran and result is not None and result.denied):
        return "not_run", None
    if call.is_paused and (result is None or call.was_passed):
        return "unfinished" if run is not None else "not_run", None
    if failure is not None:
        return "failed", error_of(failure)
    if call.is_cut_off or (node is not None and node.is_open):
        return "unfinished", None
    if result is not None and result.failed and (node is None or result.call_id is not None):
        return "failed", Error(message=result.result if isinstance(result.result, str) else None)
    if run is not None:
        return _status_of_delegation(call, run)
    return unseen if call.is_unseen else "ok", None


def _status_of_delegation(call: Call, run: Trajectory) -> tuple[Status, Error | None]:
    """A handoff has done its work once the next agent starts. Any other shares its sub-run's fate."""
    ending = run.termination
    if call.subruns[0].handoff:
        return "ok", None
    if ending is None or ending.cause == "abandoned":
        return "unfinished", None
    if ending.cause == "awaiting_approval" and call.execution is not None and call.execution.record.silent:
        return "unfinished", None
    if ending.reason == "error":
        return "failed", Error(type=ending.cause, message=ending.message)
    return "ok", None


def _observation(call: Call, run: Trajectory | None) -> Observation | None:
    seen = None if call.execution is None or call.is_paused else observation_of(call.execution.record)
    given = None if call.result is None else call.result.result
    if given is not None and (seen is None or _is_a_repr_of(given, seen.content)):
        return Observation(content=given)
    if seen is not None:
        return seen
    answered = run is not None and run.answer is not None and not call.subruns[0].handoff
    return Observation(content=run.answer) if run is not None and answered else None


def _is_a_repr_of(given: Any, seen: Any) -> bool:
    """Some spans have the printed fields of the framework's message in place of the result inside it."""
    return type(seen) is str and seen != given and seen.startswith(("content=", "status="))


def _span_of(run: Trajectory) -> dict[str, Any]:
    first = run.attempts[0]
    trace_id = next(iter(first.trace_ids), None)
    return {
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "trace_id": trace_id,
        "span_id": first.span_id,
    }
