"""Compares two runs: the steps that differ, and the changes in goal, outcome and verdicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.analysis.alignment import AlignedSteps, StepSignature, align_steps, signatures_of
from otel_trajectory.analysis.calls import without_digests
from otel_trajectory.analysis.checks.context import tokens_of
from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.model.json_values import canonical_json
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import CallStep, DelegationStep, ModelStep, Trajectory
from otel_trajectory.settings import Settings, load_settings


class Change(Struct, frozen=True):
    """One value on both sides, such as `arguments.items[0].id`. `None` also stands for "not there"."""

    field: str
    a: Any
    b: Any


class StepRef(Struct, frozen=True):
    """A step of one run. `name` is its tool's, event's or model's, and `detail` its arguments or message."""

    number: str
    id: str
    kind: str
    name: str | None
    detail: Any


class StepChange(Struct, frozen=True):
    """A step that only `b` has (added), that only `a` has (dropped), or that differs in `fields`."""

    change: Literal["added", "dropped", "changed"]
    a: StepRef | None
    b: StepRef | None
    fields: tuple[Change, ...] = ()


class Totals(Struct, frozen=True):
    """What one run spent, and on which models. `steps` counts sub-runs' steps too."""

    run_id: str
    steps: int
    tokens: int | None
    cost_usd: float | None
    cost_partial: bool
    models: tuple[str, ...]


class Diff(Struct, frozen=True):
    """How run `b` differs from run `a`. True when `steps` or `changes` has anything in it.

    `changes` are in the goal (`goal.task`...), `termination`, `answer` and verdicts (`check.grounded`...).
    Another model or another cost shows in the totals, and is by itself no difference.
    """

    a: Totals
    b: Totals
    first_divergence: StepChange | None
    steps: tuple[StepChange, ...]
    changes: tuple[Change, ...]

    def __bool__(self) -> bool:
        return bool(self.steps or self.changes)


def diff(a: Trajectory, b: Trajectory, *, settings: Settings | None = None) -> Diff:
    """Align the paths of two runs, into their sub-runs. Parallel calls in another order are no difference."""
    comparison = _Comparison(a, b)
    steps = tuple(comparison.steps(a, b, "", ""))
    changes = (*comparison.goals(a, b), *comparison.outcomes(a, b), *_verdict_changes(a, b, settings))
    return Diff(_totals(a), _totals(b), _first_divergence(steps), steps, changes)


def aligned(a: Trajectory, b: Trajectory) -> list[tuple[str | None, str | None]]:
    """The ids of all steps, changed or not, paired as `diff` pairs them and in the order of the path."""
    return list(_Comparison(a, b).step_ids(a, b))


def _first_divergence(steps: tuple[StepChange, ...]) -> StepChange | None:
    """The first change, unless it is a model call that only one run made: then the call that it asked for."""
    for step, following in pairwise(steps[:2]):
        asker, asked = step.a or step.b, following.a or following.b
        if step.change == following.change != "changed" and asker and asked and asker.kind == "model":
            return following if asked.kind in ("tool", "delegation") else step
    return steps[0] if steps else None


class _Comparison:
    """Compares parts of two runs. If they were redacted under different keys, pseudonyms match by kind."""

    def __init__(self, a: Trajectory, b: Trajectory) -> None:
        self._comparable: Callable[[str], str] = str if _key_ids(a) == _key_ids(b) else without_digests

    def _pairs(self, a: Trajectory, b: Trajectory) -> list[AlignedSteps]:
        return align_steps(signatures_of(a, self._comparable), signatures_of(b, self._comparable))

    def step_ids(self, a: Trajectory, b: Trajectory) -> Iterator[tuple[str | None, str | None]]:
        for old, new in self._pairs(a, b):
            yield old.step.id if old else None, new.step.id if new else None
            if old and new and isinstance(old.step, DelegationStep) and isinstance(new.step, DelegationStep):
                yield from self.step_ids(old.step.run, new.step.run)

    def steps(self, a: Trajectory, b: Trajectory, prefix_a: str, prefix_b: str) -> Iterator[StepChange]:
        for old, new in self._pairs(a, b):
            if old is None or new is None:
                yield StepChange("dropped" if old else "added", _ref(old, prefix_a), _ref(new, prefix_b))
                continue
            fields = [] if old.result == new.result else [*self._values("", old.fields, new.fields)]
            inner: Iterator[StepChange] = iter(())
            if isinstance(old.step, DelegationStep) and isinstance(new.step, DelegationStep):
                prefixes = f"{prefix_a}{old.position + 1}.", f"{prefix_b}{new.position + 1}."
                inner = self.steps(old.step.run, new.step.run, *prefixes)
                fields += self.outcomes(old.step.run, new.step.run)
            if old.request == new.request:  # asked the same, so whatever changed began inside the sub-run
                yield from inner
            if fields:
                yield StepChange("changed", _ref(old, prefix_a), _ref(new, prefix_b), tuple(fields))
            yield from inner

    def goals(self, a: Trajectory, b: Trajectory) -> Iterator[Change]:
        old, new = _goal_fields(a), _goal_fields(b)
        for name in old:
            if old[name] and new[name]:  # what was not recorded on one side is not known to have changed
                yield from self._values(f"goal.{name}", old[name], new[name])

    def outcomes(self, a: Trajectory, b: Trajectory) -> Iterator[Change]:
        yield from self._values("termination", _termination_text(a), _termination_text(b))
        yield from self._values("answer", a.answer and a.answer.strip(), b.answer and b.answer.strip())

    def _values(self, field: str, a: Any, b: Any) -> Iterator[Change]:
        if isinstance(a, dict) and isinstance(b, dict):
            for key in a | b:
                yield from self._values(f"{field}.{key}" if field else key, a.get(key), b.get(key))
        elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
            for index, (old, new) in enumerate(zip(a, b, strict=True)):
                yield from self._values(f"{field}[{index}]", old, new)
        elif self._comparable(canonical_json(a)) != self._comparable(canonical_json(b)):
            yield Change(field, a, b)


def _key_ids(run: Trajectory) -> set[str]:
    return {match["key_id"] for match in PSEUDONYM.finditer(run.model_dump_json())}


def _ref(signature: StepSignature | None, prefix: str) -> StepRef | None:
    if signature is None:
        return None
    step = signature.step
    name = step.model if isinstance(step, ModelStep) else signature.name
    detail = signature.fields["arguments"] if isinstance(step, CallStep) else getattr(step, "message", None)
    return StepRef(f"{prefix}{signature.position + 1}", step.id, step.kind, name, detail)


def _goal_fields(run: Trajectory) -> dict[str, Any]:
    goal = run.goal
    return {
        "task": goal.task,
        "system_prompt": goal.system_prompt,
        "history": [turn.content for turn in goal.history],
        "tools": sorted(tool.name for tool in goal.tools),
        "budget": goal.budget and dataclasses.asdict(goal.budget),
    }


def _termination_text(run: Trajectory) -> str:
    if (termination := run.termination) is None:
        return "running"
    has_cause = termination.cause and termination.reason != "goal_achieved"
    return f"{termination.reason}/{termination.cause}" if has_cause else termination.reason


def _verdict_changes(a: Trajectory, b: Trajectory, settings: Settings | None) -> Iterator[Change]:
    settings = settings or load_settings()
    for old, new in zip(check(a, settings=settings), check(b, settings=settings), strict=True):
        if old.verdict != new.verdict and {old.verdict, new.verdict} != {"pass", "unknown"}:
            yield Change(f"check.{old.check}", old.verdict, new.verdict)


def _totals(run: Trajectory) -> Totals:
    steps, usage = list(run.walk()), run.usage
    models = dict.fromkeys(step.model for step in steps if isinstance(step, ModelStep) and step.model)
    return Totals(run.run_id, len(steps), tokens_of(usage), usage.cost_usd, usage.cost_partial, tuple(models))
