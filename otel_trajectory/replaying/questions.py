"""The questions that a case puts to a judge, and the answers that an update keeps so that CI needs no key."""

from __future__ import annotations

from dataclasses import dataclass, field

from otel_trajectory.analysis.calls import result_of, without_digests
from otel_trajectory.analysis.outcome import bad_labels
from otel_trajectory.judging.judges import Judge, load_judges
from otel_trajectory.model.json_values import canonical_json, digest
from otel_trajectory.model.query import JUDGES
from otel_trajectory.model.trajectory import CallStep, Trajectory
from otel_trajectory.replaying.evalset import Case
from otel_trajectory.settings import load_settings

_QUESTION = "{}\n\nThe verdict is `pass` if the answer to this question is yes, and `fail` if it is no."
_NOTE = "Is this run free of the fault below, which a reviewer found in an earlier run of the task?\n\n> {}"


@dataclass
class Answers:
    """`passed` has a key for each question that was passed, which holds while the replay does the same."""

    problems: list[str] = field(default_factory=list)
    passed: set[str] = field(default_factory=set)


def ask_judges(case: Case, run: Trajectory, failed: set[str], *, needs_evidence: bool) -> Answers:
    """Ask the case's questions, which must pass, and if there is a judge's model those that `failed` names.

    With `needs_evidence` and nothing else to ask, each reviewer's note is a question.
    """
    settings, answers = load_settings(), Answers()
    own = [Judge(f"question {n}", _QUESTION.format(text)) for n, text in enumerate(case.expect.questions, 1)]
    names = [name for name in settings.judges if name not in JUDGES] if failed - set(JUDGES) else []
    judges = own + [
        each for each in load_judges([*failed.intersection(JUDGES), *names]) if each.name in failed
    ]
    if needs_evidence and not judges:
        notes = enumerate(filter(None, (label.comment for label in bad_labels(case.run))), 1)
        judges = [Judge(f"note {n}", _QUESTION.format(_NOTE.format(note))) for n, note in notes]
    conduct = _conduct(run) if judges else None
    keys = {each.name: f"{each.name} {digest([each.fingerprint, conduct])}" for each in judges}
    answers.passed = case.judged.intersection(keys.values())
    waiting = [each for each in judges if keys[each.name] not in answers.passed]
    if not settings.judge_model:
        unasked = (each.name for each in waiting if each in own)
        answers.problems = [
            f"No judge was asked {name}: set OTEL_TRAJECTORY_JUDGE_MODEL." for name in unasked
        ]
    elif waiting:
        from otel_trajectory.judging.runner import judge  # loads the store and the model's client

        for verdict in judge(run, waiting):
            if verdict.verdict == "pass":
                answers.passed.add(keys[verdict.check])
            else:
                answers.problems.append(f"The judge gave {verdict.check} {verdict.verdict}: {verdict.reason}")
    return answers


def _conduct(run: Trajectory) -> list[str]:
    """What a run did, saw and said, in an order that parallel calls do not change."""
    parts = [
        [step.action.name, step.action.arguments, result_of(step), step.status]
        if isinstance(step, CallStep) and step.action
        else getattr(step, "message", None)
        for step in run.walk()
    ]
    return sorted(
        without_digests(canonical_json(part)) for part in [*parts, [run.goal.task, run.answer]] if part
    )
