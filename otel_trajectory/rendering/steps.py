"""A step's title, tags and content, which the terminal and the pages lay out in their own ways."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from otel_trajectory.analysis.inputs import InputNote
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.trajectory import (
    ApprovalStep,
    CacheHitStep,
    CostStep,
    DecisionStep,
    DelegationStep,
    EventStep,
    ModelStep,
    Observation,
    Step,
    ToolStep,
    Trajectory,
    Usage,
    UserStep,
)
from otel_trajectory.rendering import wording

TagStyle = Literal["plain", "good", "warning", "bad", "irreversible"]


class StepTag(NamedTuple):
    """A few words beside a step's name. `step` is the id of another step that the tag refers to."""

    text: str
    style: TagStyle = "plain"
    step: str | None = None


_STATUS_TAGS = {
    "failed": StepTag("failed", "bad"),
    "not_run": StepTag("never ran", "warning"),
    "unfinished": StepTag("never finished", "bad"),
}
_DECISION_STYLES: dict[str, TagStyle] = {"requested": "warning", "granted": "good", "denied": "bad"}


@dataclass(slots=True)
class StepView:
    """A step ready for display. `parts` holds its content in reading order, each piece under its label."""

    number: str
    step: Step
    kind: str
    name: str = ""
    tags: list[StepTag] = field(default_factory=list)
    parts: dict[str, Any] = field(default_factory=dict)
    notes: list[InputNote] = field(default_factory=list)
    """What a model was sent that the steps before it do not explain."""
    usage: Usage | None = None
    asked_for: str = ""
    """The calls that a model asked for."""
    retried: bool = False
    """Whether it is one of several tries at the same call, or the model call between two of them."""

    @property
    def depth(self) -> int:
        return self.number.count(".")

    @property
    def seconds(self) -> float | None:
        """How long a call took. An event is an instant, and an unfinished call has no length."""
        if isinstance(self.step, ModelStep | ToolStep | DelegationStep) and self.step.status != "unfinished":
            return wording.seconds_between(self.step.started_at, end_of(self.step)) or None
        return None

    @property
    def figures(self) -> list[str]:
        """The step's duration and cost, where known."""
        figures = [] if self.seconds is None else [wording.duration(self.seconds)]
        if self.usage and self.usage.cost_usd is not None:
            figures.append(wording.money(self.usage.cost_usd, self.usage.cost_partial))
        return figures


def describe(number: str, step: Step) -> StepView:
    """The view of a step by itself. `Outline.view` adds what depends on the rest of the run."""
    view = StepView(number, step, wording.step_kind(step.kind))
    match step:
        case ModelStep():
            _describe_model_call(view, step)
        case ToolStep():
            view.name = step.action.name
            view.parts = {"with": step.action.arguments}
            if step.exit_code:
                view.tags.append(StepTag(f"exit code {step.exit_code}", "warning"))
            _describe_observation(view, step.observation)
        case DelegationStep():
            _describe_delegation(view, step)
        case UserStep():
            view.parts = {"said": step.message}
        case CacheHitStep():
            view.name = step.name
            _describe_observation(view, step.observation)
        case DecisionStep():
            view.name, view.parts = step.name, {"note": step.message}
            if step.allowed is not None:
                view.tags.append(StepTag("allowed", "good") if step.allowed else StepTag("refused", "bad"))
        case ApprovalStep():
            view.name, view.parts = step.name, {"note": step.message}
            by = f" by {step.by}" if step.by else ""
            view.tags.append(StepTag(step.decision + by, _DECISION_STYLES[step.decision]))
        case CostStep():
            view.name, view.usage = step.name, step.usage
        case EventStep():
            view.name = step.name or ""
            view.parts = {"note": step.message, "details": step.attributes or None}
    _describe_outcome(view, step)
    view.parts = {label: part for label, part in view.parts.items() if part is not None}
    return view


def step_json(run: Trajectory, number: str, step: Step) -> Json:
    """A step as `show --step --json` gives it: with its number, and with a model's input whole."""
    if not isinstance(step, ModelStep):
        return {"number": number, **step.model_dump(mode="json")}
    whole = run.input_of(step)
    return {
        "number": number,
        **step.model_dump(mode="json"),
        "input": whole and whole.model_dump(mode="json"),
    }


def end_of(step: Step) -> datetime | None:
    """The step's end. A handoff's call returns at once, so a delegation ends with its sub-run."""
    if step.kind != "delegation":
        return step.ended_at
    return max(filter(None, [step.ended_at, step.run.ended_at]), default=None)


def is_irreversible(step: Step) -> bool:
    return bool((action := step.__dict__.get("action")) and action.irreversible)


def _describe_model_call(view: StepView, step: ModelStep) -> None:
    view.name, view.usage = step.model or "", step.usage
    view.parts = {"thought": step.reasoning or None, "said": step.message or None}
    if step.agent:
        view.tags.append(StepTag(step.agent))
    if step.answer_call:
        view.asked_for, view.parts["answer"] = step.answer_call.name, _only_value(step.answer_call.arguments)
    if step.fallback_from:
        view.tags.append(StepTag(f"fallback from {step.fallback_from}", "warning"))
    if step.finish_reason in ("length", "content_filter"):
        view.tags.append(StepTag(f"cut short: {step.finish_reason.replace('_', ' ')}", "warning"))


def _only_value(arguments: Any) -> Any:
    return (
        next(iter(arguments.values())) if isinstance(arguments, dict) and len(arguments) == 1 else arguments
    )


def _describe_delegation(view: StepView, step: DelegationStep) -> None:
    view.name = step.run.agent or (step.action.name if step.action else "")
    view.usage = step.run.usage
    task = step.run.goal.task
    arguments = step.action.arguments if step.action else None
    only_the_task = isinstance(arguments, dict) and all(value == task for value in arguments.values())
    view.parts = {
        "goal": task,
        "prompt": step.run.goal.system_prompt,
        "history": "\n".join(wording.history_lines(step.run.goal.history)) or None,
        "tools": ", ".join(tool.name for tool in step.run.goal.tools) or None,
        "with": None if only_the_task else arguments,
    }
    if step.handoff:
        view.kind = "handoff"
        _describe_observation(view, step.observation)


def _describe_observation(view: StepView, observation: Observation | None) -> None:
    if observation is None:
        return
    view.parts["got"] = "null" if observation.content is None else observation.content
    age = wording.seconds_between(observation.as_of, view.step.ended_at or view.step.started_at)
    if age is not None and age >= 1:
        view.tags.append(StepTag(f"data {wording.duration(age)} old"))


def _describe_outcome(view: StepView, step: Step) -> None:
    if is_irreversible(step):
        view.tags.append(StepTag("irreversible", "irreversible"))
    if step.status in _STATUS_TAGS:
        view.tags.append(_STATUS_TAGS[step.status])
    if step.error is None or isinstance(step, DelegationStep):
        return
    # A tool that fails in its result has the same words in both places.
    result = view.parts.get("got")
    if isinstance(result, str) and step.error.message and result.startswith(step.error.message):
        view.parts["error"] = view.parts.pop("got")
    else:
        view.parts["error"] = wording.error_text(step.error)
