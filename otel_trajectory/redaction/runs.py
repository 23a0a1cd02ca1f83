"""Redacts a batch of records or spans so that what one of them gives away goes from the rest of its run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec

from otel_trajectory.redaction import known_values, scanner
from otel_trajectory.redaction.values import RedactionPolicy

Item = TypeVar("Item")
RunIds = tuple[str | None, str | None]
"""A run id and a trace id, as far as an item has them."""


def redact_by_run(
    items: Sequence[Item],
    ids: Sequence[RunIds],
    suspects: Iterable[int],
    redact: Callable[[Item, RedactionPolicy], Item],
    policy: RedactionPolicy,
) -> list[Item]:
    """The items with those at `suspects` redacted, and then any that hold a value known to their run."""
    result = list(items)
    policies: dict[RunIds, RedactionPolicy] = {}
    redacted_at: dict[int, int] = {}
    for index in suspects:
        redacted_at[index] = known_values.changes()
        if ids[index] not in policies:
            policies[ids[index]] = policy.in_run(*ids[index])
        result[index] = redact(result[index], policies[ids[index]])
    if not known_values.changes():
        return result
    # Those with a run id come first, because they tie a trace to what its run knows.
    distinct = sorted(set(ids), key=lambda pair: pair[0] is None)
    if not (policies := {pair: policy.in_run(*pair) for pair in distinct if policy.known_values(*pair)}):
        return result
    for index, pair in enumerate(ids):
        is_current = redacted_at.get(index) == known_values.changes()
        if not is_current and (own := policies.get(pair)) and _may_hold_known(result[index], own):
            result[index] = redact(result[index], own)
    return result


def _may_hold_known(item: object, policy: RedactionPolicy) -> bool:
    try:
        return policy.content.may_hold_known(msgspec.json.encode(item).decode())
    except scanner.UNENCODABLE:
        return True
