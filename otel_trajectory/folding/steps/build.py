"""Builds model, tool, delegation and event steps, with their status, retries and fallbacks."""

from __future__ import annotations

from typing import Any

from otel_trajectory.dialects.exit_codes import exit_code_in
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding import gaps
from otel_trajectory.folding.prices import is_listed, model_family
from otel_trajectory.folding.steps.calls import Call
from otel_trajectory.folding.termination import was_refused
from otel_trajectory.folding.timeline import date_of
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.folding.usage import UsageTotals
from otel_trajectory.model.json_values import call_key
from otel_trajectory.model.record import Event, Failure, Message, Record, Status
from otel_trajectory.model.trajectory import (
    Action,
    ApprovalStep,
    CacheHitStep,
    CallStep,
    CostStep,
    DecisionStep,
    DelegationStep,
    Error,
    EventStep,
    Goal,
    ModelStep,
    Observation,
    Step,
    ToolStep,
    Trajectory,
    UserStep,
)
from otel_trajectory.settings import is_irreversible


def _common_fields(node: Node, step_id: str, attempt: int, totals: UsageTotals) -> dict[str, Any]:
    """The fields of `BaseStep` for a span. The span's gaps are added to `totals`."""
    record = node.record
    for gap in record.gaps:
        totals.gaps.add(gap, step_id)
    common: dict[str, Any] = {
        "id": step_id,
        "attempt": attempt,
        "started_at": date_of(record.start),
        "ended_at": None if node.is_open else date_of(record.end),
        "trace_id": record.trace_id,
        "span_id": record.span_id,
        "sources": node.sources,
    }
    if node.within is not None:
        common["within"] = node.within
    if record.failure is not None:
        common["status"], common["error"] = "failed", _error_of(record.failure)
    return common


def event_step(node: Node, event: Event, attempt: int, totals: UsageTotals) -> Step:
    record, common = node.record, _common_fields(node, node.id, attempt, totals)
    name = record.name or event.kind
    match event.kind:
        case "user":
            return UserStep(**common, message=event.message)
        case "cost":
            return CostStep(**common, name=name, usage=totals.spend(record, node.id))
        case "cache_hit":
            return CacheHitStep(**common, name=name, observation=_observation_of(record))
        case "guardrail" | "policy":
            return DecisionStep(
                **common, kind=event.kind, name=name, allowed=event.allowed, message=event.message
            )
        case "approval" if event.decision is not None:
            return ApprovalStep(
                **common,
                name=name,
                decision=event.decision,
                by=event.by,
                call_id=event.call_id,
                message=event.message,
            )
    return EventStep(
        **common,
        kind="escalation" if event.kind == "escalation" else "event",
        name=record.name,
        message=event.message,
        attributes=record.attributes or {},
    )


def _observation_of(record: Record) -> Observation | None:
    if record.as_of is not None or record.max_age is not None:
        return Observation(content=record.result, as_of=date_of(record.as_of), max_age_seconds=record.max_age)
    return Observation(content=record.result) if record.result is not None or record.returned_null else None


def _error_of(failure: Failure) -> Error:
    return Error(type=failure.type, message=failure.message)


class ModelSteps:
    """Builds one agent's model steps. Call `step` in the order of the steps."""

    def __init__(self, totals: UsageTotals) -> None:
        self._totals = totals
        self._first: Node | None = None
        self._last: Node | None = None

    def step(self, node: Node, attempt: int) -> ModelStep:
        record, reply = node.record, node.record.reply
        fields = _common_fields(node, node.id, attempt, self._totals)
        if record.failure is None and _lacks_content(node):
            self._totals.gaps.add(gaps.NO_CONTENT, node.id)
        if node.transcript is not None and not node.transcript.is_whole:
            self._totals.gaps.add(gaps.MISSING_HISTORY, node.id)
        if was_refused(record):
            fields["status"] = "not_run"
        if self._first is not None and self._last is not None:
            fields |= _retry_or_fallback(self._first, self._last, node)
        self._first, self._last = self._first or node, node
        # Gemini and OpenAI's Responses API say that they stopped even when they ask for a tool.
        asked = record.finish_reason == "stop" and node.requests
        return ModelStep(
            **fields,
            agent=record.name if record.is_imported else None,
            model=record.model or record.requested_model,
            requested_model=record.requested_model
            if record.model not in (None, record.requested_model)
            else None,
            provider=record.provider,
            reasoning=reply.reasoning if reply else None,
            message=reply.text if reply else None,
            finish_reason="tool_call" if asked else record.finish_reason,
            usage=self._totals.spend(record, node.id),
        )


def _retry_or_fallback(first: Node, last: Node, node: Node) -> dict[str, str | None]:
    """`retry_of` or `fallback_from`. A return to the first model, or new instructions, is no fallback."""
    failed = last.record.failure is not None
    if _is_same_model(last.record, node.record):
        return {"retry_of": last.id} if failed else {}
    systems = {each.transcript.system for each in (last, node) if each.transcript is not None} - {None}
    if failed or not (len(systems) > 1 or _is_same_model(first.record, node.record)):
        return {"fallback_from": last.record.model or last.record.requested_model}
    return {}


def _is_same_model(one: Record, other: Record) -> bool:
    if one.provider != other.provider and one.provider and other.provider:
        return False
    if one.model == other.model and one.requested_model == other.requested_model:
        return True
    names = _model_name(one), _model_name(other)
    return None in names or names[0] == names[1]


def _model_name(record: Record) -> str | None:
    """The requested model, which a failed call has too, unless a different model answered."""
    asked, answered = (
        model_family(name) if name else None for name in (record.requested_model, record.model)
    )
    if asked is None or (answered and not answered.startswith(asked) and is_listed(asked, record.provider)):
        return answered
    return asked


def _lacks_content(model: Node) -> bool:
    """Whether a call's content was not captured. Some emitters still give each message its shape."""
    reply, opening = model.record.reply, model.transcript.opening if model.transcript else None
    if reply is None:
        return True
    is_blank = not reply.text and not reply.reasoning and all(call.arguments is None for call in reply.calls)
    return is_blank and (bool(reply.calls) or (opening is not None and not opening.text))


class CallSteps:
    """Builds one agent's tool and delegation steps. Call `step` in the order of the steps."""

    def __init__(self, totals: UsageTotals, goal: Goal, irreversible_tools: tuple[str, ...]) -> None:
        self._totals, self._patterns = totals, irreversible_tools
        self._irreversible = {tool.name for tool in goal.tools if tool.irreversible}
        self._retryable: dict[str, tuple[CallStep, int]] = {}  # each with the time at which it ended
        self._troubled: set[str] = set()  # the tools of which a call has not gone well

    def step(self, call: Call, unseen: Status, run: Trajectory | None) -> CallStep:
        """The step for a call. `unseen` is its status if nothing shows that it ran; `run` is its sub-run."""
        node = call.execution
        fields: dict[str, Any] = {"id": call.id, "attempt": call.attempt}
        if node is not None:
            fields = _common_fields(node, call.id, call.attempt, self._totals)
        fields["status"], fields["error"] = _status(call, unseen, run)
        fields["requested_by"] = call.asked_by.id if call.asked_by is not None else None
        fields["action"], fields["observation"] = self.action(call), _observation(call, run)
        step: CallStep
        if run is None:
            step = ToolStep(**fields, exit_code=_exit_code(node, fields["observation"], fields["error"]))
        else:
            step = DelegationStep(**_span_fields(run) | fields, handoff=call.subruns[0].handoff, run=run)
            self._totals.include(run.usage)
        if step.action is not None:
            if step.action.arguments is None and step.observation is None and step.status == "ok":
                self._totals.gaps.add(gaps.NO_CONTENT, step.id)
            if step.status != "ok":
                self._troubled.add(step.action.name)
            if step.action.name in self._troubled:
                self._track_retry(step, step.action, node)
        return step

    def action(self, call: Call) -> Action | None:
        asked = call.tool
        if asked is None:
            return None
        ran = call.ran or asked
        is_marked = asked.name in self._irreversible or is_irreversible(asked.name, self._patterns)
        return Action(
            name=asked.name,
            arguments=ran.arguments if asked.arguments is None else asked.arguments,
            call_id=asked.id or ran.id,
            irreversible=asked.irreversible or ran.irreversible or is_marked,
        )

    def _track_retry(self, step: CallStep, action: Action, node: Node | None) -> None:
        """Mark a call that repeats the name and arguments of one that had failed or was cut off."""
        key = call_key(action.name, action.arguments)
        if key in self._retryable:
            earlier, ended = self._retryable.pop(key)
            at_once = node is not None and node.start < ended and earlier.attempt == step.attempt
            step.retry_of = None if at_once else earlier.id
        if step.status == "failed" or (step.status == "unfinished" and node is not None):
            self._retryable[key] = step, node.end if node is not None else 0


def implied_refusal(call: Call, recorded: set[str | None]) -> ApprovalStep | None:
    """The step for a refusal that shows only in a call's span or result, unless an approval `recorded` it."""
    tool, is_denied = call.tool, call.is_denied or (call.result is not None and call.result.denied)
    if tool is None or not is_denied or tool.name in recorded or (tool.id and tool.id in recorded):
        return None
    return ApprovalStep(
        id=f"{call.id}.denied", attempt=call.attempt, name=tool.name, decision="denied", call_id=tool.id
    )


def is_answer_call(call: Call) -> bool:
    """Whether a call is only a framework's way to give the answer, and so is no step."""
    tool, ran = call.tool, call.execution.record if call.execution is not None else None
    if tool is None or tool.purpose != "answer" or call.was_passed or call.subruns:
        return False
    return ran is None or (ran.failure is None and not call.is_observed)


def _status(call: Call, unseen: Status, run: Trajectory | None) -> tuple[Status, Error | None]:
    node, result = call.execution, call.result
    failure = node.record.failure if node is not None else None
    if node is not None and node.record.status is not None:
        return node.record.status, _error_of(failure) if failure and node.record.status != "ok" else None
    never_ran = node is None or call.is_paused or (node.record.result is None and not node.is_observed)
    if call.is_denied or (never_ran and result is not None and result.denied):
        return "not_run", None
    if call.is_paused and (result is None or call.was_passed):
        return "unfinished" if run is not None else "not_run", None
    if failure is not None:
        return "failed", _error_of(failure)
    if call.is_cut_off or (node is not None and node.is_open):
        return "unfinished", None
    if result is not None and _fails_the_call(result, node):
        return "failed", Error(message=result.result if isinstance(result.result, str) else None)
    if run is not None:
        return _status_of_delegation(call, run)
    return unseen if call.is_unseen else "ok", None


def _fails_the_call(result: Message, execution: Node | None) -> bool:
    """Whether a result in the next prompt shows a failure. Its look alone cannot overrule our `@tool`."""
    if execution is None or not result.failed:
        return result.failed
    return result.call_id is not None and not (
        execution.is_observed and registry.reads_as_error(result.result)
    )


def _status_of_delegation(call: Call, run: Trajectory) -> tuple[Status, Error | None]:
    """A handoff is ok once the next agent starts. Any other delegation ends as its sub-run does."""
    stop = run.termination
    if call.subruns[0].handoff:
        return "ok", None
    if stop is None or stop.cause == "abandoned":
        return "unfinished", None
    if stop.cause == "awaiting_approval" and call.execution is not None and call.execution.record.silent:
        return "unfinished", None
    if stop.reason == "error":
        return "failed", Error(type=stop.cause, message=stop.message)
    return "ok", None


def _observation(call: Call, run: Trajectory | None) -> Observation | None:
    seen = None if call.execution is None or call.is_paused else _observation_of(call.execution.record)
    given = None if call.result is None else call.result.result
    if given is not None and (seen is None or _is_printed(seen, call)):
        return Observation(content=given)
    if seen is not None:
        return seen
    answered = run is not None and run.answer is not None and not call.subruns[0].handoff
    return Observation(content=run.answer) if run is not None and answered else None


def _exit_code(node: Node | None, seen: Observation | None, error: Error | None) -> int | None:
    """As the call's span states it, or else as the result that the model was given does."""
    if node is not None and node.record.exit_code is not None:
        return node.record.exit_code
    return exit_code_in(seen.content if seen else error and error.message)


def _is_printed(seen: Observation, call: Call) -> bool:
    return not call.is_observed and registry.is_printed_result(seen.content)


def _span_fields(run: Trajectory) -> dict[str, Any]:
    first = run.attempts[0]
    trace_id = next(iter(first.trace_ids), None)
    return {
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "trace_id": trace_id,
        "span_id": first.span_id,
    }
