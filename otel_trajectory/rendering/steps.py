"""What there is to say about one step, for the terminal and the viewer to lay out in their own ways."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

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
    Usage,
    UserStep,
)
from otel_trajectory.rendering import wording

Tone = Literal["plain", "good", "warning", "bad", "irreversible"]


class Note(NamedTuple):
    """A few words beside a step's name. `step` is the id of another step that they refer to."""

    text: str
    tone: Tone = "plain"
    step: str | None = None


_STATUS_NOTES = {
    "failed": Note("failed", "bad"),
    "not_run": Note("never ran", "warning"),
    "unfinished": Note("never finished", "bad"),
}
_DECISION_TONES: dict[str, Tone] = {"requested": "warning", "granted": "good", "denied": "bad"}


@dataclass(slots=True)
class StepView:
    """`parts` holds the step's content in reading order, under the word that introduces each piece."""

    number: str
    step: Step
    kind: str
    name: str = ""
    notes: list[Note] = field(default_factory=list)
    parts: dict[str, Any] = field(default_factory=dict)
    usage: Usage | None = None
    asked_for: str = ""
    """The calls that a model asked for."""
    retried: bool = False
    """It is one of several tries at the same call, or the model call between two of them."""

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
    def mishap(self) -> str:
        """A sentence on a step whose status is not `ok`."""
        happened = f"{self.name or self.kind} {_STATUS_NOTES[self.step.status].text}"
        return f"{happened}: {wording.error_text(self.step.error)}" if self.step.error else f"{happened}."

    @property
    def figures(self) -> list[str]:
        """Those of its time and cost that are known."""
        figures = [] if self.seconds is None else [wording.duration(self.seconds)]
        if self.usage and self.usage.cost_usd is not None:
            figures.append(wording.money(self.usage.cost_usd, self.usage.cost_partial))
        return figures


def describe(number: str, step: Step) -> StepView:
    view = StepView(number, step, wording.step_kind(step.kind))
    match step:
        case ModelStep():
            _describe_model_call(view, step)
        case ToolStep():
            view.name = step.action.name
            view.parts = {"with": step.action.arguments}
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
                view.notes.append(Note("allowed", "good") if step.allowed else Note("refused", "bad"))
        case ApprovalStep():
            view.name, view.parts = step.name, {"note": step.message}
            by = f" by {step.by}" if step.by else ""
            view.notes.append(Note(step.decision + by, _DECISION_TONES[step.decision]))
        case CostStep():
            view.name, view.usage = step.name, step.usage
        case EventStep():
            view.name = step.name or ""
            view.parts = {"note": step.message, "details": step.attributes or None}
    _describe_outcome(view, step)
    view.parts = {word: part for word, part in view.parts.items() if part is not None}
    return view


def end_of(step: Step) -> datetime | None:
    """A handoff's call returns at once, so a delegation lasts until its sub-run ends."""
    subrun_end = step.run.ended_at if isinstance(step, DelegationStep) else None
    return max(filter(None, [step.ended_at, subrun_end]), default=None)


def is_irreversible(step: Step) -> bool:
    return isinstance(step, ToolStep | DelegationStep) and bool(step.action and step.action.irreversible)


def _describe_model_call(view: StepView, step: ModelStep) -> None:
    view.name, view.usage = step.model or "", step.usage
    view.parts = {"thought": step.reasoning or None, "said": step.message or None}
    if step.fallback_from:
        view.notes.append(Note(f"fallback from {step.fallback_from}", "warning"))
    if step.finish_reason in ("length", "content_filter"):
        view.notes.append(Note(f"cut short: {step.finish_reason.replace('_', ' ')}", "warning"))


def _describe_delegation(view: StepView, step: DelegationStep) -> None:
    view.name = step.run.agent or (step.action.name if step.action else "")
    view.usage = step.run.usage
    task = step.run.goal.task
    arguments = step.action.arguments if step.action else None
    only_the_task = isinstance(arguments, dict) and all(value == task for value in arguments.values())
    view.parts = {
        "goal": task,
        "prompt": step.run.goal.system_prompt,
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
        view.notes.append(Note(f"data {wording.duration(age)} old"))


def _describe_outcome(view: StepView, step: Step) -> None:
    if is_irreversible(step):
        view.notes.append(Note("irreversible", "irreversible"))
    if step.status in _STATUS_NOTES:
        view.notes.append(_STATUS_NOTES[step.status])
    if step.error is None or isinstance(step, DelegationStep):
        return
    # A tool that fails in its result has the same words in both places.
    result = view.parts.get("got")
    if isinstance(result, str) and step.error.message and result.startswith(step.error.message):
        view.parts["error"] = view.parts.pop("got")
    else:
        view.parts["error"] = wording.error_text(step.error)
