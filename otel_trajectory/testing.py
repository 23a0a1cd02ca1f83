"""For users' own tests: capture the trajectories of a block, and replay the cases of an eval set."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering.terminal import diff_text
from otel_trajectory.rendering.text import printable
from otel_trajectory.replaying.conversation import Agent
from otel_trajectory.replaying.evalset import Case, read_cases, write_replies
from otel_trajectory.replaying.evaluation import DIFF_STEPS_SHOWN, CaseResult, Trial
from otel_trajectory.replaying.observers import SpanCapture
from otel_trajectory.replaying.safety import ReplayStopped

__all__ = ["Captured", "EvalCase", "capture", "load_cases"]


class Captured:
    """The runs of a `capture` block. Read inside the block, an open run has no termination yet."""

    def __init__(self, spans: SpanCapture) -> None:
        self._spans = spans

    @property
    def trajectories(self) -> Sequence[Trajectory]:
        """Every top-level run, oldest first."""
        return self._spans.runs()

    @property
    def trajectory(self) -> Trajectory:
        """The only run. It is an `AssertionError` if there is none or several."""
        runs = self.trajectories
        if len(runs) != 1:
            raise AssertionError(f"Expected one run, and {len(runs)} were captured.")
        return runs[0]


@contextmanager
def capture() -> Iterator[Captured]:
    """The runs that this process records in the block, on any thread. It needs no `install` and no store."""
    spans = SpanCapture()
    with spans.capturing():
        yield Captured(spans)


class EvalCase:
    """One case of an eval set. `recorded` is the run that it was made from."""

    def __init__(self, case: Case, path: str | os.PathLike[str]) -> None:
        self.id, self.recorded, self.expect = case.id, case.run, case.expect
        self._case, self._path = case, path

    def replay(self, agent: Agent, **options: Any) -> Trajectory:
        """Run `agent` on the task, and assert what the case expects and that its fault is gone.

        It takes the options of `replay`, and `resume` and `update` as the command does.

        The agent is a plain or async function of the task. Async agents share one event loop. A parameter
        `history` gets the earlier messages, in OpenAI's chat shape. The agent is called again for each later
        turn of the user, unless it has a parameter `recorded`, which gets the trajectory so that it can play
        the turns itself.

        If the recording paused and was resumed, the case passes when the agent pauses there too, unless the
        recording failed. With `resume`, the decision is recorded again, and that function is called with what
        the agent returned. Its parameter `approval` gets the decision's `name`, `decision` and `by`.

        Update from one process at a time. Model clients need a key even for recorded replies, so set one to
        any text.
        """
        __tracebackhide__ = True
        return self._asserted(Trial(self._case, agent, **options).run(), options)

    async def replay_async(self, agent: Agent, **options: Any) -> Trajectory:
        """As `replay`, in a test that is itself async."""
        __tracebackhide__ = True
        return self._asserted(await Trial(self._case, agent, **options).run_async(), options)

    def _asserted(self, result: CaseResult, options: dict[str, Any]) -> Trajectory:
        __tracebackhide__ = True
        if result.problems:
            problems = printable("\n".join(result.problems))
            cause = None if isinstance(result.error, ReplayStopped) else result.error
            difference = click.unstyle(diff_text(result.diff, DIFF_STEPS_SHOWN))
            raise AssertionError(f"{problems}\n\n{difference}") from cause
        if options.get("update"):
            write_replies(self._path, {self.id: (result.exchanges, result.judged)})
        return result.trajectory

    def __repr__(self) -> str:
        return f"EvalCase({self.id!r})"


def load_cases(path: str | os.PathLike[str]) -> list[EvalCase]:
    """The cases of a file that `export --format evalset` wrote. Raises `FormatError`."""
    return [EvalCase(case, path) for case in read_cases(path)]
