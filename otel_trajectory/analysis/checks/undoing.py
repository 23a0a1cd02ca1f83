"""The part of `irreversible_justified` that finds an action undone later in the run."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator

from otel_trajectory.analysis.calls import arguments_of, leaves, name_of, parsed, result_of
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
        ("refund", "cancel recharge"),
        ("transfer send", "cancel"),
        ("grant", "revoke"),
    )
    for verb in verbs.split()
}


def undone(inspection: Inspection) -> Iterator[Finding]:
    """A later call whose name is the opposite of an action's, on nothing but what that action was about."""
    # For each irreversible tool, where it acted on each token of its arguments and results.
    acts: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    last_turn = -1
    for position, step in enumerate(inspection.steps):
        if isinstance(step, UserStep):
            last_turn = position
        if not isinstance(step, CallStep) or step.status != "ok":
            continue
        for tool, places in acts.items():
            if not _undoing_verbs(name_of(step), tool):
                continue
            targets = identifiers_passed(arguments_of(step)) or _tokens(arguments_of(step))
            if not (shared := set.intersection(*(places[target] for target in targets))):
                continue
            act = inspection.steps[max(shared)]
            if isinstance(act, CallStep) and _is_about_the_same_thing(step, targets, act):
                reason = f"{tool} was undone by {name_of(step)} ({inspection.where(act, step)})."
                yield Finding("warn" if last_turn > max(shared) else "fail", reason, [act, step])
        if inspection.is_irreversible(step):
            for token in _tokens([arguments_of(step), parsed(result_of(step))]):
                acts[name_of(step)][token].add(position)


def _tokens(value: object) -> frozenset[str]:
    """The tokens of its values, and the empty one, by which a bare `rollback()` matches any action."""
    return frozenset(["", *tokens_in(" ".join(str(leaf) for _, leaf in leaves(value)))])


@functools.lru_cache(maxsize=4096)
def _undoing_verbs(later: str, earlier: str) -> frozenset[str]:
    """The words of the later tool's name that are opposites of the earlier one's."""
    words = name_words(earlier)
    opposites = {opposite for verb in words for opposite in (f"un{verb}", *_OPPOSITES.get(verb, ()))}
    return (_UNDOING_ANYTHING | opposites).intersection(name_words(later)).difference(words)


def _is_about_the_same_thing(call: CallStep, targets: frozenset[str], act: CallStep) -> bool:
    """`cancel_order` does not undo `add_note` on the same order, unless it is given the note's own id."""
    verbs = _undoing_verbs(name_of(call), name_of(act))
    nouns = set(name_words(name_of(call))) - verbs
    if not nouns or "refund" in verbs or not nouns.isdisjoint(name_words(name_of(act))):
        return True
    return not targets <= _tokens(arguments_of(act))
