"""One agent's model calls, tool calls and events as the steps of its trajectory."""

from __future__ import annotations

from typing import Any

from otel_trajectory import semconv
from otel_trajectory.folding import gaps
from otel_trajectory.folding.calls import Call
from otel_trajectory.folding.events import event_step, observation_of
from otel_trajectory.folding.matching import call_key
from otel_trajectory.folding.nodes import Node
from otel_trajectory.folding.pairing import Entry
from otel_trajectory.folding.prices import model_family
from otel_trajectory.folding.times import date_of
from otel_trajectory.folding.usage import usage_of
from otel_trajectory.model.record import Failure, Record, Status
from otel_trajectory.model.trajectory import (
    Action,
    CallStep,
    CostStep,
    DelegationStep,
    Error,
    ModelStep,
    Observation,
    Step,
    ToolStep,
    Trajectory,
    Usage,
    UserStep,
)
from otel_trajectory.settings import Settings


class Steps:
    """Collects steps in order, with their spending and their gaps."""

    def __init__(self, settings: Settings, now: int, irreversible: set[str]) -> None:
        self.steps: list[Step] = []
        self.spent: list[Usage] = []
        self.gaps = gaps.Gaps()
        self._settings = settings
        self._now = now
        self._irreversible = irreversible
        self._first_model: Record | None = None
        self._last_model: Node | None = None
        self._unsettled: dict[str, dict[bytes, tuple[CallStep, int]]] = {}

    def add_entry(self, entry: Entry) -> None:
        node, record = entry.node, entry.node.record
        if entry.said is not None:
            step_id = f"{node.id}.user{len(self.steps) if self._said_to(node) else ''}"
            self.steps.append(UserStep(id=step_id, attempt=entry.attempt, message=entry.said.text))
            return
        common = self._common(node, node.id, entry.attempt)
        if record.event is None:
            self.steps.append(self._model_step(node, common))
        elif record.event.kind == "cost":
            self.steps.append(
                CostStep(**common, name=record.name or "cost", usage=self.spend(record, node.id))
            )
        else:
            self.steps.append(event_step(record, record.event, common))

    def add_call(self, call: Call, unseen: Status, run: Trajectory | None) -> None:
        """`unseen` is the status to give a call if nothing shows that it ran."""
        if _only_gives_the_answer(call):
            return
        node = call.execution
        common = (
            self._common(node, call.id, call.attempt) if node else {"id": call.id, "attempt": call.attempt}
        )
        common["status"], common["error"] = _status(call, unseen, run)
        action, observation = self._action(call), _observation(call, run)
        common["requested_by"] = call.asked_by.id if call.asked_by is not None else None
        step: CallStep
        if run is None:
            assert action is not None
            step = ToolStep(**common, action=action, observation=observation)
        else:
            common = _span_of(run) | common
            handoff = call.subruns[0].handoff
            step = DelegationStep(**common, action=action, observation=observation, handoff=handoff, run=run)
            self.spent.append(run.usage)
        if action is not None:
            if action.arguments is None and observation is None and step.status == "ok":
                self.gaps.add(gaps.NO_CONTENT, step.id)
            if step.status != "ok" or action.name in self._unsettled:
                self._track_retry(step, action, node)
        self.steps.append(step)

    def spend(self, record: Record, *step_id: str) -> Usage:
        usage = usage_of(record, self._settings, self._now)
        if usage.cost_partial:
            unpriced = record.tokens is not None and usage.cost_usd is None
            gap = gaps.unpriced(record.model or record.requested_model) if unpriced else gaps.NO_USAGE
            self.gaps.add(gap, *step_id)
        self.spent.append(usage)
        return usage

    def _said_to(self, model: Node) -> bool:
        return bool(self.steps) and self.steps[-1].id.startswith(f"{model.id}.user")

    def _common(self, node: Node, step_id: str, attempt: int) -> dict[str, Any]:
        record = node.record
        for gap in record.gaps:
            self.gaps.add(gap, step_id)
        common: dict[str, Any] = {
            "id": step_id,
            "attempt": attempt,
            "started_at": date_of(record.start),
            "ended_at": None if node.is_open else date_of(record.end),
            "trace_id": record.trace_id,
            "span_id": record.span_id,
        }
        if record.failure is not None:
            common["status"], common["error"] = "failed", _error(record.failure)
        return common

    def _model_step(self, node: Node, common: dict[str, Any]) -> ModelStep:
        record, reply = node.record, node.record.reply
        if record.failure is None and _lacks_content(node):
            self.gaps.add(gaps.NO_CONTENT, node.id)
        if node.transcript is not None and not node.transcript.is_whole:
            self.gaps.add(gaps.MISSING_HISTORY, node.id)
        if record.ending is not None and record.ending.reason == "budget_exhausted" and record.tokens is None:
            common["status"] = "not_run"  # refused by the framework's own limit
        self._relate_to_last_model(node, common)
        return ModelStep(
            **common,
            model=record.model or record.requested_model,
            provider=record.provider,
            reasoning=reply.reasoning if reply else None,
            message=reply.text if reply else None,
            finish_reason="tool_call"
            if reply and reply.calls and record.finish_reason == "stop"
            else record.finish_reason,
            usage=self.spend(record, node.id),
        )

    def _relate_to_last_model(self, node: Node, common: dict[str, Any]) -> None:
        last, self._last_model = self._last_model, node
        self._first_model = self._first_model or node.record
        if last is None:
            return
        failed = last.record.failure is not None
        if _is_same_model(last.record, node.record):
            if failed:
                common["retry_of"] = last.id
        elif failed or not (_is_same_model(self._first_model, node.record) or _has_other_job(last, node)):
            common["fallback_from"] = last.record.model or last.record.requested_model

    def _action(self, call: Call) -> Action | None:
        asked = call.tool
        if asked is None:
            return None
        ran = (call.execution and call.execution.record.call) or asked
        return Action(
            name=asked.name,
            arguments=ran.arguments if asked.arguments is None else asked.arguments,
            call_id=asked.id or ran.id,
            irreversible=asked.irreversible or ran.irreversible or asked.name in self._irreversible,
        )

    def _track_retry(self, step: CallStep, action: Action, node: Node | None) -> None:
        """A retry has the name and arguments of a call that had already failed, or was cut off."""
        unsettled = self._unsettled.setdefault(action.name, {})
        key = call_key(action.name, action.arguments)
        if key in unsettled:
            earlier, ended = unsettled.pop(key)
            at_once = node is not None and node.start < ended and earlier.attempt == step.attempt
            step.retry_of = None if at_once else earlier.id
        if step.status == "failed" or (step.status == "unfinished" and node is not None):
            unsettled[key] = step, node.end if node is not None else 0


def _only_gives_the_answer(call: Call) -> bool:
    tool, ran = call.tool, call.execution.record if call.execution is not None else None
    if tool is None or tool.purpose != "answer" or call.was_passed or call.subruns:
        return False
    return ran is None or (ran.failure is None and ran.source != semconv.SCOPE)


def _status(call: Call, unseen: Status, run: Trajectory | None) -> tuple[Status, Error | None]:
    node, result = call.execution, call.result
    failure = node.record.failure if node is not None else None
    if node is not None and node.record.status is not None:
        return node.record.status, _error(failure) if failure and node.record.status != "ok" else None
    never_ran = node is None or call.is_paused or node.record.silent
    if call.is_denied or (never_ran and result is not None and result.denied):
        return "not_run", None
    if call.is_paused and (result is None or call.was_passed):
        return "unfinished" if run is not None else "not_run", None
    if failure is not None:
        return "failed", _error(failure)
    if node is not None and node.is_open:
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


def _error(failure: Failure) -> Error:
    return Error(type=failure.type, message=failure.message)


def _lacks_content(model: Node) -> bool:
    """With content capture off, some emitters still give each message its shape."""
    reply, opening = model.record.reply, model.transcript.opening if model.transcript else None
    if reply is None:
        return True
    is_blank = not reply.text and not reply.reasoning and all(call.arguments is None for call in reply.calls)
    return is_blank and (bool(reply.calls) or (opening is not None and not opening.text))


def _is_same_model(one: Record, other: Record) -> bool:
    if one.provider != other.provider and one.provider and other.provider:
        return False
    if one.requested_model and other.requested_model:
        return model_family(one.requested_model) == model_family(other.requested_model)
    names = [{model_family(name) for name in (r.model, r.requested_model) if name} for r in (one, other)]
    return not all(names) or not names[0].isdisjoint(names[1])


def _has_other_job(one: Node, other: Node) -> bool:
    """Other instructions for another model are a division of labour, not a fallback."""
    systems = {node.transcript.system for node in (one, other) if node.transcript is not None}
    return len(systems - {None}) > 1
