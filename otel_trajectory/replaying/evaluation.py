"""Running an agent on one case, and deciding whether that shows the case's fault to be gone."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from otel_trajectory.analysis.calls import name_of, stop_reason
from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.analysis.diff import Diff, diff
from otel_trajectory.analysis.outcome import bad_labels
from otel_trajectory.model.query import JUDGES, Verdict
from otel_trajectory.model.trajectory import ApprovalStep, CallStep, Trajectory
from otel_trajectory.recording.values import error_message
from otel_trajectory.replaying.conversation import Agent, Conversation, is_pause
from otel_trajectory.replaying.evalset import Case, addition_line
from otel_trajectory.replaying.expectations import Expectation, calls_in, unmet, wrong_ending
from otel_trajectory.replaying.models.exchanges import Exchange
from otel_trajectory.replaying.questions import ask_judges
from otel_trajectory.replaying.reachable import AgentRoots
from otel_trajectory.replaying.safety import CallNotRecorded, ReplayRefused, ReplayStale, ReplayStopped
from otel_trajectory.replaying.session import Replay, replay

DIFF_STEPS_SHOWN = 5
"""In the report of a failed case. What follows the first divergence is mostly its consequence."""


@dataclass
class CaseResult:
    """`problems` are the ways in which the replay fell short of its case. With none, it passed."""

    case: Case
    trajectory: Trajectory
    diff: Diff
    error: BaseException | None
    failed_before: bool
    problems: list[str] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    judged: set[str] = field(default_factory=set)

    @property
    def took_same_path(self) -> bool:
        """A changed prompt is the point of a replay, and no change of path."""
        changes = ([each.field for each in step.fields] or [step.change] for step in self.diff.steps)
        return all(name.startswith("input.") for names in changes for name in names)

    @property
    def is_stale(self) -> bool:
        return isinstance(self.error, ReplayStale)


class Trial:
    """One replay of a case, with the options of `replay` and these.

    `agent` is given the task, and `history` and `recorded` if it has parameters of those names. After a pause
    that the recording resumed, `resume` is given what the agent returned, and `approval` likewise. By default
    the model's replies are those that an update recorded, if there are any. With `update` the model is live,
    and the result has its replies.

    Making one raises `ReplayRefused` or `TrajectoryError`. Running it raises nothing that the agent does.
    """

    def __init__(
        self,
        case: Case,
        agent: Agent,
        *,
        resume: Agent | None = None,
        update: bool = False,
        model_replies: bool | None = None,
        **options: Any,
    ) -> None:
        is_fork = options.get("from_step") is not None
        if update and (model_replies or is_fork or options.get("model")):
            raise ReplayRefused("An update records the agent's own live model, from the first step.")
        if model_replies is None or is_fork:  # a fork's steps are those of the original run
            model_replies = bool(case.replies) and not (update or is_fork or options.get("model"))
        chosen = replay(case.run, model_replies=model_replies, **options).options
        replies = case.replies if model_replies and case.replies else chosen.replies
        chosen = replace(chosen, replies=replies, stubs=case.stubs, keeps_exchanges=update)
        self.case, self.needs_live_model = case, not model_replies
        module = getattr(getattr(agent, "func", agent), "__module__", None)
        self._session = Replay(case.run, chosen, AgentRoots([agent, resume], module))
        self._conversation = Conversation(self._session, agent, resume)
        self._error: BaseException | None = None
        self._session.require_safe()

    def run(self) -> CaseResult:
        with self._noting_errors((Exception, SystemExit, asyncio.CancelledError)), self._session:
            self._conversation.play()
        return self._result()

    async def run_async(self) -> CaseResult:
        with self._noting_errors((Exception, SystemExit)):
            async with self._session:
                await self._conversation.play_async()
        return self._result()

    @contextmanager
    def _noting_errors(self, kinds: tuple[type[BaseException], ...]) -> Iterator[None]:
        try:
            yield
        except ReplayRefused:
            raise
        except kinds as error:
            self._error = error

    def _result(self) -> CaseResult:
        case, run, interceptor = self.case, self._session.trajectory, self._session.interceptor
        expect, recorded = case.expect, case.run
        failed = {name for name, word in case.verdicts.items() if word == "fail"} - set(expect.may_fail)
        # Only what the recording itself falls short of, by today's checks, can show a fault to be gone.
        failed -= {each.check for each in (check(recorded) if failed else ()) if each.verdict == "pass"}
        was_unmet = wrong_ending(expect, recorded)
        was_unmet += unmet(expect, recorded.answer or "", calls_in(recorded), interceptor.bindings)
        failed_before = bool(was_unmet or failed or bad_labels(recorded))
        result = CaseResult(case, run, diff(recorded, run), self._error, failed_before)
        result.exchanges = interceptor.models.exchanges()
        if isinstance(self._error, ReplayStopped):
            result.problems = [self._describe_stop(self._error)]
            return result
        verdicts = [verdict for verdict in check(run) if verdict.check not in expect.may_fail]
        result.problems = list(self._shortfalls(result, verdicts))
        if not result.problems:
            is_mended = was_unmet or any(each.check in failed and each.verdict == "pass" for each in verdicts)
            needs_evidence = failed_before and not is_mended
            answers = ask_judges(case, run, failed, needs_evidence=needs_evidence)
            result.problems, result.judged = answers.problems, answers.passed
            if needs_evidence and not answers.problems and not answers.passed:
                result.problems.append(self._undecided(failed))
        if result.problems:
            result.problems += self._faults_inside_tools()
        return result

    def _shortfalls(self, result: CaseResult, verdicts: list[Verdict]) -> Iterator[str]:
        expect, run, interceptor = self.case.expect, result.trajectory, self._session.interceptor
        yield from self._wrong_ending(run, result.failed_before)
        yield from unmet(
            expect, run.answer or "", [*interceptor.tools.made, *calls_in(run)], interceptor.bindings
        )
        yield from (
            f"Check {each.check} failed: {each.reason}" for each in verdicts if each.verdict == "fail"
        )
        if expect.same_path and not result.took_same_path:
            yield "It took another path."

    def _wrong_ending(self, run: Trajectory, failed_before: bool) -> list[str]:
        expect, error = self.case.expect, self._error
        problems = wrong_ending(expect, run)
        if problems and self._pauses_as_recorded(run):
            hint = "It paused as the recording did. To replay what followed, give `--resume` or `resume=`."
            problems = [hint] * failed_before
        elif error is not None and not problems and "error" not in expect.termination:
            problems = [f"It raised {type(error).__name__}: {error_message(error)}"]
        return problems

    def _pauses_as_recorded(self, run: Trajectory) -> bool:
        """Whether the replay waits for a decision that the recording was given, with nothing to resume it."""
        if not (is_pause(run.termination) and self._conversation.pauses):
            return False
        return _awaited(run) <= _awaited(self.case.run) | {call.name for call in calls_in(self.case.run)}

    def _describe_stop(self, stop: ReplayStopped) -> str:
        if not isinstance(stop, CallNotRecorded):
            return str(stop)
        line = addition_line(
            self.case.id, stub={"tool": stop.tool, "arguments": stop.arguments, "result": "…"}
        )
        return f"{stop.description} If the call is right, add this line, with its result:\n{line}"

    def _undecided(self, failed: set[str]) -> str:
        labels = bad_labels(self.case.run)
        reasons = [
            f"was labelled as wrong ({label.name}{': ' * bool(label.comment)}{label.comment or ''})"
            for label in labels
        ]
        reasons += [f"failed {name}, which did not pass this time" for name in sorted(failed)]
        line = addition_line(self.case.id, expect={"answer_lacks": ["…"]})
        return (
            f"Nothing shows that its fault is gone: the recording {' and '.join(reasons)}. Add a line with "
            "an expectation that the recording does not meet, from answer_contains, answer_lacks, calls, "
            f"no_calls and questions:\n{line}"
            + "\nWith OTEL_TRAJECTORY_JUDGE_MODEL set, a judge can decide this case as it is."
            * bool(any(label.comment for label in labels) or not failed.isdisjoint(JUDGES))
        )

    def _faults_inside_tools(self) -> Iterator[str]:
        """The recorded calls that a failure or a reviewer points at, and that were only answered again."""
        case, answered = self.case, self._session.interceptor.tools.answered
        marked = {label.step for label in bad_labels(case.run)}
        forbidding = Expectation(no_calls=case.expect.no_calls)
        # If only a check failed, the fault is what the agent made of the error.
        may_be_a_tools = stop_reason(case.run) != "goal_achieved" or bool(marked)
        for number, step in case.run.numbered():
            if not (isinstance(step, CallStep) and step.action and step.id in answered):
                continue
            if any(unmet(forbidding, "", [step.action], self._session.interceptor.bindings)):
                continue  # the call itself is the fault
            is_cause = (
                may_be_a_tools and step.status == "failed" and f" {name_of(step)}:" in f"{case.failure}:"
            )
            if is_cause or step.id in marked or any(inner.id in marked for inner in _inside(step)):
                stub = {"tool": name_of(step), "arguments": step.action.arguments or {}, "result": "…"}
                enter = "" if step.action.irreversible else f"give `--enter {name_of(step)}` or "
                yield (
                    f"The fault may lie inside {name_of(step)} (step {number}), whose body a replay does not "
                    f"run. If you mended it there, {enter}add its new result:\n"
                    + addition_line(case.id, stub=stub)
                )
                return


def _inside(step: CallStep) -> Iterator[Any]:
    return step.run.walk() if step.kind == "delegation" else iter(())


def _awaited(run: Trajectory) -> set[str]:
    """The tools for which a run asked for approval, or at which it stopped."""
    asked = {step.name for step in run.walk() if isinstance(step, ApprovalStep)}
    return asked | {name_of(s) for s in run.walk() if isinstance(s, CallStep) and s.status == "not_run"}
