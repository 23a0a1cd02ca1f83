"""Failure classes: one short name for each failed run, after its first cause.

Ids, numbers, paths, quoted values and echoed arguments in an error become `#`. The classes look like this:

- `tool lookup: KeyError: no order #` or `model: Overloaded: try in #` is the earliest failed call since the
  last that worked, or the failure behind a failed check or label.
- `sub-run shipping: tool track: timed out` is the innermost sub-run to blame, with its own cause.
- `limit: max_steps` is a limit, unless the budget went on calls that kept failing.
- `error: ValueError: bad sku #` is the application's own error, and `abandoned` a process that went silent.
- A sentence is the cause that a reviewer or a judge gave. One like no other is in `other causes`.
- `check grounded` is the failed check that cites the earliest step.
- `label outcome` is a bad label with nothing else to see.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from otel_trajectory.analysis.calls import (
    arguments_of,
    asked_together,
    error_text,
    name_of,
    unresolved_failures,
)
from otel_trajectory.analysis.outcome import bad_labels, failed_tasks, failed_verdicts, has_failed
from otel_trajectory.model.json_values import leaves
from otel_trajectory.model.query import UNCLASSIFIED, Verdict
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Step, Termination, Trajectory

_MAX_MESSAGE_LENGTH = 400
_MAX_TEMPLATE_LENGTH = 80
_MAX_ARGUMENTS = 50
_JSON_MESSAGE = re.compile(r"""["'](?:message|error|detail|text)["']: ?(["'])((?:\\.|(?!\1)[^\\])+)""")
_VARIABLE = re.compile(
    rf"""{PSEUDONYM.pattern}
    | https?://\S+
    | (?<![\w/])(?:[A-Z]:|\.{{0,2}})[/\\][\w./\\-]+     # a path
    | (?<!\w)'[^']*'(?!\w) | "[^"]*" | `[^`]*` | “[^”]*” | 「[^」]*」
    | [#$€£¥]?[\w-]*\d(?:[\w-]|[.,:/]\w)*               # a number, or an id with a digit in it
    """,
    re.VERBOSE | re.ASCII,
)
_REPEATED_PLACEHOLDERS = re.compile(r"#(?:[ ,]*#)+")


def failure_class(trajectory: Trajectory, verdicts: Iterable[Verdict]) -> str | None:
    """The class of a run that has failed, and `None` for any other.

    Runs that failed in the same way get the same class, whatever ids and numbers their errors quote.
    """
    verdicts = list(verdicts)
    if not has_failed(trajectory, verdicts):
        return None
    cause = _cause_of_stop(trajectory)
    if cause is None and (stated := stated_cause(trajectory, verdicts)):
        assigned = trajectory.failure_class
        return assigned.name if assigned and assigned.cause == stated else UNCLASSIFIED
    cause = cause or _cause_of_wrong_result(trajectory, verdicts)
    if not isinstance(cause, DelegationStep):
        return cause if cause is None or isinstance(cause, str) else _step_class(cause)
    while isinstance(cause, DelegationStep):  # the innermost sub-run is the one to blame
        blamed = cause
        cause = _cause_of_stop(blamed.run) or next(iter(unresolved_failures(blamed.run.steps)), None)
    detail = cause if isinstance(cause, str) else _step_class(cause) if cause else _error_class(blamed)
    return _joined(f"sub-run {blamed.run.agent or name_of(blamed)}", detail)


def stated_cause(run: Trajectory, verdicts: Iterable[Verdict]) -> str | None:
    """Why a run's result was wrong, in a reviewer's words or else a judge's. A failed stop needs none."""
    if _cause_of_stop(run):
        return None
    notes = [label.comment for label in reversed(bad_labels(run))]
    causes = [verdict.cause for verdict in failed_verdicts(run, verdicts)]
    return next((text[:_MAX_MESSAGE_LENGTH] for text in (*notes, *causes) if text), None)


def _cause_of_stop(run: Trajectory) -> Step | str | None:
    """The step to blame for an error or an exhausted budget, or else the class itself."""
    termination = run.termination
    if termination is None or termination.reason not in ("error", "budget_exhausted"):
        return None
    streak = _final_failures(run.steps)
    if termination.reason == "budget_exhausted":
        # One failure just before the limit is chance. Several are what the budget was spent on.
        return streak[0] if len(streak) > 1 else _joined("limit", termination.cause or "budget")
    if termination.cause == "abandoned":
        return "abandoned"
    if streak:
        return next((step for step in streak if _same_error(step, termination)), streak[0])
    return _joined("error", termination.cause, message_template(termination.message or ""))


def _final_failures(steps: Sequence[Step]) -> list[Step]:
    """The failures since the last call that worked. A model's failure is over once a model has answered."""
    streak: list[Step] = []
    model_answered = False
    worked: CallStep | None = None
    for step in reversed(steps):
        # A call that worked does not make good those that were asked for with it.
        if worked and not asked_together(step, worked):
            break
        if isinstance(step, CallStep) and step.status == "ok":
            worked = step
        elif step.kind == "model" and step.status == "ok":
            model_answered = True
        elif step.status == "failed" and not (step.kind == "model" and model_answered):
            streak.append(step)
    return streak[::-1]


def _same_error(step: Step, termination: Termination) -> bool:
    if (error := step.error) is None:
        return False
    same_type = error.type and error.type == termination.cause
    return bool(same_type or (error.message and error.message == termination.message))


def _cause_of_wrong_result(run: Trajectory, verdicts: list[Verdict]) -> Step | str:
    """The step to blame for a failed check or a bad label, or else the class itself."""
    if failed := failed_verdicts(run, verdicts):
        cited = {step_id for verdict in failed for step_id in verdict.steps}
        steps = [step for step in run.walk() if step.id in cited]
        if steps and (steps[0].status == "failed" or _hides_a_failure(steps[0], cited)):
            return steps[0]
        first = next((verdict for verdict in failed if steps and steps[0].id in verdict.steps), failed[0])
        return f"{'judge' if first.model else 'check'} {first.check}"
    if names := sorted(label.name for label in bad_labels(run)):
        return next(iter(unresolved_failures(run.steps)), None) or f"label {names[0]}"
    return _joined("earlier task", failed_tasks(run)[0].cause)


def _hides_a_failure(step: Step, cited: set[str]) -> bool:
    return isinstance(step, DelegationStep) and any(
        call.id in cited for call in unresolved_failures(step.run.steps)
    )


def _step_class(step: Step) -> str:
    subject = f"tool {step.action.name}" if step.kind == "tool" else step.kind
    return _joined(subject, _error_class(step))


def _error_class(step: Step) -> str:
    kind = step.error.type if step.error else None
    message = message_template(error_text(step), arguments_of(step) if isinstance(step, CallStep) else None)
    return message if kind and message.startswith(kind) else _joined(kind, message)


def message_template(message: str, arguments: Any = None) -> str:
    """An error's main line, with `#` for each id, number, path, quoted value and echoed argument."""
    message = message.strip()
    if message.startswith("Traceback"):
        message = message.rpartition("\n")[2]
    elif inner := _JSON_MESSAGE.search(message[:_MAX_MESSAGE_LENGTH]):
        message = inner[2]
    line = message[:_MAX_MESSAGE_LENGTH].partition("\n")[0]
    for _, value in islice(leaves(arguments), _MAX_ARGUMENTS):
        if isinstance(value, str) and len(value) > 1 and value in line:
            line = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "0", line, flags=re.ASCII)
    template = _REPEATED_PLACEHOLDERS.sub("#", _VARIABLE.sub("#", line))
    return " ".join(template.split())[:_MAX_TEMPLATE_LENGTH].rstrip(" .。")


def _joined(*parts: str | None) -> str:
    return ": ".join(part for part in parts if part)
