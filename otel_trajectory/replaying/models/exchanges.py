"""A model call as a replay knows it, whichever API or instrumentation it came from."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from otel_trajectory.analysis.calls import runs_in
from otel_trajectory.folding.steps.inputs import turn_of
from otel_trajectory.model.record import Message, Prompt
from otel_trajectory.model.trajectory import (
    Action,
    CallStep,
    Error,
    Goal,
    ModelInput,
    ModelStep,
    Tool,
    Trajectory,
    Usage,
)
from otel_trajectory.recording.values import plain


class Reply(BaseModel, extra="forbid"):
    """What a model said, or how the call failed."""

    message: str | None = None
    reasoning: str | None = None
    tool_calls: list[Action] = Field(default_factory=list)
    finish_reason: str | None = None
    model: str | None = None
    usage: Usage = Field(default_factory=Usage)
    error: Error | None = None

    @classmethod
    def of(cls, message: Message | None, **details: Any) -> Reply:
        turn = turn_of(message or Message("assistant"))
        return cls(message=turn.content, reasoning=turn.reasoning, tool_calls=turn.tool_calls, **details)

    def keywords(self) -> dict[str, Any]:
        """For `ModelCall.record`."""
        said = {name: getattr(self, name) for name in ("message", "reasoning", "model", "finish_reason")}
        usage = {name: value for name, value in vars(self.usage).items() if name != "cost_partial"}
        # A copy, since the agent may change the arguments that it is given.
        calls = [{"id": c.call_id, "name": c.name, "arguments": plain(c.arguments)} for c in self.tool_calls]
        return said | usage | {"tool_calls": calls}


@dataclass(eq=False)
class Exchange:
    """One model call. `is_whole` means that its input is all that was sent, so what is absent was not."""

    model: str | None
    input: ModelInput
    is_whole: bool = False
    reply: Reply = field(default_factory=Reply)
    step_id: str | None = None
    name: str = "the call"
    """What to call it in a message."""


def input_of(prompt: Prompt | None, parameters: dict[str, Any]) -> ModelInput:
    prompt = prompt or Prompt()
    return ModelInput.model_construct(
        system_prompt=prompt.system,
        messages=[turn_of(message) for message in prompt.messages],
        tools=[Tool(name=t.name, description=t.description, parameters=t.parameters) for t in prompt.tools],
        parameters=parameters,
    )


def exchanges_of(recorded: Trajectory, before: str | None = None) -> list[Exchange]:
    """A run's model calls, or those that come before the step with this id."""
    inputs = {step.id: sent for step, sent in recorded.inputs()}
    goals = {step.id: run.goal for run in runs_in(recorded) for step in run.steps}
    asked: dict[str | None, list[Action]] = defaultdict(list)
    for step in recorded.walk():
        if isinstance(step, CallStep) and step.action:
            asked[step.requested_by].append(step.action)
    exchanges = []
    for number, step in recorded.numbered():
        if step.id == before:
            break
        if isinstance(step, ModelStep) and step.status in ("ok", "failed"):
            sent, reply = _known_input(inputs.get(step.id), goals[step.id]), _reply_of(step, asked[step.id])
            model = step.requested_model or step.model
            exchanges.append(Exchange(model, sent, False, reply, step.id, f"step {number}"))
    return exchanges


def _known_input(sent: ModelInput | None, goal: Goal) -> ModelInput:
    """Some instrumentations give the instructions and the tools only once, for the agent."""
    sent = sent or ModelInput()
    if (goal.system_prompt and not sent.system_prompt) or (goal.tools and not sent.tools):
        known = {"system_prompt": sent.system_prompt or goal.system_prompt, "tools": sent.tools or goal.tools}
        return sent.model_copy(update=known)
    return sent


def _reply_of(step: ModelStep, asked: list[Action]) -> Reply:
    return Reply(
        message=step.message,
        reasoning=step.reasoning,
        tool_calls=[*asked, *filter(None, [step.answer_call])],
        finish_reason=step.finish_reason,
        model=step.model,
        usage=step.usage,
        error=(step.error or Error()) if step.status == "failed" else None,
    )
