"""A run prepared for display: its totals, and its steps in a flat sequence with breaks between them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from otel_trajectory.analysis.calls import is_call, runs_in
from otel_trajectory.analysis.checks.budget import budget_use
from otel_trajectory.analysis.findings import Cause, findings, look_first
from otel_trajectory.analysis.inputs import input_notes
from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Attempt, CallStep, DelegationStep, Gap, Label, Step, Trajectory
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.context import ContextSizes, context_sizes
from otel_trajectory.rendering.steps import StepTag, StepView, describe

# A gap in more steps than this is a fact about the run, and tagging each would drown the other tags.
_MAX_STEPS_TAGGED_FOR_A_GAP = 4

_BUDGET_UNITS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "steps": ("steps", wording.number),
    "tokens": ("tokens", wording.number),
    "cost_usd": ("cost", wording.money),
    "seconds": ("time", wording.duration),
}
_STEP_NOUNS = {"model": "model call", "tool": "tool call", "delegation": "sub-run", "user": "user message"}


@dataclass(frozen=True, slots=True)
class AttemptBreak:
    """The boundary between two attempts."""

    before: Attempt
    after: Attempt

    @property
    def ending(self) -> str:
        return wording.termination_sentence(self.before.termination, f"Attempt {self.before.number}")

    @property
    def beginning(self) -> str:
        before, after = self.before, self.after
        began = f"Attempt {after.number} began"
        if after.overlaps:
            return f"{began} while attempt {', '.join(map(str, after.overlaps))} was still working."
        wait = wording.seconds_between(before.ended_at, after.started_at)
        return f"{began}." if wait is None or wait < 0 else f"{began} {wording.duration(wait)} later."

    @property
    def times(self) -> str:
        """When the one was last active and the other began, as far as that is known."""
        ends = (self.before, "until", self.before.ended_at), (self.after, "from", self.after.started_at)
        known = [f"{attempt.number} ran {edge} {wording.moment(at)}" for attempt, edge, at in ends if at]
        return f"Attempt {', and '.join(known)}." if known else ""


@dataclass(frozen=True, slots=True)
class SubrunEnd:
    """The entry after a sub-run's last step. `number` and `step` are those of its delegation."""

    number: str
    step: DelegationStep

    @property
    def depth(self) -> int:
        return self.number.count(".") + 1

    @property
    def parts(self) -> dict[str, Any]:
        """Why the sub-run stopped, its answer, and what its caller received where that differs."""
        answer, error, ending = self.step.run.answer, self.step.error, self.step.run.termination
        is_news = ending and ending.message and ending.message != (error and error.message)
        received = self.step.observation.content if self.step.observation and not self.step.handoff else None
        parts = {
            "stopped": wording.termination_sentence(ending) if is_news else None,
            "answer": answer,
            "got": None if received == answer else received,
            "error": error and wording.error_text(error),
        }
        return {label: part for label, part in parts.items() if part is not None}


class BudgetBar(NamedTuple):
    """The spend and the limit in words. `used` is 1 at the limit, and `None` if the spend is unknown."""

    spent: str
    limit: str
    used: float | None


Entry = StepView | AttemptBreak | SubrunEnd


class Outline:
    """A trajectory and its verdicts, indexed so that any stretch of its steps can be shown."""

    def __init__(self, trajectory: Trajectory, verdicts: Iterable[Verdict] = ()) -> None:
        self.trajectory = trajectory
        self.steps = list(trajectory.numbered())
        self.positions = {step.id: position for position, (_, step) in enumerate(self.steps)}
        self.verdicts = list(verdicts)
        self.notes = input_notes(trajectory)
        self._tries = _tries(step for _, step in self.steps)
        self._try_counts = Counter(first for first, _ in self._tries.values())
        self._finding_tags = self._tag_findings()
        self._answers = {run.steps[-1].id: run.answer for run in runs_in(trajectory) if run.steps}
        self._requests: dict[str, Counter[str]] = defaultdict(Counter)
        for _, step in self.steps:
            if is_call(step) and step.requested_by and step.action:
                self._requests[step.requested_by][step.action.name] += 1

    def with_verdicts(self, verdicts: Iterable[Verdict]) -> Outline:
        """A copy with these verdicts, which shares the work of indexing a long run."""
        other = copy(self)
        other.verdicts = list(verdicts)
        other._finding_tags = other._tag_findings()
        return other

    @cached_property
    def context(self) -> ContextSizes:
        return context_sizes(self.trajectory)

    def former_id(self, step: Step) -> str | None:
        """The id, its span's, that a call had if it arrived before the model call that asked for it."""
        is_renamed = isinstance(step, CallStep) and step.span_id not in self.positions
        return step.span_id if is_renamed else None

    def find(self, wanted: str) -> Step:
        """The step with this id, number or former id. Raises `RunNotFound`."""
        if wanted in self.positions:
            return self.steps[self.positions[wanted]][1]
        for number, step in self.steps:
            if wanted in (number, self.former_id(step)):
                return step
        raise RunNotFound(f"The run {self.trajectory.run_id!r} has no step {wanted!r}.")

    def former_labels(self) -> list[Label]:
        """The labels that were replaced or taken back, and the takings back, oldest first."""
        current = set(map(id, self.trajectory.current_labels()))
        return [label for label in self.trajectory.feedback if id(label) not in current]

    def budgets(self) -> dict[str, BudgetBar]:
        """Each limit that the run was given, under `steps`, `tokens`, `cost` or `time`."""
        budgets = {}
        for field, spent, limit in budget_use(self.trajectory):
            name, in_words = _BUDGET_UNITS[field]
            used = None if spent is None else spent / limit if limit else float(spent > 0)
            budgets[name] = BudgetBar(in_words(spent), in_words(limit), used)
        return budgets

    def elapsed_seconds(self) -> float | None:
        """The time from start to end, or to the last activity of a run that is still going."""
        run = self.trajectory
        ends = [attempt.ended_at for attempt in run.attempts if attempt.ended_at]
        return wording.seconds_between(run.started_at, run.ended_at or max(ends, default=None))

    def attempts_and_waiting(self) -> str | None:
        """`2 attempts, 2h 10m waiting`, for a run that was resumed."""
        if len(self.trajectory.attempts) < 2:
            return None
        attempts = wording.plural(len(self.trajectory.attempts), "attempt")
        elapsed, working = self.elapsed_seconds(), self.trajectory.working_seconds
        if elapsed is None or working is None or elapsed - working < 0.001:
            return attempts
        return f"{attempts}, {wording.duration(elapsed - working)} waiting"

    def step_counts(self) -> str:
        """`5 model calls, 3 tool calls, 1 sub-run, 2 events`."""
        counts = Counter(_STEP_NOUNS.get(step.kind, "event") for _, step in self.steps)
        nouns = [*_STEP_NOUNS.values(), "event"]
        return ", ".join(wording.plural(counts[noun], noun) for noun in nouns if counts[noun])

    def gaps(self) -> list[Gap]:
        """The run's gaps, after one that says so if it was sampled out."""
        if not self.trajectory.sampled_out:
            return self.trajectory.gaps
        return [Gap(kind="sampled_out", message=wording.SAMPLED_OUT), *self.trajectory.gaps]

    def number(self, step_id: str) -> str:
        return self.steps[self.positions[step_id]][0]

    def known(self, step_ids: Iterable[str]) -> list[str]:
        """The ids that name a step of this run, in step order. A user's check may cite anything."""
        return sorted(self.positions.keys() & step_ids, key=self.positions.__getitem__)

    def look_first(self) -> Cause | None:
        return look_first(self.trajectory, self.verdicts)

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        """The steps at these positions, each with the breaks before it and the sub-run ends after it."""
        stop = len(self.steps) if stop is None else min(stop, len(self.steps))
        breaks = [AttemptBreak(*pair) for pair in pairwise(self.trajectory.attempts)][::-1]
        open_subruns: list[SubrunEnd] = []
        for position, (number, step) in enumerate(self.steps[:stop]):
            around: list[Entry] = []
            while breaks and not open_subruns and breaks[-1].after.number <= step.attempt:
                around.append(breaks.pop())
            if position >= start:
                around.append(self.view(step.id))
            if step.kind == "delegation":
                open_subruns.append(SubrunEnd(number, step))
            next_depth = self.steps[position + 1][0].count(".") if position + 1 < len(self.steps) else 0
            while len(open_subruns) > next_depth:
                around.append(open_subruns.pop())
            if position >= start:
                yield from around
        if stop == len(self.steps):
            yield from reversed(breaks)

    def view(self, step_id: str) -> StepView:
        """The step, with its place among retries and the checks and gaps that name it."""
        number, step = self.steps[self.positions[step_id]]
        view = describe(number, step)
        if step.id in self._tries:
            first, ordinal = self._tries[step.id]
            view.retried = True
            text = f"try {ordinal} of {self._try_counts[first]}"
            if ordinal > 1:
                view.tags.append(StepTag(f"{text}, first at {self.number(first)}", "warning", first))
            else:
                view.tags.append(StepTag(text, "warning"))
        elif step.kind == "model":
            view.retried = self._is_between_tries(self.positions[step_id])
        if step.id in self._requests:
            requests = self._requests[step.id].items()
            view.asked_for = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in requests)
        if step.kind == "model" and not (view.parts or view.asked_for) and self._answers.get(step.id):
            view.parts = {"answer": self._answers[step.id]}  # it answered through a tool that is no step
        view.notes = self.notes.get(step.id, [])
        view.tags += self._finding_tags.get(step.id, ())
        return view

    def _is_between_tries(self, position: int) -> bool:
        if not 0 < position < len(self.steps) - 1:
            return False
        return getattr(self.steps[position + 1][1], "retry_of", None) == self.steps[position - 1][1].id

    def _tag_findings(self) -> dict[str, list[StepTag]]:
        tags: dict[str, list[StepTag]] = defaultdict(list)
        for finding in findings(self.verdicts):
            if finding.verdict in wording.FAULTS:
                text = f"{wording.VERDICTS[finding.verdict].mark} {finding.checks[0]}"
                for step_id in dict.fromkeys(finding.steps):
                    tags[step_id].append(StepTag(text, "bad" if finding.verdict == "fail" else "warning"))
        for label in self.trajectory.current_labels():
            if label.step:
                text = wording.label_mark(label) + label.name
                tags[label.step].append(StepTag(text, "bad" if label.good is False else "plain"))
        for gap in self.trajectory.gaps:
            for step_id in gap.steps if len(gap.steps) <= _MAX_STEPS_TAGGED_FOR_A_GAP else ():
                tags[step_id].append(StepTag(f"gap: {gap.kind.replace('_', ' ')}"))
        return tags


def _tries(steps: Iterable[Step]) -> dict[str, tuple[str, int]]:
    """For each step in a chain of retries, the id of the chain's first step and its own place in it."""
    tries: dict[str, tuple[str, int]] = {}
    seen: set[str] = set()
    for step in steps:
        if (earlier := step.__dict__.get("retry_of")) in seen:
            first, ordinal = tries.setdefault(earlier, (earlier, 1))
            tries[step.id] = first, ordinal + 1
        seen.add(step.id)
    return tries
