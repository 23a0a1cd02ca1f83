"""Which labels say that a run's result was wrong."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from otel_trajectory.model.query import facet_text

_FAILING_WORDS = frozenset({"fail", "failed", "failure", "incorrect", "wrong", "bad"})
# A zero or a "no" is bad news only under these names: `toxicity=0` and `reviewed=false` are not failures.
_OUTCOME_NAMES = frozenset({"outcome", "correct", "correctness", "success", "passed", "reward"})
_NEGATIVE_WORDS = frozenset({"false", "no", "0", "0.0"})


def label_value(text: str) -> Any:
    """A number or a flag where that loses nothing: `0.8` is a number, and `1.10` and `007` stay text.

    Empty text is `None`, which removes a label.
    """
    with suppress(msgspec.DecodeError):
        value = msgspec.json.decode(text, type=bool | int | float)
        if facet_text(value) == text:
            return value
    return text or None


def failing_labels(labels: Mapping[str, Any]) -> list[str]:
    """The names, sorted, of the labels that say the result was wrong."""
    return sorted(name for name, value in labels.items() if _is_failing(name, value))


def has_failing_label(labels: Mapping[str, Any]) -> bool:
    return bool(failing_labels(labels))


def _is_failing(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    return word in _FAILING_WORDS or (word in _NEGATIVE_WORDS and name.lower() in _OUTCOME_NAMES)
