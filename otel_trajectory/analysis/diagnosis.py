"""What keeps runs from being whole, in plain words, with the setting that mends each."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct, json

from otel_trajectory.analysis.remedies import CAPTURE_SWITCHES, REMEDIES
from otel_trajectory.model.trajectory import Gap, ModelStep, Trajectory
from otel_trajectory.redaction.shape import NO_CONTENT as CONTENT_NOT_KEPT

_EXAMPLES_KEPT = 3
_NAMES_SHOWN = 5
# The problems that each of these causes, and which need not be told as well.
_EFFECTS = {
    "no_model_calls": ("no_content", "no_goal", "unknown_termination"),
    "content_not_kept": ("no_content", "no_goal"),
    "content_shed": ("no_content", "no_goal"),
    "no_content": ("no_goal",),
    "spans_lost": ("missing_parent",),
}
_RANK = {problem: rank for rank, problem in enumerate(REMEDIES)}


class Finding(Struct, kw_only=True):
    """One line of `doctor --json`. `runs` is how many have the problem, and zero for one of the store."""

    problem: str
    message: str
    fixes: list[str]
    runs: int = 0
    examples: list[str] = []


def diagnose(runs: Iterable[tuple[Trajectory, Collection[str]]]) -> tuple[int, list[Finding]]:
    """How many runs there were, and their problems, worst first.

    Each run comes with the instrumentation scopes that recorded it, as far as they are known.
    """
    findings: dict[str, Finding] = {}
    unpriced: dict[str, None] = {}
    examined = 0
    for run, scopes in runs:
        examined += 1
        for problem, gap in _problems(run).items():
            finding = findings.setdefault(problem, finding_for(problem, gap))
            finding.runs += 1
            if len(finding.examples) < _EXAMPLES_KEPT:
                finding.examples.append(run.run_id)
            if problem == "no_content":
                finding.fixes = list(dict.fromkeys([*finding.fixes, *_capture_switches(scopes)]))
            elif problem == "unpriced_model":
                unpriced |= dict.fromkeys(_unpriced_models(run))
    if "unpriced_model" in findings:
        _name_models(findings["unpriced_model"], list(unpriced))
    return examined, sorted(findings.values(), key=lambda finding: _RANK.get(finding.problem, len(_RANK)))


def finding_for(problem: str, gap: Gap | None = None) -> Finding:
    """A gap that we have no remedy for, such as one of the user's own, speaks for itself."""
    message, *fixes = REMEDIES.get(problem) or (gap.message if gap else problem,)
    return Finding(problem=problem, message=message, fixes=fixes)


def _problems(run: Trajectory) -> dict[str, Gap | None]:
    """A run's problems, without those that only follow from another."""
    if run.sampled_out:  # what it lacks was given up on purpose
        return {}
    problems: dict[str, Gap | None] = {_problem_of(gap, run): gap for gap in run.gaps}
    if any(run.run_id in attempt.trace_ids for attempt in run.attempts):
        if run.agent is None and run.goal.task is None and {step.kind for step in run.steps} == {"tool"}:
            return {"orphaned_calls": None}
        problems["no_run_id"] = None
    if run.termination and run.termination.reason == "unknown" and run.started_at is not None:
        problems["unknown_termination"] = None
    explained = {effect for cause in problems for effect in _EFFECTS.get(cause, ())}
    return {problem: gap for problem, gap in problems.items() if problem not in explained}


def _problem_of(gap: Gap, run: Trajectory) -> str:
    if (gap.kind, gap.message) == CONTENT_NOT_KEPT:
        return "content_not_kept"
    return "imported_without_usage" if gap.kind == "no_usage" and run.started_at is None else gap.kind


def _capture_switches(scopes: Collection[str]) -> list[str]:
    """The switches of the instrumentations that were seen, or all that we know if none of those was."""
    seen = [
        switch for part, switch in CAPTURE_SWITCHES.items() if any(scope.startswith(part) for scope in scopes)
    ]
    return seen or list(CAPTURE_SWITCHES.values())


def _unpriced_models(run: Trajectory) -> Iterator[str]:
    affected = {step_id for gap in run.gaps if gap.kind == "unpriced_model" for step_id in gap.steps}
    return (s.model for s in run.walk() if isinstance(s, ModelStep) and s.model and s.id in affected)


def _name_models(finding: Finding, models: list[str]) -> None:
    if models:
        more = f" and {len(models) - _NAMES_SHOWN} more" if len(models) > _NAMES_SHOWN else ""
        finding.message = (
            f"No price is known for {', '.join(models[:_NAMES_SHOWN])}{more}, so cost is missing."
        )
    prices = {model: {"input": 1.0, "output": 4.0} for model in models[:_NAMES_SHOWN] or ["MODEL"]}
    finding.fixes.append(f"OTEL_TRAJECTORY_PRICES={shlex.quote(json.encode(prices).decode())}")
