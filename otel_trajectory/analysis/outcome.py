"""The one definition of a failed run. Statistics, filters, sampling, metrics and eval sets all use it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from otel_trajectory.model.labels import OUTCOME
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Judgement, Label, Termination, Trajectory

_FAILING_REASONS = ("error", "budget_exhausted")


def has_failed(run: Trajectory, verdicts: Iterable[Verdict] = ()) -> bool:
    """Whether a run ended in an error, ran out of budget, has a bad label, or failed a check or a judge.

    A good `outcome` label outranks checks and judges. A run that is still going has not failed.
    """
    if run.termination is None:
        return False
    return run.termination.reason in _FAILING_REASONS or bool(
        bad_labels(run) or failed_verdicts(run, verdicts) or failed_tasks(run)
    )


def is_success(run: Trajectory, verdicts: Iterable[Verdict] = ()) -> bool:
    """Whether a run has stopped and not failed, and achieved its goal or was found right by a reviewer."""
    if run.termination is None or has_failed(run, verdicts):
        return False
    return run.termination.reason == "goal_achieved" or bool(reviewed_outcome(run))


def bad_labels(run: Trajectory) -> list[Label]:
    return [label for label in run.current_labels() if label.good is False]


def reviewed_outcome(run: Trajectory) -> bool | None:
    """Whether reviewers found the result right. If they disagree, it is wrong; if none has said, `None`."""
    said = {label.good for label in run.current_labels() if label.name.lower() == OUTCOME} - {None}
    return all(said) if said else None


def standing_judgements(run: Trajectory) -> list[Judgement]:
    """Each judge's last judgement. An `unknown`, such as a bad reply, does not undo a `pass` or a `fail`."""
    unknown_first = sorted(run.judgements, key=lambda each: each.verdict != "unknown")
    return list({each.judge: each for each in unknown_first}.values())


def judges_verdicts(run: Trajectory) -> list[Verdict]:
    return [verdict_of(run, each) for each in standing_judgements(run)]


def verdict_of(run: Trajectory, judgement: Judgement) -> Verdict:
    evidence = sorted(judgement.evidence, key=lambda each: each.step is None)
    return Verdict(
        run.run_id,
        judgement.judge,
        judgement.verdict,
        judgement.reason,
        steps=tuple(each.step for each in evidence if each.step),
        model=judgement.model,
        quotes=tuple(each.quote for each in evidence),
        cause=judgement.cause,
    )


def failed_verdicts(run: Trajectory, verdicts: Iterable[Verdict]) -> list[Verdict]:
    """The failing verdicts that count, which is none once a reviewer has found the result right."""
    failed = [verdict for verdict in verdicts if verdict.verdict == "fail"]
    return [] if failed and reviewed_outcome(run) else failed


def failed_tasks(run: Trajectory) -> list[Termination]:
    """How each earlier task failed, in a run that holds several. Success at another does not mend that."""
    if not any(gap.kind == "several_tasks" for gap in run.gaps):
        return []
    stops = (attempt.termination for attempt, following in pairwise(run.attempts) if following.task)
    return [stop for stop in stops if stop and stop.reason in _FAILING_REASONS]
