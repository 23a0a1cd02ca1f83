"""How two groups differ in their models, system prompts and tools."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.comparison import RunMetrics, SetupChange
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.trajectory import Goal, Trajectory

_VALUES_SHOWN = 3
_MIN_SHIFT = 0.1
_MAX_LINES, _MAX_LINES_SHOWN, _MAX_LINE_LENGTH = 2000, 200, 2000


def setup_changes(
    a: Sequence[RunMetrics], b: Sequence[RunMetrics], read: Callable[[str], Trajectory]
) -> Iterator[SetupChange]:
    """What the groups were given in clearly different shares. `read` gives a run by its id."""
    shares = [_shares([model for run in runs for model in run.models], len(runs)) for runs in (a, b)]
    if _differ(*shares, min(len(a), len(b))):
        yield SetupChange(what="model", a=_commonest(shares[0]), b=_commonest(shares[1]))
    for what, lines_of in (("prompt", _prompt_lines), ("tools", _tool_lines)):
        known = [[run for run in runs if getattr(run, what) and not run.sampled_out] for runs in (a, b)]
        if not all(known):
            continue
        shares = [_shares([getattr(run, what) for run in runs], len(runs)) for runs in known]
        texts = []
        with suppress(RunNotFound):  # it was removed meanwhile
            for runs, own, other in zip(known, shares, shares[::-1], strict=True):
                typical = max(runs, key=lambda run: own[(value := getattr(run, what))] - other.get(value, 0))
                texts.append([lines_of(read(run.run_id).goal)[:_MAX_LINES] for run in (typical, runs[-1])])
            is_shifted = _differ(*shares, min(map(len, known)))
            # A prompt that names its user differs in every run, so compare what runs share.
            steady = [[line for line in one if line in set(another)] for one, another in texts]
            is_templated = all(max(each.values()) < _MIN_SHIFT for each in shares)
            if is_shifted or (is_templated and steady[0] != steady[1]):
                old, new = (texts[0][0], texts[1][0]) if is_shifted else steady
                lines = islice(difflib.unified_diff(old, new, n=1, lineterm=""), 2, 2 + _MAX_LINES_SHOWN)
                shown = tuple("…" if line.startswith("@@") else line[:_MAX_LINE_LENGTH] for line in lines)
                yield SetupChange(
                    what=what, a=_commonest(shares[0]), b=_commonest(shares[1]), lines=shown[1:]
                )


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
            f"{tool.name}: {tool.description or ''}",
            *([f"{tool.name} takes {to_text(tool.parameters, indent=0)}"] if tool.parameters else []),
        )
    ]
