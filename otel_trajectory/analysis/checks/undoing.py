"""The part of `irreversible_justified` that finds an action undone later in the run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from otel_trajectory.analysis.calls import arguments_of, as_text, name_of, result_of
from otel_trajectory.analysis.grounding.arguments import identifiers_passed
from otel_trajectory.analysis.grounding.evidence import tokens_in
from otel_trajectory.analysis.inspection import Finding, Inspection
from otel_trajectory.analysis.phrases import name_words, vocabulary
from otel_trajectory.model.trajectory import CallStep, UserStep

_UNDOING_ANYTHING = vocabulary("undo revert reverse rollback void recall retract 撤销 撤回 回滚")
_MAKING = "create add insert book reserve place schedule issue buy purchase 创建 预订 下单"
_OPPOSITES = {
    verb: vocabulary(opposites)
    for verbs, opposites in (
        (_MAKING, "cancel delete remove 取消 删除"),
        ("charge pay capture 支付 扣款", "refund cancel 退款"),
        ("delete remove drop archive 删除", "restore recover recreate 恢复"),
        ("cancel close 取消", "reinstate reopen restore 恢复"),
        ("refund transfer send", "cancel"),
        ("grant", "revoke"),
    )
    for verb in verbs.split()
}
_ACTS_COMPARED = 10


class _Act(NamedTuple):
    call: CallStep
    position: int
    given: set[str]
    subjects: set[str]
    """The tokens of its arguments and of its result."""


def undone(inspection: Inspection) -> Iterator[Finding]:
    """A later call whose name is the opposite of an action's, on nothing but what that action was about."""
    acts_on: dict[str, list[_Act]] = defaultdict(list)
    last_turn = -1
    for position, step in enumerate(inspection.steps):
        if isinstance(step, UserStep):
            last_turn = position
        if not isinstance(step, CallStep) or step.status != "ok":
            continue
        targets = identifiers_passed(arguments_of(step)) if acts_on else frozenset()
        for act in min((acts_on[target] for target in targets), key=len, default=[])[-_ACTS_COMPARED:]:
            if targets <= act.subjects and _undoes(step, targets, act):
                reason = (
                    f"{name_of(act.call)} was undone by {name_of(step)} ({inspection.where(act.call, step)})."
                )
                yield Finding("warn" if last_turn > act.position else "fail", reason, [act.call, step])
        if inspection.is_irreversible(step):
            given = set(tokens_in(inspection.key(step)[1]))
            act = _Act(step, position, given, given.union(tokens_in(as_text(result_of(step)))))
            for subject in act.subjects:
                acts_on[subject].append(act)


def _undoes(call: CallStep, targets: frozenset[str], act: _Act) -> bool:
    later, earlier = set(name_words(name_of(call))), set(name_words(name_of(act.call)))
    opposites = {opposite for verb in earlier for opposite in (f"un{verb}", *_OPPOSITES.get(verb, ()))}
    verbs = later & (opposites | _UNDOING_ANYTHING) - earlier
    # `cancel_order` does not undo `add_note` on the same order, unless it is given the note's own id.
    same_thing = (
        later == verbs or "refund" in verbs or not later.isdisjoint(earlier) or not targets <= act.given
    )
    return bool(verbs) and same_thing
