"""The part of `stopped_well` that finds a run going round in circles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from otel_trajectory.analysis.calls import arguments_of, as_text, error_text, name_of, result_of, with_next
from otel_trajectory.analysis.inspection import Finding, Inspection
from otel_trajectory.model.trajectory import CallStep, ModelStep, Step, Trajectory, UserStep

_REPEATS_TO_WARN = 3
_REPEATS_TO_FAIL = 4


def loops(run: Trajectory, inspection: Inspection) -> Iterator[Finding]:
    ran_out = run.termination is not None and run.termination.reason == "budget_exhausted"
    for steps in _repeated(run, inspection):
        did = "said the same thing"
        if isinstance(steps[0], CallStep):
            did = f"called {name_of(steps[0])} with the same arguments and result"
        reason = f"It looped: it {did} {len(steps):,} times ({inspection.where(*steps)})."
        yield Finding("fail" if ran_out or len(steps) >= _REPEATS_TO_FAIL else "warn", reason, steps)


def _repeated(run: Trajectory, inspection: Inspection) -> list[list[Step]]:
    """Moves repeated with nothing new between them. Waiting is no loop, if the result changes in the end."""
    seen: set[Hashable] = set()
    since_news: dict[Hashable, list[Step]] = defaultdict(list)
    longest: dict[Hashable, list[Step]] = {}
    attempt = 0
    for step, following in with_next(run.steps):
        if isinstance(step, UserStep) or step.attempt != attempt:
            seen.clear()
            since_news.clear()
            attempt = step.attempt
        if (move := _move(step, following, inspection)) is None:
            continue
        request = move[0]
        if move not in seen:
            seen.add(move)
            if longest.pop(request, None):  # it was waiting, and so was whatever it did meanwhile
                for other in since_news:
                    longest.pop(other, None)
            since_news.clear()
        since_news[request].append(step)
        if len(since_news[request]) >= max(_REPEATS_TO_WARN, len(longest.get(request, ()))):
            longest[request] = since_news[request]
    return list(longest.values())


def _move(step: Step, following: Step | None, inspection: Inspection) -> tuple[Hashable, str] | None:
    """What a step asked and what came of it, if both are known."""
    if isinstance(step, ModelStep) and step.message and isinstance(following, ModelStep | None):
        return step.message, ""
    if not isinstance(step, CallStep) or arguments_of(step) is None:
        return None
    if step.status == "failed":
        return inspection.key(step), error_text(step)
    if step.status == "ok" and (step.observation or result_of(step)):
        return inspection.key(step), as_text(result_of(step))
    return None
