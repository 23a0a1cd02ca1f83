"""What to tell a person about a run's verdicts: each fault once, and where to look first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_trajectory.analysis.calls import error_text, name_of
from otel_trajectory.analysis.outcome import failed_verdicts
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import CallStep, Step, Trajectory

_GRAVEST_FIRST = ("fail", "warn", "unknown", "pass")
# These cite the call that did harm or misled it, and also messages, which only show that something did.
_CITING_THE_CALL = (
    "grounded",
    "irreversible_justified",
    "error_as_evidence",
    "silent_subagent_failure",
    "stale_data",
)


class Finding(NamedTuple):
    """One sentence, with every check that it speaks for. `steps` holds step ids."""

    verdict: str
    checks: tuple[str, ...]
    reason: str
    steps: tuple[str, ...]


class Cause(NamedTuple):
    """The id of the step at which a run went wrong, and the sentence that says how."""

    step: str
    reason: str


def findings(verdicts: Iterable[Verdict]) -> list[Finding]:
    """The verdicts to show, gravest first, with one finding for checks that report the same thing.

    Checks that had nothing to examine are left out: see `unexamined`.
    """
    by_check = {verdict.check: verdict for verdict in verdicts if verdict.examined}
    groups: dict[tuple[str, str], list[Verdict]] = {}
    for verdict in sorted(by_check.values(), key=lambda each: each.same_as in by_check):
        told = by_check.get(verdict.same_as or "", verdict)
        groups.setdefault((told.verdict, told.reason), []).append(verdict)
    found = [
        Finding(word, tuple(each.check for each in group), reason, group[0].steps)
        for (word, reason), group in groups.items()
    ]
    return sorted(found, key=lambda finding: _GRAVEST_FIRST.index(finding.verdict))


def unexamined(verdicts: Iterable[Verdict]) -> list[str]:
    """The names of the checks that passed only because the run held nothing for them to examine."""
    return [verdict.check for verdict in verdicts if not verdict.examined]


def look_first(trajectory: Trajectory, verdicts: Iterable[Verdict]) -> Cause | None:
    """Where the run went wrong, or `None` if the evidence shows only that it did.

    That is the step that a person marked; or else the earliest that a failed check blames; or else the one
    whose error ended the run. A spent budget, a loop and a message with no source place no cause.
    """
    steps = {step.id: step for step in trajectory.walk()}
    for label in reversed(trajectory.current_labels()):
        if label.good is False and label.step and label.step in steps:
            return Cause(label.step, label.comment or f"{label.by or 'Someone'} marked this step as wrong.")
    blamed: dict[str, str] = {}
    for verdict in failed_verdicts(trajectory, verdicts):
        if not verdict.same_as:
            cited = (steps[step_id] for step_id in verdict.steps if step_id in steps)
            if step := next((each for each in cited if _is_a_cause(each, verdict.check)), None):
                blamed.setdefault(step.id, verdict.reason)
    earliest = next((Cause(step_id, blamed[step_id]) for step_id in steps if step_id in blamed), None)
    return earliest or _cause_of_error(trajectory, list(steps.values()))


def _is_a_cause(step: Step, check: str) -> bool:
    if check in _CITING_THE_CALL:
        return step.kind in ("tool", "cache_hit")
    if check == "stopped_well":
        return step.kind == "tool" and (step.status != "ok" or bool(step.exit_code))
    return check != "within_budget"  # a judge, or a user's check, names the step to blame first


def _cause_of_error(run: Trajectory, steps: Sequence[Step]) -> Cause | None:
    ending = run.termination
    if ending is None or ending.reason != "error":
        return None
    for step in reversed(steps):
        is_same_error = step.status == "failed" and ending.message and error_text(step) == ending.message
        if is_same_error or (step is steps[-1] and step.status in ("failed", "unfinished")):
            subject = name_of(step) if isinstance(step, CallStep) else f"The {step.kind} call"
            what = "failed" if step.status == "failed" else "never finished"
            return Cause(
                step.id, ": ".join(filter(None, [f"{subject} {what}", error_text(step).rstrip(".")])) + "."
            )
    return None
