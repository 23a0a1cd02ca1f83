"""A run that comes whole, in a chat log, ATIF or an export, as the spans that would fold into it.

Ids come from content. A step's id depends on all that led to it and on nothing after it, so taking a run in
twice adds nothing, and taking in a log that has grown adds only its new steps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from otel_trajectory import semconv
from otel_trajectory.model.query import epoch_microseconds
from otel_trajectory.model.record import Budget
from otel_trajectory.model.span import UNTIMED_BEFORE, Batch, Log, Span
from otel_trajectory.model.trajectory import (
    Action,
    Attempt,
    CallStep,
    CostStep,
    DelegationStep,
    Error,
    EventStep,
    ModelStep,
    Observation,
    Step,
    Termination,
    ToolStep,
    Trajectory,
    Turn,
    Usage,
)
from otel_trajectory.otlp.limits import SPAN_ID_DIGITS, TRACE_ID_DIGITS, checked_time, derived_id, optional_id

Values = dict[str, Any]

_EVENT_FIELDS = {
    "name": semconv.EVENT_NAME,
    "message": semconv.EVENT_MESSAGE,
    "allowed": semconv.EVENT_ALLOWED,
    "decision": semconv.EVENT_DECISION,
    "by": semconv.EVENT_BY,
    "call_id": semconv.TOOL_CALL_ID,
}

_TICKS_PER_PART = 10**9
_TIMES = {"started_at", "ended_at"}


def start_attributes(run: Trajectory) -> Values:
    goal, budget = run.goal, run.goal.budget or Budget()
    tools = [{"type": "function", **tool.model_dump(exclude_defaults=True)} for tool in goal.tools]
    return {
        semconv.KIND: semconv.KIND_START,
        semconv.TASK: goal.task,
        semconv.AGENT_NAME: run.agent,
        semconv.CONVERSATION_ID: run.conversation_id,
        semconv.SYSTEM_INSTRUCTIONS: _json(_text_parts("text", goal.system_prompt)),
        semconv.INPUT_MESSAGES: _json([_turn(turn) for turn in goal.history]),
        semconv.TOOL_DEFINITIONS: _json(tools),
        semconv.BUDGET_STEPS: budget.steps,
        semconv.BUDGET_TOKENS: budget.tokens,
        semconv.BUDGET_COST_USD: budget.cost_usd,
        semconv.BUDGET_SECONDS: budget.seconds,
        semconv.REPLAY_OF: run.replay_of,
        semconv.STARTED_BY_RUN: run.started_by_run,
        **_prefixed(run.attributes),
    }


def run_attributes(run: Trajectory, termination: Termination | None, answer: str | None) -> Values:
    values: Values = {
        semconv.KIND: semconv.KIND_RUN,
        semconv.OPERATION: "invoke_agent",
        semconv.AGENT_NAME: run.agent,
        semconv.ANSWER: answer,
    }
    if termination:
        values[semconv.TERMINATION_REASON] = termination.reason
        values[semconv.TERMINATION_SOURCE] = termination.source
        values[semconv.TERMINATION_CAUSE] = termination.cause
        values[semconv.TERMINATION_MESSAGE] = termination.message
    return values


def model_attributes(step: ModelStep, requested: Sequence[Action]) -> Values:
    """The prompt is left out: the steps before say the same, and repeating them would be quadratic."""
    parts = _text_parts("reasoning", step.reasoning) + _text_parts("text", step.message)
    parts += map(_call_part, requested)
    return {
        semconv.OPERATION: "chat",
        semconv.REQUEST_MODEL: step.model,
        semconv.PROVIDER: step.provider,
        semconv.OUTPUT_MESSAGES: _json([{"role": "assistant", "parts": parts}] if parts else []),
        semconv.FINISH_REASONS: [step.finish_reason] if step.finish_reason else None,
        **usage_attributes(step.usage),
    }


def call_attributes(step: CallStep, action: Action) -> Values:
    return {
        semconv.OPERATION: "execute_tool",
        semconv.TOOL_NAME: action.name,
        semconv.TOOL_CALL_ID: action.call_id,
        semconv.TOOL_ARGUMENTS: _content(action.arguments),
        semconv.IRREVERSIBLE: action.irreversible or None,
        semconv.STEP_STATUS: step.status if "status" in step.model_fields_set else None,
        **_observation(step.observation),
    }


def event_attributes(step: Step) -> Values:
    fields = vars(step)
    values = {semconv.KIND: step.kind} | {name: fields.get(field) for field, name in _EVENT_FIELDS.items()}
    if isinstance(step, CostStep):
        values |= usage_attributes(step.usage)
    elif isinstance(step, EventStep):
        values |= _prefixed(step.attributes)
    return values | _observation(fields.get("observation"))


def usage_attributes(usage: Usage) -> Values:
    return {
        semconv.INPUT_TOKENS: usage.input_tokens,
        semconv.OUTPUT_TOKENS: usage.output_tokens,
        semconv.CACHED_INPUT_TOKENS: usage.cached_input_tokens,
        semconv.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
        semconv.REASONING_TOKENS: usage.reasoning_tokens,
        semconv.COST_USD: usage.cost_usd,
    }


def label_attributes(name: str, value: Any) -> Values:
    is_score = isinstance(value, int | float) and not isinstance(value, bool)
    holder = semconv.EVALUATION_SCORE if is_score else semconv.EVALUATION_LABEL
    return {semconv.EVALUATION_NAME: name, holder: value}


def _observation(observation: Observation | None) -> Values:
    if observation is None:
        return {}
    return {
        semconv.TOOL_RESULT: _content(observation.content) or "null",
        semconv.DATA_AS_OF: observation.as_of and observation.as_of.isoformat(),
        semconv.DATA_MAX_AGE: observation.max_age_seconds,
    }


def _turn(turn: Turn) -> Values:
    if turn.role == "tool":
        parts = [{"type": "tool_call_response", "id": turn.call_id, "response": turn.content}]
    else:
        parts = _text_parts("text", turn.content) + [_call_part(call) for call in turn.tool_calls]
    return {"role": turn.role, "parts": parts}


def _text_parts(kind: str, content: Any) -> list[Values]:
    return [{"type": kind, "content": content}] if content else []


def _call_part(action: Action) -> Values:
    return {"type": "tool_call", "id": action.call_id, "name": action.name, "arguments": action.arguments}


def _prefixed(attributes: Values) -> Values:
    return {semconv.ATTRIBUTE_PREFIX + name: value for name, value in attributes.items()}


def _content(value: Any) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def _json(items: list[Values]) -> str | None:
    return msgspec.json.encode(items).decode() if items else None


def retell(run: Trajectory, part: int = 0) -> Batch:
    """The run's spans, and its labels as log records. `part` orders the untimed files of one run.

    What the trajectory leaves unset (a call's status, the termination) is left for the fold to infer.
    Raises `ValueError` for an id or a time that no span could have.
    """
    batch = Batch()
    opening = _opening_id(run)
    requests, by_attempt = _requests(run.steps), defaultdict(list)
    attempts = run.attempts or [Attempt(number=1, termination=run.termination)]
    numbers = {attempt.number for attempt in attempts}
    for step in run.steps:
        by_attempt[step.attempt if step.attempt in numbers else attempts[-1].number].append(step)
    for position, attempt in enumerate(attempts):
        seed = derived_id(TRACE_ID_DIGITS, opening, part, position)
        trace_id = optional_id(attempt.trace_ids[0], TRACE_ID_DIGITS) if attempt.trace_ids else None
        teller = _AttemptConverter(batch.spans, run.run_id, seed, trace_id or seed)
        root_id = teller.attempt(run, attempt, by_attempt.pop(attempt.number, []), requests, part + position)
    for name, value in run.labels.items():
        values = label_attributes(name, value) | {semconv.RUN_ID: run.run_id}
        batch.logs.append(Log(teller.trace_id, root_id, teller.now, semconv.EVALUATION_EVENT, None, values))
    return batch


def _opening_id(run: Trajectory) -> str:
    """What tells this telling from another with the same run id, and stays the same as it grows."""
    first = [
        (step.model_dump(mode="json", exclude=_TIMES), _nanoseconds(step.started_at))
        for step in run.steps[:1]
    ]
    return derived_id(TRACE_ID_DIGITS, run.run_id, start_attributes(run), first)


def _requests(steps: Sequence[Step]) -> dict[str, list[Action]]:
    """The calls that each model step asked for."""
    requests = defaultdict(list)
    for step in steps:
        if isinstance(step, CallStep) and step.requested_by and step.action:
            requests[step.requested_by].append(step.action)
    return requests


def _nanoseconds(moment: datetime | None) -> int:
    """Zero if there is no time, or none that could be a real date."""
    if moment is None:
        return 0
    time = epoch_microseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC)) * 1000
    return checked_time(time) if time >= UNTIMED_BEFORE else 0


class _AttemptConverter:
    """Makes the spans of one attempt."""

    def __init__(self, spans: list[Span], run_id: str, seed: str, trace_id: str) -> None:
        self.trace_id = trace_id
        self.now = 0
        self._spans = spans
        self._seed = seed
        self._stamp: Values = {semconv.RUN_ID: run_id, semconv.ATTEMPT_ID: seed[:SPAN_ID_DIGITS]}
        self._used_ids: set[str] = set()
        self._latest = 0

    def attempt(
        self,
        run: Trajectory,
        attempt: Attempt,
        steps: list[Step],
        requests: dict[str, list[Action]],
        part: int,
    ) -> str:
        """Returns the id of the attempt's own span."""
        moments = [attempt.started_at, *(step.started_at for step in steps)]
        first_time = next(filter(None, map(_nanoseconds, moments)), 0)
        # Of a log taken in both before its first reply and after, the second is the later attempt.
        start = self.now = first_time or part * _TICKS_PER_PART + (10 if steps else 1)
        span_id = self._new_id(attempt.span_id, self._seed)
        self._body(run, span_id, steps, requests, {})
        is_last = not run.attempts or attempt is run.attempts[-1]
        if is_last:
            self._gaps(run, span_id)
        if attempt.termination or not run.attempts:  # or else it was still running
            values = run_attributes(run, attempt.termination, run.answer if is_last else None)
            values |= _usage_of_no_step(run) if is_last else {}
            end = self._end(attempt.ended_at) if first_time or not steps else (part + 1) * _TICKS_PER_PART
            self._add(span_id, None, start, end, values)
        return span_id

    def _body(
        self,
        run: Trajectory,
        span_id: str,
        steps: list[Step],
        requests: dict[str, list[Action]],
        origin: Values,
    ) -> None:
        values = start_attributes(run) | origin
        self._add(self._new_id(None, span_id, "start"), span_id, self.now, self.now, values)
        cause = span_id
        for position, step in enumerate(steps):
            if isinstance(step, CallStep):
                self._call(step, span_id, (cause, position))
                continue
            if isinstance(step, ModelStep):
                values = model_attributes(step, requests.get(step.id, ()))
            else:
                values = event_attributes(step)
            cause = self._new_id(step.span_id, cause, values)
            start = self._tick(step.started_at)
            self._add(cause, span_id, start, max(start, _nanoseconds(step.ended_at)), values, _failure(step))

    def _call(self, step: CallStep, parent_id: str, cause: object) -> None:
        start = self._tick(step.started_at, may_go_back=step.requested_by is not None)
        if isinstance(step, ToolStep) and not step.model_fields_set & {"status", "observation"}:
            return  # asked for, and nothing more is known
        if step.action is None:
            self._sub_run(step, parent_id, cause)
            return
        values = call_attributes(step, step.action)
        span_id = self._new_id(step.span_id, cause, values)
        if isinstance(step, DelegationStep):
            self._sub_run(step, span_id, span_id)
        end = max(start, _nanoseconds(step.ended_at) or self.now)
        self._add(span_id, parent_id, start, end, values, _failure(step))

    def _sub_run(self, step: DelegationStep, parent_id: str, cause: object) -> None:
        run, outer = step.run, self._stamp
        span_id = self._new_id(run.attempts[0].span_id if run.attempts else None, cause, "sub-run")
        origin = {
            semconv.PARENT_SUBRUN_ID: outer.get(semconv.SUBRUN_ID),
            semconv.PARENT_TRACE_ID: self.trace_id,
            semconv.PARENT_SPAN_ID: parent_id,
            semconv.HANDOFF: step.handoff or None,
        }
        self._stamp = outer | {semconv.SUBRUN_ID: run.subrun_id or span_id}
        start = self._tick(run.started_at)
        self._body(run, span_id, run.steps, _requests(run.steps), origin)
        self._gaps(run, span_id)
        if run.termination or "termination" not in run.model_fields_set:
            values = run_attributes(run, run.termination, run.answer) | origin
            values |= _usage_of_no_step(run)
            self._add(span_id, parent_id, start, max(self._tick(None), _nanoseconds(run.ended_at)), values)
        self._stamp = outer

    def _gaps(self, run: Trajectory, parent_id: str) -> None:
        for gap in run.gaps:
            values = {
                semconv.KIND: semconv.KIND_GAP,
                semconv.EVENT_NAME: gap.kind,
                semconv.EVENT_MESSAGE: gap.message,
            }
            self._add(self._new_id(None, parent_id, values), parent_id, self.now, self.now, values)

    def _tick(self, moment: datetime | None, may_go_back: bool = False) -> int:
        """The moment, or a nanosecond after the last if that keeps the order. Parallel calls need none."""
        time = _nanoseconds(moment)
        if may_go_back and 0 < time <= self.now - 1000:
            self.now = time
        else:
            self.now = max(time, self.now + 1)
        return self.now

    def _end(self, moment: datetime | None) -> int:
        return max(_nanoseconds(moment), self._latest + 1)

    def _new_id(self, original: str | None, *content: object) -> str:
        span_id = optional_id(original, SPAN_ID_DIGITS)
        if span_id is None or span_id in self._used_ids:
            span_id = derived_id(SPAN_ID_DIGITS, *content)
        self._used_ids.add(span_id)
        return span_id

    def _add(
        self,
        span_id: str,
        parent_id: str | None,
        start: int,
        end: int,
        values: Values,
        error: Error | None = None,
    ) -> None:
        name = values.get(semconv.OPERATION) or values[semconv.KIND]
        values = {key: value for key, value in values.items() if value is not None} | self._stamp
        span = Span(self.trace_id, span_id, parent_id, name, start, end, values, scope=semconv.SCOPE)
        if error is not None:
            span.status, span.status_message = "error", error.message or ""
            if error.type:
                values[semconv.ERROR_TYPE] = error.type
        self._latest = max(self._latest, end)
        self._spans.append(span)


def _failure(step: Step) -> Error | None:
    return step.error or (Error() if step.status == "failed" else None)


def _usage_of_no_step(run: Trajectory) -> Values:
    """The run's totals, if they are all that is known of its tokens."""
    for step in run.walk():
        usage = step.run.usage if isinstance(step, DelegationStep) else getattr(step, "usage", None)
        if usage and (usage.input_tokens, usage.output_tokens) != (None, None):
            return {}
    return usage_attributes(run.usage)
