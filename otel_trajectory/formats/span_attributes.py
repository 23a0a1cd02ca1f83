"""The parts of a trajectory as the span attributes that our recording would have set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from otel_trajectory import semconv
from otel_trajectory.model.budget import Budget
from otel_trajectory.model.trajectory import (
    Action,
    CallStep,
    CostStep,
    EventStep,
    ModelStep,
    Observation,
    Step,
    Termination,
    Trajectory,
    Turn,
    Usage,
)

Values = dict[str, Any]

_EVENT_FIELDS = {
    "name": semconv.EVENT_NAME,
    "message": semconv.EVENT_MESSAGE,
    "allowed": semconv.EVENT_ALLOWED,
    "decision": semconv.EVENT_DECISION,
    "by": semconv.EVENT_BY,
    "call_id": semconv.TOOL_CALL_ID,
}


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
