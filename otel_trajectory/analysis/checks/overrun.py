"""The part of `stopped_well` that finds a run which had its answer and carried on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from otel_trajectory.analysis.calls import as_text, result_of
from otel_trajectory.analysis.grounding.evidence import tokens_in
from otel_trajectory.analysis.grounding.knowledge import Claim
from otel_trajectory.analysis.grounding.specifics import Weight
from otel_trajectory.analysis.inspection import Finding, Inspection, listed, tokens_of
from otel_trajectory.analysis.phrases import claims_to_be_exhaustive
from otel_trajectory.model.trajectory import CallStep, CostStep, ModelStep, Step, ToolStep

_CALLS_TO_WARN = 5
_CALLS_TO_FAIL = 10
_SHARE_OF_OWN_WORDS = 0.6  # an answer with more is a summary or a judgement, which may rest on any step
_THINGS = ("identifier", "path", "url")
_WORD = re.compile(r"[^\W_\u3000-\u9fff]{4,}|(?=([\u4e00-\u9fff]{2}))")


def overrun(inspection: Inspection) -> Iterator[Finding]:
    """The answer had been said or seen, and then came more calls than had gone before."""
    answer, steps = inspection.trajectory.answer, inspection.steps
    if not answer or len(inspection.calls) <= _CALLS_TO_WARN or inspection.lost_content:
        return
    if (needed := _last_needed(answer, inspection)) is None:
        return
    # The call that words the answer was needed however early it came.
    rest = steps[needed + 1 : -1 if isinstance(steps[-1], ModelStep) else None]
    extra = sum(isinstance(step, CallStep) for step in rest)
    if extra >= max(_CALLS_TO_WARN, len(inspection.calls) - extra):
        reason = (
            f"It had all that its answer states at {inspection.where(steps[needed])}, "
            f"and took {len(rest):,} more steps{_spending(rest)}."
        )
        yield Finding("fail" if extra >= _CALLS_TO_FAIL else "warn", reason, [steps[needed], *rest])


def _last_needed(answer: str, inspection: Inspection) -> int | None:
    """The position of the last step that the answer needed, if that can be told.

    Acts, the user's turns, and a first look-up of each thing that the answer names all count as needed.
    """
    claims = [
        claim for claim in inspection.claims if claim.place == "answer" and claim.run is inspection.trajectory
    ]
    needed = _first_said(answer, inspection.steps[:-1])
    if needed is None and not claims_to_be_exhaustive(answer):
        needed = _last_seen(answer, claims, inspection)
    if needed is None:
        return None
    things = (claim.specific for claim in claims if claim.source)
    unvisited = {token for each in things if each.kind in _THINGS for token in tokens_in(each.value)}
    asked: set[tuple[str, str]] = set()
    for position, step in enumerate(inspection.steps):
        if step.kind in ("user", "approval"):
            needed = max(needed, position)
        elif isinstance(step, CallStep) and (key := inspection.key(step)) not in asked:
            asked.add(key)
            visited = unvisited.intersection(tokens_in(key[1]))
            unvisited -= visited
            if visited or inspection.acts(step):
                needed = max(needed, position)
    return needed


def _first_said(answer: str, steps: Sequence[Step]) -> int | None:
    if len(words := answer.strip(" \n.。")) > 8:
        for position, step in enumerate(steps):
            if isinstance(step, ModelStep) and words in (step.message or ""):
                return position
    return None


def _last_seen(answer: str, claims: list[Claim], inspection: Inspection) -> int | None:
    """Where the last of the answer's specifics, or failing those of its words, was first observed."""
    if any(claim.origin != "source" and claim.specific.weight > Weight.SLIGHT for claim in claims):
        return None  # a total may rest on any number of steps
    if sources := {claim.source.id for claim in claims if claim.source}:
        return max(position for position, step in enumerate(inspection.steps) if step.id in sources)
    goal = inspection.trajectory.goal
    words = _words(answer) - _words(f"{goal.task} {goal.system_prompt}")
    unseen = set(words)
    last = None
    for position, step in enumerate(inspection.steps):
        if not (unseen and isinstance(step, ToolStep) and step.status == "ok"):
            continue
        if found := unseen & _words(as_text(result_of(step))):
            last = position
            unseen -= found
    return last if len(unseen) <= _SHARE_OF_OWN_WORDS * len(words) else None


def _words(text: str) -> set[str]:
    return {match[1] or match[0] for match in _WORD.finditer(text.casefold())}


def _spending(steps: Sequence[Step]) -> str:
    usages = [step.usage for step in steps if isinstance(step, ModelStep | CostStep)]
    cost = sum(usage.cost_usd or 0 for usage in usages)
    tokens = sum(tokens_of(usage) or 0 for usage in usages)
    at_least = "at least " if any(usage.cost_usd is None for usage in usages) else ""
    spent = {f"{at_least}${cost:,.4f}": cost, f"{tokens:,} tokens": tokens}
    known = listed(words for words, amount in spent.items() if amount)
    return f", which cost {known}" if known else ""
