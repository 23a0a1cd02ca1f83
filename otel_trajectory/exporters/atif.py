"""Writes a trajectory as an ATIF document.

ATIF has no place for termination, attempts, a call's status or steps such as approvals. They go under
`extra.otel_trajectory`, as the members of our own JSON form that ATIF's fields do not already hold.
"""

from __future__ import annotations

from typing import Any

from otel_trajectory.importers.atif_document import EXTRA_KEY
from otel_trajectory.model.json_values import Json, text_or_empty, to_text
from otel_trajectory.model.trajectory import (
    Action,
    CallStep,
    DelegationStep,
    ModelStep,
    Step,
    Tool,
    Trajectory,
    Turn,
    Usage,
    UserStep,
)

SCHEMA_VERSION = "ATIF-v1.8"


def to_atif(run: Trajectory, trajectory_id: str | None = None) -> Json:
    """One document with every attempt's steps, and each sub-run embedded."""
    writer = _AtifWriter(trajectory_id or run.run_id)
    for position, step in enumerate(run.steps):
        writer.add(position, step)
    steps = _goal_steps(run) + writer.steps or [{"source": "system", "message": ""}]
    model = next((step.model for step in run.steps if isinstance(step, ModelStep) and step.model), None)
    return _present(
        schema_version=SCHEMA_VERSION,
        session_id=run.run_id,
        trajectory_id=writer.trajectory_id,
        agent=_present(
            name=run.agent or "unknown",
            version="unknown",
            model_name=model,
            tool_definitions=[_tool_definition(tool) for tool in run.goal.tools] or None,
        ),
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        final_metrics={f"total_{name}": value for name, value in _metrics(run.usage).items()}
        | {"total_steps": len(steps)},
        subagent_trajectories=writer.sub_runs or None,
        extra={EXTRA_KEY: run.model_dump(mode="json", exclude={"steps"})},
    )


class _AtifWriter:
    """Builds ATIF's steps. One holds a model call with its tool calls, so each notes its `position`."""

    def __init__(self, trajectory_id: str) -> None:
        self.trajectory_id = trajectory_id
        self.steps: list[Json] = []
        self.sub_runs: list[Json] = []
        self._replies: dict[str | None, Json] = {}
        self._call_ids: set[str] = set()

    def add(self, position: int, step: Step) -> None:
        if isinstance(step, ModelStep):
            self._replies[step.id] = self._add_step(
                step,
                source="agent",
                message=step.message or "",
                model_name=step.model,
                reasoning_content=step.reasoning,
                metrics=_metrics(step.usage) or None,
                llm_call_count=1,
                extra=_extra(step, position, {"message": True, "reasoning": True, "model": True}),
            )
        elif isinstance(step, CallStep):
            self._add_call(position, step)
        elif isinstance(step, UserStep):
            self._add_step(
                step,
                source="user",
                message=step.message or "",
                extra=_extra(step, position, {"message": True}),
            )
        else:
            summary = ": ".join(filter(None, [step.kind, step.name, getattr(step, "message", None)]))
            self._add_step(step, source="system", message=summary, extra=_extra(step, position, {}))

    def _add_call(self, position: int, step: CallStep) -> None:
        holder = self._replies.get(step.requested_by)
        holder = holder or self._add_step(step, source="agent", message="", llm_call_count=0)
        extra, result = _call_extra(step, position), _result(step, self._embed(position, step))
        if step.action is None:
            result["extra"] = extra
        else:
            call = _tool_call(step.action, self._unique_call_id(position, step.action))
            holder.setdefault("tool_calls", []).append(call | {"extra": extra})
            result = result and {"source_call_id": call["tool_call_id"], **result}
        if result:
            holder.setdefault("observation", {"results": []})["results"].append(result)

    def _embed(self, position: int, step: CallStep) -> list[Json] | None:
        if not isinstance(step, DelegationStep):
            return None
        self.sub_runs.append(sub_run := to_atif(step.run, f"{self.trajectory_id}.{position + 1}"))
        return [{"trajectory_id": sub_run["trajectory_id"], "session_id": sub_run["session_id"]}]

    def _unique_call_id(self, position: int, action: Action) -> str:
        call_id = action.call_id or f"call_{position + 1}"
        while call_id in self._call_ids:
            call_id += f"_{position + 1}"
        self._call_ids.add(call_id)
        return call_id

    def _add_step(self, step: Step, **fields: Any) -> Json:
        self.steps.append(_present(timestamp=step.started_at and step.started_at.isoformat(), **fields))
        return self.steps[-1]


def _extra(step: Step, position: int, held_by_atif: Any) -> Json:
    fields = step.model_dump(mode="json", exclude=held_by_atif, exclude_defaults=True)
    return {EXTRA_KEY: {"position": position, "kind": step.kind, "status": step.status, **fields}}


def _call_extra(step: CallStep, position: int) -> Json:
    extra = _extra(step, position, {"run": True, "action": {"arguments"}, "observation": {"content"}})
    if step.action and not isinstance(step.action.arguments, dict):
        extra[EXTRA_KEY]["action"]["arguments"] = step.action.arguments
    if step.observation and not isinstance(step.observation.content, str | None):
        extra[EXTRA_KEY]["content_is_json"] = True
    return extra


def _result(step: CallStep, sub_run: list[Json] | None) -> Json:
    if step.observation:
        content = None if step.observation.content is None else to_text(step.observation.content)
    else:
        content = (step.error.message or step.error.type) if step.error else None
    return _present(content=content, subagent_trajectory_ref=sub_run)


def _goal_steps(run: Trajectory) -> list[Json]:
    goal = run.goal
    steps: list[Json] = [{"source": "system", "message": goal.system_prompt}] if goal.system_prompt else []
    steps += [_history_step(turn) | {"is_copied_context": True} for turn in goal.history]
    return [*steps, {"source": "user", "message": goal.task}] if goal.task else steps


def _history_step(turn: Turn) -> Json:
    text = text_or_empty(turn.content)
    if turn.role == "tool":
        return {"source": "system", "message": "", "observation": {"results": [{"content": text}]}}
    if turn.role != "assistant":
        return {"source": turn.role, "message": text}
    calls = [_tool_call(call, call.call_id or f"earlier_{n}") for n, call in enumerate(turn.tool_calls, 1)]
    return _present(source="agent", message=text, tool_calls=calls or None)


def _tool_call(action: Action, call_id: str) -> Json:
    arguments = action.arguments if isinstance(action.arguments, dict) else _present(value=action.arguments)
    return {"tool_call_id": call_id, "function_name": action.name, "arguments": arguments}


def _tool_definition(tool: Tool) -> Json:
    function = _present(name=tool.name, description=tool.description, parameters=tool.parameters)
    return {"type": "function", "function": function}


def _metrics(usage: Usage) -> Json:
    return _present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_input_tokens,
        cost_usd=None if usage.cost_partial else usage.cost_usd,
    )


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
