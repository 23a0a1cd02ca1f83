"""The trajectory: the public object, and the JSON form that docs/trajectory.md describes."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from otel_trajectory.model.record import Budget
from otel_trajectory.model.record import Status as Status

Reason = Literal["goal_achieved", "budget_exhausted", "error", "interrupted", "unknown"]


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)


class Termination(Model):
    """Why a run stopped. Whether its result was right is a label."""

    reason: Reason
    source: Literal["declared", "inferred"] = "inferred"
    cause: str | None = None
    message: str | None = None


class Usage(Model):
    """Input includes cached tokens and output includes reasoning. `None` is unknown, never zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    cost_partial: bool = False
    """Some calls could not be priced, so the true cost is higher."""


class Gap(Model):
    """Something known to be missing, and the ids of the steps that it affects."""

    kind: str
    message: str
    steps: list[str] = []


class Error(Model):
    type: str | None = None
    message: str | None = None


class Action(Model):
    name: str
    arguments: Any = None
    call_id: str | None = None
    irreversible: bool = False


class Observation(Model):
    content: Any = None
    as_of: datetime | None = None
    """When the data was last known to be true, if the tool said."""
    max_age_seconds: float | None = None


class Turn(Model):
    """A message of the conversation before the run's task."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Any = None
    tool_calls: list[Action] = []
    call_id: str | None = None


class Tool(Model):
    name: str
    description: str | None = None
    parameters: Any = None
    irreversible: bool = False


class Goal(Model):
    task: str | None = None
    system_prompt: str | None = None
    history: list[Turn] = []
    tools: list[Tool] = []
    budget: Budget | None = None


class Attempt(Model):
    number: int
    started_at: datetime | None = None
    ended_at: datetime | None = None
    """For an attempt that is open or was abandoned, the last sign of life."""
    trace_ids: list[str] = []
    span_id: str | None = None
    """The span, in the first of `trace_ids`, that covers the attempt."""
    termination: Termination | None = None
    overlaps: list[int] = []
    """Earlier attempts that were still working after this one began."""


class BaseStep(Model):
    id: str
    """Unique in the run, and unchanged when later records arrive."""
    attempt: int = 1
    started_at: datetime | None = None
    ended_at: datetime | None = None
    trace_id: str | None = None
    span_id: str | None = None
    within: str | None = None
    """The span id of the tool call inside which it happened."""
    status: Status = "ok"
    error: Error | None = None


class ModelStep(BaseStep):
    kind: Literal["model"] = "model"
    model: str | None = None
    provider: str | None = None
    reasoning: str | None = None
    message: str | None = None
    finish_reason: str | None = None
    usage: Usage = Field(default_factory=Usage)
    retry_of: str | None = None
    """The id of the failed call that this one repeats."""
    fallback_from: str | None = None
    """The model that was in use before this one took over."""


class ToolStep(BaseStep):
    kind: Literal["tool"] = "tool"
    action: Action
    observation: Observation | None = None
    requested_by: str | None = None
    """The id of the model step that asked for it. Calls that share one are parallel."""
    retry_of: str | None = None


class DelegationStep(BaseStep):
    kind: Literal["delegation"] = "delegation"
    action: Action | None = None
    observation: Observation | None = None
    requested_by: str | None = None
    retry_of: str | None = None
    handoff: bool = False
    run: Trajectory


class UserStep(BaseStep):
    kind: Literal["user"] = "user"
    message: str | None = None


class CacheHitStep(BaseStep):
    kind: Literal["cache_hit"] = "cache_hit"
    name: str
    observation: Observation | None = None


class DecisionStep(BaseStep):
    kind: Literal["guardrail", "policy"]
    name: str
    allowed: bool | None = None
    message: str | None = None


class ApprovalStep(BaseStep):
    kind: Literal["approval"] = "approval"
    name: str
    decision: Literal["requested", "granted", "denied"]
    by: str | None = None
    call_id: str | None = None
    message: str | None = None


class CostStep(BaseStep):
    kind: Literal["cost"] = "cost"
    name: str
    usage: Usage = Field(default_factory=Usage)


class EventStep(BaseStep):
    kind: Literal["escalation", "event"]
    name: str | None = None
    message: str | None = None
    attributes: dict[str, Any] = {}


CallStep = ToolStep | DelegationStep
Step = Annotated[
    ModelStep | CallStep | UserStep | CacheHitStep | DecisionStep | ApprovalStep | CostStep | EventStep,
    Field(discriminator="kind"),
]


class Trajectory(Model):
    """One run, or one sub-run: the goal, every step in order, and why it stopped."""

    schema_version: Literal[1] = 1
    run_id: str
    subrun_id: str | None = None
    revision: int = 0
    """Grows with every record of the run. Of two copies, keep the higher."""
    agent: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    working_seconds: float | None = None
    """Time in which some attempt was open. The rest, between start and end, was waiting."""
    goal: Goal = Field(default_factory=Goal)
    conversation_id: str | None = None
    attributes: dict[str, Any] = {}
    attempts: list[Attempt] = []
    steps: list[Step] = []
    answer: str | None = None
    termination: Termination | None = None
    usage: Usage = Field(default_factory=Usage)
    labels: dict[str, Any] = {}
    gaps: list[Gap] = []
    redactions: dict[str, int] = {}
    """How many different values of each kind were replaced by pseudonyms."""
    replay_of: str | None = None
    started_by_run: str | None = None
    sampled_out: bool = False

    def walk(self) -> Iterator[Step]:
        """Every step in order, with a sub-run's steps right after their delegation."""
        for step in self.steps:
            yield step
            if step.kind == "delegation":
                yield from step.run.walk()

    def numbered(self, prefix: str = "") -> Iterator[tuple[str, Step]]:
        """As `walk`, with the number that people see: `4.2` is the second step of step 4's sub-run."""
        for position, step in enumerate(self.steps, 1):
            number = f"{prefix}{position}"
            yield number, step
            if step.kind == "delegation":
                yield from step.run.numbered(f"{number}.")

    def _repr_html_(self) -> str:
        from otel_trajectory.rendering.html import notebook_html

        return notebook_html(self)
