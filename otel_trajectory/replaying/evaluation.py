"""Running an agent on one case, and judging how it did."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.analysis.diff import Diff, diff
from otel_trajectory.analysis.failures import failing_labels
from otel_trajectory.dialects.writer import openai_messages
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.host.generator_context import running_loop
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.recording.values import error_message
from otel_trajectory.replaying.evalset import Case
from otel_trajectory.replaying.safety import ReplayRefused, ReplayStopped
from otel_trajectory.replaying.session import Replay, replay

Agent = Callable[..., Any]

DIFF_STEPS_SHOWN = 5
"""In the report of a failed case. What follows the first divergence is mostly its consequence."""


@dataclass(frozen=True)
class CaseResult:
    """`problems` are the ways in which the replay fell short of its case. With none, it passed."""

    case: Case
    trajectory: Trajectory
    diff: Diff
    problems: list[str]
    error: BaseException | None

    @property
    def change(self) -> Literal["better", "worse", "still passing", "still failing"]:
        case = self.case
        passed_before = not (
            _wrong_result(case, case.run)
            or failing_labels(case.run.labels)
            or any(
                verdict == "fail" and n not in case.expect.may_fail for n, verdict in case.verdicts.items()
            )
        )
        if self.problems:
            return "worse" if passed_before else "still failing"
        return "still passing" if passed_before else "better"


def evaluate(case: Case, agent: Agent, **options: Any) -> CaseResult:
    """Replay a case with the `options` of `replay`. Raises `ReplayRefused`, but nothing that the agent does.

    `agent` is given the task, and `history` and `recorded` if it has parameters of those names.
    """
    session, error = replay(case.run, **options), None
    call = _bound(agent, case.run)
    try:
        with session:
            session.returned(_completed(call()))
    except (ReplayRefused, _LoopIsRunning):
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as raised:
        error = raised
    return _result_of(case, session, error)


async def evaluate_async(case: Case, agent: Agent, **options: Any) -> CaseResult:
    """As `evaluate`, for a caller that is inside an event loop."""
    session, error = replay(case.run, **options), None
    call = _bound(agent, case.run)
    try:
        async with session:
            answer = call()
            session.returned(await answer if inspect.isawaitable(answer) else answer)
    except ReplayRefused:
        raise
    except (Exception, SystemExit) as raised:
        error = raised
    return _result_of(case, session, error)


class _LoopIsRunning(TrajectoryError):
    """An async agent was given to `evaluate` inside an event loop."""


def _bound(agent: Agent, recorded: Trajectory) -> Callable[[], Any]:
    signature = inspect.signature(agent)
    offered = {"history": openai_messages(recorded.goal.history), "recorded": recorded}
    wanted = {name: value for name, value in offered.items() if name in signature.parameters}
    try:
        signature.bind(recorded.goal.task, **wanted)
    except TypeError as error:
        raise TrajectoryError(f"The agent must take the task as its first argument: {error}.") from None
    return lambda: agent(recorded.goal.task, **wanted)


def _completed(answer: Any) -> Any:
    if inspect.isgenerator(answer):
        return list(answer)
    if inspect.isasyncgen(answer):
        answer = _drained(answer)
    if not inspect.iscoroutine(answer):
        return answer
    if running_loop() is not None:
        answer.close()
        raise _LoopIsRunning("An event loop is running, so use `await case.replay_async(agent)`.")
    return asyncio.run(answer)


async def _drained(items: Any) -> list[Any]:
    return [item async for item in items]


def _result_of(case: Case, session: Replay, error: BaseException | None) -> CaseResult:
    run = session.trajectory
    difference = diff(case.run, run)
    problems = _wrong_result(case, run)
    if isinstance(error, ReplayStopped):
        problems = [str(error)]
    elif error is not None and not problems and "error" not in case.expect.termination:
        problems = [f"It raised {type(error).__name__}: {error_message(error)}"]
    problems += [
        f"Check {verdict.check} failed: {verdict.reason}"
        for verdict in check(run)
        if verdict.verdict == "fail" and verdict.check not in case.expect.may_fail
    ]
    if case.expect.same_path and difference.steps:
        problems.append("It took another path.")
    if (labels := failing_labels(case.run.labels)) and not difference:
        problems.append(f"It did just what was labelled as wrong ({', '.join(labels)}).")
    return CaseResult(case, run, difference, problems, error)


def _wrong_result(case: Case, run: Trajectory) -> list[str]:
    expect, stop = case.expect, run.termination
    if stop is None or stop.reason not in expect.termination:
        parts = [stop.reason, stop.cause, stop.message] if stop else ["no ending"]
        return [f"It ended in {': '.join(filter(None, parts))}; expected {' or '.join(expect.termination)}."]
    return [
        f"Its answer lacks {text!r}." for text in expect.answer_contains if text not in (run.answer or "")
    ]
