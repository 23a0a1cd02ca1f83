"""The trajectory: the public object, and its JSON form. docs/reference/trajectory.md is made from this."""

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
    """Why it stopped."""
    source: Literal["declared", "inferred"] = "inferred"
    """Whether the application declared this, or it was inferred from the steps."""
    cause: str | None = None
    """What narrows the reason, such as `max_steps`, `awaiting_approval` or an exception's type."""
    message: str | None = None
    """The reason in words."""


class Usage(Model):
    """Input includes cached tokens and output includes reasoning. `None` is unknown, never zero."""

    input_tokens: int | None = None
    """The tokens that were sent, with those read from a cache or written to one."""
    output_tokens: int | None = None
    """The tokens that were produced, with reasoning."""
    cached_input_tokens: int | None = None
    """The input that was read from the provider's cache."""
    cache_write_tokens: int | None = None
    """The input that was written to that cache."""
    reasoning_tokens: int | None = None
    """The output that went on reasoning."""
    cost_usd: float | None = None
    """The known cost, in US dollars. It is `None` if no call could be priced."""
    cost_partial: bool = False
    """Some calls could not be priced, so the true cost is higher."""


class Gap(Model):
    """Something known to be missing, and the ids of the steps that it affects."""

    kind: str
    """The kind of thing that is missing, such as `no_content`."""
    message: str
    """What is missing, in a sentence."""
    steps: list[str] = []
    """The ids of the steps that it affects."""


class Error(Model):
    type: str | None = None
    """The exception's class, or the producer's name for the error."""
    message: str | None = None
    """What the error said."""


class Action(Model):
    name: str
    """The tool's name."""
    arguments: Any = None
    """What the model asked for, without the defaults or context that a framework adds."""
    call_id: str | None = None
    """The id that ties the call to its request and its result."""
    irreversible: bool = False
    """The tool does something that cannot be undone."""


class Observation(Model):
    content: Any = None
    """What was returned. It is `None` for a tool that returned nothing."""
    as_of: datetime | None = None
    """When the data was last known to be true, if the tool said."""
    max_age_seconds: float | None = None
    """How old the data may be, if the tool said."""


class Turn(Model):
    """A message that a model was sent, or one of the conversation before the run's task."""

    role: Literal["system", "user", "assistant", "tool"]
    """Who spoke."""
    content: Any = None
    """What they said, or what a tool returned."""
    tool_calls: list[Action] = Field(default_factory=list)
    """The calls that an assistant's message asks for."""
    call_id: str | None = None
    """The call that a tool's message answers."""
    reasoning: str | None = None
    """What the model thought before it spoke."""


class Tool(Model):
    name: str
    """The name by which the model calls it."""
    description: str | None = None
    """What the model is told about it."""
    parameters: Any = None
    """The JSON Schema of its arguments."""
    irreversible: bool = False
    """It does something that cannot be undone."""


class Goal(Model):
    task: str | None = None
    """What the agent was asked. Unless it was declared, it is the user's last message in the first prompt."""
    system_prompt: str | None = None
    """The agent's instructions."""
    history: list[Turn] = []
    """The conversation before the task."""
    tools: list[Tool] = []
    """The tools that the agent was offered."""
    budget: Budget | None = None
    """What the run was allowed to spend."""
    fingerprints: dict[str, str | None] = Field(default_factory=dict)
    """In a sampled-out run, those of the `prompt` and the `tools` that it had."""


class ModelInput(Model):
    """All that one model call was sent."""

    system_prompt: str | None = None
    """The instructions."""
    messages: list[Turn] = []
    """The conversation, in order."""
    tools: list[Tool] = []
    """The tools that were offered."""
    parameters: dict[str, Any] = {}
    """The settings of the call, such as `temperature`."""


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
    """The instructions, if they changed."""
    messages: list[Annotated[Turn | Kept, Field(union_mode="left_to_right")]] = Field(default_factory=list)
    """The new messages and, as `{"start", "stop"}`, each stretch of the base's messages that was kept."""
    tools: list[Tool] | None = None
    """The tools that were offered, if they changed."""
    parameters: dict[str, Any] | None = None
    """The settings of the call, if they changed."""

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
    """What it is about, such as `outcome` or `helpful`."""
    value: Any = None
    """Text, a number or a boolean."""
    good: bool | None = None
    """As its author stated, or as its name and value plainly say. `None` is neither good nor bad."""
    by: str | None = None
    """Its author."""
    comment: str | None = None
    """What the author wrote."""
    step: str | None = None
    """The id of the step that it is about."""
    at: datetime | None = None
    """When it was given."""


class Quotation(Model):
    """Words that were found in the step with this id or, with none, in the run's goal or ending."""

    step: str | None = None
    """The id of the step that holds the words."""
    quote: str = ""
    """The words."""


class Judgement(Model):
    """What a model, asked a judge's question, said of a run. The first evidence is the step to blame."""

    judge: str
    """The judge's name."""
    model: str
    """The model that answered."""
    verdict: Literal["pass", "fail", "unknown"]
    """Its answer."""
    reason: str = ""
    """What it checked and found."""
    evidence: list[Quotation] = []
    """The quotations that were found in the run."""
    cause: str | None = None
    """For a failure, the kind of mistake, in a sentence that is free of this run's particulars."""
    at: datetime | None = None
    """When it was given."""
    cost_usd: float | None = None
    """What asking cost, in US dollars."""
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
    """The name of the class."""
    cause: str
    """The cause that put the run there."""


class Attempt(Model):
    number: int
    """Its place among the run's attempts, from 1."""
    task: str | None = None
    """In a run whose attempts were given different tasks, set on the first attempt at each."""
    started_at: datetime | None = None
    """When it began."""
    ended_at: datetime | None = None
    """For an attempt that is open or was abandoned, the last sign of life."""
    trace_ids: list[str] = []
    """The traces that hold its spans."""
    span_id: str | None = None
    """The span, in the first of `trace_ids`, that covers the attempt."""
    termination: Termination | None = None
    """Why it stopped. It is `None` while the attempt is open."""
    overlaps: list[int] = []
    """Earlier attempts that were still working after this one began."""


class BaseStep(Model):
    id: str
    """It is unique in the run, and does not change when later records arrive."""
    attempt: int = 1
    """The number of the attempt that it is in."""
    started_at: datetime | None = None
    """When it began, by its host's clock."""
    ended_at: datetime | None = None
    """When it ended."""
    trace_id: str | None = None
    """The trace that holds its span."""
    span_id: str | None = None
    """Its span, if it had one of its own."""
    within: str | None = None
    """The span id of the tool call inside which it happened."""
    sources: tuple[str, ...] = ()
    """The instrumentations that reported it."""
    status: Status = "ok"
    """How it went."""
    error: Error | None = None
    """What went wrong, if it failed."""


class ModelStep(BaseStep):
    kind: Literal["model"] = "model"
    """A call of a model."""
    agent: str | None = None
    """Who spoke, in an imported log in which several agents take turns."""
    model: str | None = None
    """The model that answered."""
    requested_model: str | None = None
    """The name that was asked for, where another answered, such as a dated version."""
    provider: str | None = None
    """Who served it."""
    input: InputChange | None = None
    """What changed in its input, or `None` if that was not captured. `Trajectory.input_of` gives it whole."""
    reasoning: str | None = None
    """What the model thought."""
    message: str | None = None
    """What the model said."""
    answer_call: Action | None = None
    """Its call of a framework's answer tool, such as `final_result`, which is not a step."""
    finish_reason: str | None = None
    """Why the model stopped writing."""
    usage: Usage = Field(default_factory=Usage)
    """The tokens and the cost of this call."""
    retry_of: str | None = None
    """The id of the call just before, if that failed or was cut off and this one repeats it."""
    fallback_from: str | None = None
    """The model that was in use before this one took over."""


class ToolStep(BaseStep):
    kind: Literal["tool"] = "tool"
    """A call of a tool. One that paused and then ran is one step, in the attempt that ran it."""
    action: Action
    """The call."""
    observation: Observation | None = None
    """Its result, or `None` if that was not captured."""
    exit_code: int | None = None
    """A command's exit code. Alone it does not make the call a failure."""
    requested_by: str | None = None
    """The id of the model step that asked for it. Calls that share one are parallel."""
    retry_of: str | None = None
    """The id of an earlier call with the same name and arguments that failed or was cut off."""


class DelegationStep(BaseStep):
    kind: Literal["delegation"] = "delegation"
    """Work that was given to a sub-agent."""
    action: Action | None = None
    """The call that started it, if there was one."""
    observation: Observation | None = None
    """What that call returned."""
    requested_by: str | None = None
    """The id of the model step that asked for it."""
    retry_of: str | None = None
    """The id of the failed delegation that this one repeats."""
    handoff: bool = False
    """Control did not come back, so the sub-run's answer and termination are the run's."""
    run: Trajectory
    """The sub-run, with its own goal, steps and termination."""


class UserStep(BaseStep):
    kind: Literal["user"] = "user"
    """The user spoke after giving the task."""
    message: str | None = None
    """What they said."""


class CacheHitStep(BaseStep):
    kind: Literal["cache_hit"] = "cache_hit"
    """An answer came from a cache."""
    name: str
    """The cache's name."""
    observation: Observation | None = None
    """The value, and its age."""


class DecisionStep(BaseStep):
    kind: Literal["guardrail", "policy"]
    """A guardrail checked some content, or a policy checked an action."""
    name: str
    """The name of the guardrail or the policy."""
    allowed: bool | None = None
    """Whether it let the run go on."""
    message: str | None = None
    """Why it decided so."""


class ApprovalStep(BaseStep):
    kind: Literal["approval"] = "approval"
    """Approval for a call was requested, granted or denied."""
    name: str
    """The tool that it is for."""
    decision: Literal["requested", "granted", "denied"]
    """Which of the three this is."""
    by: str | None = None
    """Who decided."""
    call_id: str | None = None
    """The call that it is for."""
    message: str | None = None
    """What was said with it."""


class CostStep(BaseStep):
    kind: Literal["cost"] = "cost"
    """Money went on something other than a reply, such as embeddings, speech or a paid service."""
    name: str
    """What was paid for."""
    usage: Usage = Field(default_factory=Usage)
    """Its cost, and any tokens."""


class EventStep(BaseStep):
    kind: Literal["escalation", "event"]
    """The task was handed to a person, or anything else happened."""
    name: str | None = None
    """The event's name."""
    message: str | None = None
    """The event in words."""
    attributes: dict[str, Any] = {}
    """The application's own details."""


CallStep = ToolStep | DelegationStep
Step = Annotated[
    ModelStep | CallStep | UserStep | CacheHitStep | DecisionStep | ApprovalStep | CostStep | EventStep,
    Field(discriminator="kind"),
]


class Trajectory(Model):
    """One run, or one sub-run: the goal, every step in order, and why it stopped."""

    schema_version: Literal[1] = 1
    """The version of this JSON form."""
    run_id: str
    """The run's id, which its sub-runs share."""
    subrun_id: str | None = None
    """A sub-run's own id."""
    revision: int = 0
    """It grows with every record of the run. Of two copies, keep the higher."""
    agent: str | None = None
    """The agent's name."""
    release: str | None = None
    """The application's release: as given, or else its `service.version`."""
    started_at: datetime | None = None
    """When it began. A source with no clock, such as a chat log, has no times."""
    ended_at: datetime | None = None
    """When it ended. It is `None` while the run is going."""
    working_seconds: float | None = None
    """The time in which some attempt was open. The rest, between start and end, was waiting."""
    goal: Goal = Field(default_factory=Goal)
    """What the agent was asked, and what it was given."""
    conversation_id: str | None = None
    """The conversation that the run is a turn of."""
    attributes: dict[str, Any] = {}
    """The application's own attributes, such as a tenant."""
    attempts: list[Attempt] = []
    """Each stretch of the run between a start and a stop."""
    steps: list[Step] = []
    """What it did, in order."""
    answer: str | None = None
    """What it told the user in the end, if anything."""
    termination: Termination | None = None
    """Why its last attempt stopped. It is `None` while the run is going."""
    usage: Usage = Field(default_factory=Usage)
    """The tokens and the cost of all its attempts and sub-runs."""
    labels: dict[str, Any] = {}
    """The latest value of each label."""
    feedback: list[Label] = []
    """Every label that was given or taken back, oldest first."""
    judgements: list[Judgement] = []
    """What judges said of it, oldest first. Each judge's last `pass` or `fail` stands."""
    failure_class: FailureClass | None = None
    """The class that it was put in, for the cause that a judge or a reviewer gave."""
    gaps: list[Gap] = []
    """What is known to be missing."""
    redactions: dict[str, int] = {}
    """How many different values of each kind were replaced by pseudonyms."""
    replay_of: str | None = None
    """The run that this one replays."""
    started_by_run: str | None = None
    """Another run, inside which this one was opened."""
    imported: bool = False
    """It was read from a transcript, such as a chat log, so no tracing backend has its trace."""
    sampled_out: bool = False
    """Sampling removed its content. Its shape and its numbers remain."""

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

    def inputs(self, *, reuse: bool = False) -> Iterator[tuple[ModelStep, ModelInput]]:
        """Each model step whose input is known, sub-runs' too, with that input. Inputs share parts.

        With `reuse`, an input's messages are right only until the next is given, which keeps the work linear.
        """
        changes = [(step, step.input) for step in self.walk() if step.kind == "model" and step.input]
        uses = Counter(change.base for _, change in changes)
        needed: dict[str | None, ModelInput] = {}
        for step, change in changes:
            whole = change.applied_to(
                needed.get(change.base) or ModelInput(), reuse=reuse and uses[change.base] == 1
            )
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
