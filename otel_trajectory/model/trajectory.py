"""The trajectory: the public object, and its JSON form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.labels import is_good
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
    """A message that a model was sent, or one of the conversation before the run's task."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Any = None
    tool_calls: list[Action] = Field(default_factory=list)
    call_id: str | None = None
    reasoning: str | None = None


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
    fingerprints: dict[str, str | None] = Field(default_factory=dict)
    """In a sampled-out run, those of the `prompt` and the `tools` that it had."""


class ModelInput(Model):
    """All that one model call was sent."""

    system_prompt: str | None = None
    messages: list[Turn] = []
    tools: list[Tool] = []
    parameters: dict[str, Any] = {}


class Kept(Model):
    """The messages of an earlier input from position `start`, counted from 0, up to but not `stop`."""

    start: int
    stop: int


class InputChange(Model):
    """What a model call was sent, as its difference from an earlier call of the same agent.

    A field that is `None` is unchanged, and an empty one was removed.
    """

    base: str | None = None
    """The id of the earlier model step. With none, this is the whole input."""
    system_prompt: str | None = None
    messages: list[Annotated[Turn | Kept, Field(union_mode="left_to_right")]] = Field(default_factory=list)
    tools: list[Tool] | None = None
    parameters: dict[str, Any] | None = None

    def applied_to(self, base: ModelInput, *, reuse: bool = False) -> ModelInput:
        """The whole input, given that of the step `base`. With `reuse`, `base` is used up and not copied."""
        messages: list[Turn] = []
        parts = self.messages
        if (
            parts
            and isinstance(first := parts[0], Kept)
            and (first.start, first.stop) == (0, len(base.messages))
        ):
            messages, parts = base.messages if reuse else base.messages.copy(), parts[1:]
        for part in parts:
            messages += base.messages[part.start : part.stop] if isinstance(part, Kept) else [part]
        return ModelInput.model_construct(
            system_prompt=base.system_prompt if self.system_prompt is None else self.system_prompt or None,
            messages=messages,
            tools=base.tools if self.tools is None else self.tools,
            parameters=base.parameters if self.parameters is None else self.parameters,
        )


class Label(Model):
    """What someone said of a run. A `value` of `None` takes back that author's label of this name."""

    name: str
    value: Any = None
    good: bool | None = None
    """As its author stated, or as its name and value plainly say. `None` is neither good nor bad."""
    by: str | None = None
    comment: str | None = None
    step: str | None = None
    """The id of the step that it is about."""
    at: datetime | None = None


class Quotation(Model):
    """Words that were found in the step with this id or, with none, in the run's goal or ending."""

    step: str | None = None
    quote: str = ""


class Judgement(Model):
    """What a model, asked a judge's question, said of a run. The first evidence is the step to blame."""

    judge: str
    model: str
    verdict: Literal["pass", "fail", "unknown"]
    reason: str = ""
    evidence: list[Quotation] = []
    cause: str | None = None
    at: datetime | None = None
    cost_usd: float | None = None
    content: str = ""
    """A digest of the run's content. A judgement of other content is left out of the run."""
    question: str = ""
    """A digest of the judge's question and examples."""
    examples: list[str] = []
    """Digests of the ids of the reviewed runs that the judge was shown."""
    unproved: bool = False
    """Its quotation was not found, and the model is still to be asked once more."""


class FailureClass(Model):
    """The class of failures that a run was put in, for the cause that a judge or a reviewer gave."""

    name: str
    cause: str


class Attempt(Model):
    number: int
    task: str | None = None
    """In a run whose attempts were given different tasks, set on the first attempt at each."""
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
    sources: tuple[str, ...] = ()
    """The instrumentations that reported it."""
    status: Status = "ok"
    error: Error | None = None


class ModelStep(BaseStep):
    kind: Literal["model"] = "model"
    agent: str | None = None
    """Who spoke, in an imported log in which several agents take turns."""
    model: str | None = None
    requested_model: str | None = None
    """The name that was asked for, where another answered, such as a dated version."""
    provider: str | None = None
    input: InputChange | None = None
    """`None` if it was not captured. `Trajectory.input_of` gives it whole."""
    reasoning: str | None = None
    message: str | None = None
    answer_call: Action | None = None
    """Its call of a framework's answer tool, such as `final_result`, which is not a step."""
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
    exit_code: int | None = None
    """Of a command. Alone it does not make the call a failure."""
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
    release: str | None = None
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
    """The latest value of each label."""
    feedback: list[Label] = []
    """Every label that was given or taken back, oldest first."""
    judgements: list[Judgement] = []
    """Oldest first. Each judge's last `pass` or `fail` stands."""
    failure_class: FailureClass | None = None
    gaps: list[Gap] = []
    redactions: dict[str, int] = {}
    """How many different values of each kind were replaced by pseudonyms."""
    replay_of: str | None = None
    started_by_run: str | None = None
    imported: bool = False
    """It was read from a transcript, such as a chat log, so no tracing backend has its trace."""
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

    def step(self, which: Step | str | int) -> Step:
        """The step with this number, such as `4.2`, or this id. Raises `TrajectoryError` if there is none."""
        wanted = which.id if isinstance(which, BaseStep) else str(which)
        for number, step in self.numbered():
            if wanted == step.id or (wanted == number and not isinstance(which, BaseStep)):
                return step
        raise TrajectoryError(f"The run {self.run_id!r} has no step {wanted!r}")

    def input_of(self, step: Step | str | int) -> ModelInput | None:
        """What a model step, given as itself, its number or its id, was sent. `None` if that is not known."""
        changes = {each.id: each.input for each in self.walk() if each.kind == "model"}
        chain: list[InputChange] = []
        wanted: str | None = self.step(step).id
        while change := changes.pop(wanted or "", None):
            chain.append(change)
            wanted = change.base
        whole = ModelInput()
        for change in reversed(chain):
            whole = change.applied_to(whole, reuse=True)
        return whole if chain else None

    def inputs(self) -> Iterator[tuple[ModelStep, ModelInput]]:
        """Each model step whose input is known, sub-runs' too, with that input. Inputs share parts."""
        changes = [(step, step.input) for step in self.walk() if step.kind == "model" and step.input]
        uses = Counter(change.base for _, change in changes)
        needed: dict[str | None, ModelInput] = {}
        for step, change in changes:
            whole = change.applied_to(needed.get(change.base) or ModelInput())
            uses[change.base] -= 1
            if not uses[change.base]:
                needed.pop(change.base, None)
            if uses[step.id]:
                needed[step.id] = whole
            yield step, whole

    def current_labels(self) -> list[Label]:
        """Each author's latest label of each name, oldest first."""
        current: dict[tuple[str, str | None], Label] = {}
        for label in [*self._labels_without_history(), *self.feedback]:
            current.pop((label.name, label.by), None)
            if label.value is not None:
                current[label.name, label.by] = label
        return list(current.values())

    def _labels_without_history(self) -> list[Label]:
        """Those of a file, or of a trajectory built in code, that gives only their values."""
        known = {label.name for label in self.feedback}
        values = ((name, value) for name, value in self.labels.items() if name not in known)
        return [Label(name=name, value=value, good=is_good(name, value)) for name, value in values]

    def _repr_html_(self) -> str:
        from otel_trajectory.rendering.html import notebook_html

        return notebook_html(self)
