"""A run as a flat sequence to read: its steps, the breaks between attempts and the ends of sub-runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from otel_trajectory.model.trajectory import Attempt, DelegationStep, Gap, Step, Trajectory
from otel_trajectory.model.verdict import Verdict
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.steps import Note, StepView, describe


@dataclass(frozen=True, slots=True)
class AttemptBreak:
    before: Attempt
    after: Attempt

    @property
    def ending(self) -> str:
        return f"Attempt {self.before.number}: {wording.termination_sentence(self.before.termination)}"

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
        received = self.step.observation.content if self.step.observation else None
        parts = {
            "answer": answer,
            "got": None if received == answer else received,
            "error": error and wording.error_text(error),
        }
        return {word: part for word, part in parts.items() if part is not None}


Entry = StepView | AttemptBreak | SubrunEnd


class Outline:
    """A trajectory and its verdicts, indexed so that any stretch of its steps can be told."""

    def __init__(self, trajectory: Trajectory, verdicts: Iterable[Verdict] = ()) -> None:
        self.trajectory = trajectory
        self.steps = list(trajectory.numbered())
        self.positions = {step.id: position for position, (_, step) in enumerate(self.steps)}
        self.verdicts = sorted(verdicts, key=lambda verdict: list(wording.VERDICTS).index(verdict.verdict))
        self.gaps = self._distinct_gaps()
        self._tries = _tries(step for _, step in self.steps)
        self._try_counts = Counter(first for first, _ in self._tries.values())
        self._findings = self._findings_by_step()

    def number(self, step_id: str) -> str:
        return self.steps[self.positions[step_id]][0]

    def known(self, step_ids: Iterable[str]) -> list[str]:
        """Those of the ids that name a step here. Verdicts may be a moment newer than the trajectory."""
        return [step_id for step_id in step_ids if step_id in self.positions]

    def trouble(self) -> StepView | None:
        """Where to look first: a failed check's first step, or the last step to fail in a run that failed."""
        for verdict in self.verdicts:
            if verdict.verdict == "fail" and (proof := self.known(verdict.steps)):
                return self.view(proof[0])
        endings = [attempt.termination for attempt in self.trajectory.attempts]
        if any(ending and ending.reason == "error" for ending in [*endings, self.trajectory.termination]):
            for _, step in reversed(self.steps):
                if step.status in ("failed", "unfinished"):
                    return self.view(step.id)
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
        view.notes += self._findings.get(step.id, ())
        return view

    def _distinct_gaps(self) -> Sequence[Gap]:
        runs = [self.trajectory, *(step.run for _, step in self.steps if isinstance(step, DelegationStep))]
        affected: dict[tuple[str, str], list[str]] = defaultdict(list)
        for gap in (gap for run in runs for gap in run.gaps):
            affected[gap.kind, gap.message] += gap.steps
        return [
            Gap(kind=kind, message=message, steps=list(dict.fromkeys(steps)))
            for (kind, message), steps in affected.items()
        ]

    def _findings_by_step(self) -> dict[str, list[Note]]:
        findings: dict[str, list[Note]] = defaultdict(list)
        for verdict in self.verdicts:
            if verdict.verdict in ("fail", "warn"):
                mark = wording.VERDICTS[verdict.verdict].mark
                note = Note(f"{mark} {verdict.check}", "bad" if verdict.verdict == "fail" else "warning")
                for step_id in dict.fromkeys(verdict.steps):
                    findings[step_id].append(note)
        for gap in self.gaps:
            for step_id in gap.steps:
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
