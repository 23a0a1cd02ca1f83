"""How two groups differ in their models, system prompts and tools."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import attrgetter

from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.comparison import RunMetrics, SetupChange
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.trajectory import Goal, Trajectory

_VALUES_SHOWN, _RUNS_READ = 3, 8
_MIN_SHIFT = 0.1
_MAX_LINES, _MAX_LINES_SHOWN, _MAX_LINE_LENGTH = 2000, 200, 2000


def setup_changes(
    a: Sequence[RunMetrics], b: Sequence[RunMetrics], read: Callable[[str], Trajectory]
) -> Iterator[SetupChange]:
    """What the groups were given in clearly different shares. `read` gives a run by its id."""
    shares = [_shares([model for run in runs for model in run.models], len(runs)) for runs in (a, b)]
    if _differ(shares[0], shares[1], min(len(a), len(b))):
        yield SetupChange(what="model", a=_commonest(shares[0]), b=_commonest(shares[1]))
    for what in _LINES_OF:
        with suppress(RunNotFound):  # it was removed meanwhile
            yield from _text_change(what, a, b, read)


def _text_change(
    what: str, a: Sequence[RunMetrics], b: Sequence[RunMetrics], read: Callable[[str], Trajectory]
) -> Iterator[SetupChange]:
    value_of = attrgetter(what)
    known = [list(filter(value_of, runs)) for runs in (a, b)]
    if not all(known):
        return
    shares = [_shares(list(map(value_of, runs)), len(runs)) for runs in known]

    def lines_of(run: RunMetrics) -> list[str]:
        return _LINES_OF[what](read(run.run_id).goal)[:_MAX_LINES]

    def typical(side: int) -> list[str]:
        _, value = max(
            (share - shares[1 - side].get(value, 0), value) for value, share in shares[side].items()
        )
        return lines_of(next(run for run in known[side] if value_of(run) == value))

    def steady(side: int) -> list[str]:
        first, *others = map(lines_of, known[side][:: len(known[side]) // _RUNS_READ + 1])
        shared = set(first).intersection(*others)
        return [line for line in first if line in shared]

    if _differ(shares[0], shares[1], min(map(len, known))):
        old, new = typical(0), typical(1)
    elif all(max(each.values()) < _MIN_SHIFT for each in shares):
        old, new = steady(0), steady(1)  # it names its user, say, and so differs in every run
    else:
        return
    if lines := list(islice(difflib.unified_diff(old, new, n=1, lineterm=""), 3, 3 + _MAX_LINES_SHOWN)):
        shown = tuple("…" if line.startswith("@@") else line[:_MAX_LINE_LENGTH] for line in lines)
        yield SetupChange(what=what, a=_commonest(shares[0]), b=_commonest(shares[1]), lines=shown)


def _shares(values: list[str], runs: int) -> dict[str, float]:
    return {value: count / runs for value, count in Counter(values).most_common()}


def _commonest(shares: dict[str, float]) -> dict[str, float]:
    return {value: round(share, 4) for value, share in islice(shares.items(), _VALUES_SHOWN)}


def _differ(a: dict[str, float], b: dict[str, float], runs: int) -> bool:
    """Whether some value's share has shifted by more than two standard errors can, at their largest."""
    enough = min(max(_MIN_SHIFT, (2 / runs) ** 0.5), 1)
    return any(abs(a.get(value, 0) - b.get(value, 0)) >= enough for value in a.keys() | b.keys())


def _prompt_lines(goal: Goal) -> list[str]:
    return (goal.system_prompt or "").splitlines()


def _tool_lines(goal: Goal) -> list[str]:
    return [
        line
        for tool in sorted(goal.tools, key=lambda tool: tool.name)
        for line in (
            f"{tool.name}: {tool.description}" if tool.description else tool.name,
            *([f"{tool.name} takes {to_text(tool.parameters, indent=0)}"] if tool.parameters else []),
        )
    ]


_LINES_OF = {"prompt": _prompt_lines, "tools": _tool_lines}
