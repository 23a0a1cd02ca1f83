"""The part of `stopped_well` that finds a run which had its answer and carried on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from otel_trajectory.analysis.calls import arguments_of, as_text, result_of
from otel_trajectory.analysis.grounding.evidence import tokens_in
from otel_trajectory.analysis.grounding.specifics import Weight
from otel_trajectory.analysis.inspection import Finding, Inspection, tokens_of
from otel_trajectory.analysis.phrases import claims_to_be_exhaustive
from otel_trajectory.model.trajectory import CallStep, CostStep, ModelStep, Step, ToolStep

_CALLS_TO_WARN = 5
_CALLS_TO_FAIL = 10
_WORD = re.compile(r"[^\W\u3000-\u9fff]{4,}|(?=([\u4e00-\u9fff]{2}))")


def overrun(inspection: Inspection) -> Iterator[Finding]:
    """Everything in the answer had been seen, and then came more look-ups than had gone before.

    Acts, the user's turns, and look-ups of things that the answer names all count as needed.
    """
    answer, steps = inspection.trajectory.answer, inspection.steps
    if not answer or len(inspection.calls) <= _CALLS_TO_WARN or inspection.lost_content:
        return
    if (known := _answer_known_at(inspection, answer)) is None:
        return
    named = {
        t
        for c in inspection.claims
        if c.place == "answer" and c.source and c.specific.kind in ("identifier", "path", "url")
        for t in tokens_in(c.specific.value)
    }
    asked: set[tuple[str, str]] = set()
    for position, step in enumerate(steps):
        if step.kind in ("user", "approval"):
            known = max(known, position)
        elif isinstance(step, CallStep) and (key := inspection.key(step)) not in asked:
            asked.add(key)
            acts = inspection.acts(step)
            if position > known and (
                acts or (named and not named.isdisjoint(tokens_in(as_text(arguments_of(step)))))
            ):
                known = position
    # The call that words the answer was needed however early it came.
    rest = steps[known + 1 : -1 if isinstance(steps[-1], ModelStep) else None]
    extra = sum(isinstance(step, CallStep) for step in rest)
    if extra < max(_CALLS_TO_WARN, len(inspection.calls) - extra):
        return
    if claims_to_be_exhaustive(answer):
        return
    reason = (
        f"It had all that its answer states at {inspection.where(steps[known])}, "
        f"and took {len(rest):,} more steps{_spending(rest)}."
    )
    yield Finding("fail" if extra >= _CALLS_TO_FAIL else "warn", reason, [steps[known], *rest])


def _answer_known_at(inspection: Inspection, answer: str) -> int | None:
    """The position of the last step that added something to the answer, if that can be told."""
    claims = [c for c in inspection.claims if c.place == "answer" and c.run is inspection.trajectory]
    if any(claim.origin != "source" and claim.specific.weight > Weight.SLIGHT for claim in claims):
        return None  # a total may rest on any number of steps
    if sources := {claim.source.id for claim in claims if claim.source}:
        return max(position for position, step in enumerate(inspection.steps) if step.id in sources)
    goal = inspection.trajectory.goal
    unseen = _words(answer) - _words(f"{goal.task} {goal.system_prompt}")
    known = None
    for position, step in enumerate(inspection.steps):
        if isinstance(step, ToolStep) and step.status == "ok" and unseen:
            text = as_text(result_of(step)).casefold()
            if found := unseen & _words(text):
                known, unseen = position, unseen - found
    return known


def _words(text: str) -> set[str]:
    return {match[1] or match[0] for match in _WORD.finditer(text[:100_000].casefold())}


def _spending(steps: Sequence[Step]) -> str:
    usages = [step.usage for step in steps if isinstance(step, ModelStep | CostStep)]
    cost = sum(usage.cost_usd or 0 for usage in usages)
    tokens = sum(tokens_of(usage) or 0 for usage in usages)
    at_least = "at least " if any(usage.cost_usd is None for usage in usages) else ""
    spent = [f"{at_least}${cost:,.4f}"] * bool(cost) + [f"{tokens:,} tokens"] * bool(tokens)
    return f", which cost {' and '.join(spent)}" if spent else ""
