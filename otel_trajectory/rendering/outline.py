"""A run as a flat sequence to read: its steps, the breaks between attempts and the ends of sub-runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Attempt, CallStep, DelegationStep, Step, Trajectory
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.steps import Note, StepView, describe

# A gap in more steps than this is a fact about the run, and marking each would drown the other notes.
_MAX_STEPS_MARKED_FOR_A_GAP = 4


@dataclass(frozen=True, slots=True)
class AttemptBreak:
    before: Attempt
    after: Attempt

    @property
    def ending(self) -> str:
        return wording.termination_sentence(self.before.termination, f"Attempt {self.before.number}")

    @property
    def beginning(self) -> str:
        began = f"Attempt {self.after.number} began"
        if self.after.overlaps:
            return f"{began} while attempt {', '.join(map(str, self.after.overlaps))} was still working."
        wait = wording.seconds_between(self.before.ended_at, self.after.started_at)
        return f"{began}." if wait is None or wait < 0 else f"{began} {wording.duration(wait)} later."


@dataclass(frozen=True, slots=True)
class SubrunEnd:
    number: str
    step: DelegationStep

    @property
    def depth(self) -> int:
        return self.number.count(".") + 1

    @property
    def parts(self) -> dict[str, Any]:
        """Its answer, and what its caller was given where that differs."""
        answer, error = self.step.run.answer, self.step.error
        received = self.step.observation.content if self.step.observation and not self.step.handoff else None
        parts = {
            "answer": answer,
            "got": None if received == answer else received,
            "error": error and wording.error_text(error),
        }
        return {word: part for word, part in parts.items() if part is not None}


class Trouble(NamedTuple):
    """The id of the step to look at first, and why."""

    step: str
    reason: str


Entry = StepView | AttemptBreak | SubrunEnd


class Outline:
    """A trajectory and its verdicts, indexed so that any stretch of its steps can be told."""

    def __init__(self, trajectory: Trajectory, verdicts: Iterable[Verdict] = ()) -> None:
        self.trajectory = trajectory
        self.steps = list(trajectory.numbered())
        self.positions = {step.id: position for position, (_, step) in enumerate(self.steps)}
        self.verdicts = sorted(verdicts, key=lambda verdict: list(wording.VERDICTS).index(verdict.verdict))
        self._tries = _tries(step for _, step in self.steps)
        self._try_counts = Counter(first for first, _ in self._tries.values())
        self._findings = self._findings_by_step()
        self._requests: dict[str, Counter[str]] = defaultdict(Counter)
        for _, step in self.steps:
            if isinstance(step, CallStep) and step.requested_by and step.action:
                self._requests[step.requested_by][step.action.name] += 1

    def number(self, step_id: str) -> str:
        return self.steps[self.positions[step_id]][0]

    def known(self, step_ids: Iterable[str]) -> list[str]:
        """Those of the ids that name a step here, in the steps' order. A user's check may cite anything."""
        return sorted(self.positions.keys() & step_ids, key=self.positions.__getitem__)

    def trouble(self) -> Trouble | None:
        """The earliest step at which a check failed, or else the last to fail in a run that had an error."""
        failed = [
            Trouble(proof[0], verdict.reason)
            for verdict in self.verdicts
            if verdict.verdict == "fail" and (proof := self.known(verdict.steps))
        ]
        if failed:
            return min(failed, key=lambda trouble: self.positions[trouble.step])
        endings = [attempt.termination for attempt in self.trajectory.attempts]
        if any(ending and ending.reason == "error" for ending in [*endings, self.trajectory.termination]):
            for number, step in reversed(self.steps):
                if step.status in ("failed", "unfinished"):
                    return Trouble(step.id, describe(number, step).mishap)
        return None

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
            if isinstance(step, DelegationStep):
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
                view.notes.append(Note(f"{text}, first at {self.number(first)}", "warning", first))
            else:
                view.notes.append(Note(text, "warning"))
        elif step.kind == "model":
            view.retried = self._is_between_tries(self.positions[step_id])
        if step.id in self._requests:
            requests = self._requests[step.id].items()
            view.asked_for = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in requests)
        view.notes += self._findings.get(step.id, ())
        return view

    def _is_between_tries(self, position: int) -> bool:
        if not 0 < position < len(self.steps) - 1:
            return False
        return getattr(self.steps[position + 1][1], "retry_of", None) == self.steps[position - 1][1].id

    def _findings_by_step(self) -> dict[str, list[Note]]:
        findings: dict[str, list[Note]] = defaultdict(list)
        for verdict in self.verdicts:
            if verdict.verdict in ("fail", "warn"):
                mark = wording.VERDICTS[verdict.verdict].mark
                note = Note(f"{mark} {verdict.check}", "bad" if verdict.verdict == "fail" else "warning")
                for step_id in dict.fromkeys(verdict.steps):
                    findings[step_id].append(note)
        for gap in self.trajectory.gaps:
            for step_id in gap.steps if len(gap.steps) <= _MAX_STEPS_MARKED_FOR_A_GAP else ():
                findings[step_id].append(Note(f"gap: {gap.kind.replace('_', ' ')}"))
        return findings


def _tries(steps: Iterable[Step]) -> dict[str, tuple[str, int]]:
    """For each step in a chain of retries, the id of the chain's first step and its own place in it."""
    tries: dict[str, tuple[str, int]] = {}
    seen: set[str] = set()
    for step in steps:
        if (earlier := getattr(step, "retry_of", None)) in seen:
            first, ordinal = tries.setdefault(earlier, (earlier, 1))
            tries[step.id] = first, ordinal + 1
        seen.add(step.id)
    return tries
