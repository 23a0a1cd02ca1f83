"""What the name and value of a label plainly say."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import msgspec

from otel_trajectory.model.json_values import to_text

OUTCOME = "outcome"
"""The label by which a reviewer says whether a run's result was right."""


def _sides(good: str, bad: str) -> dict[str, bool]:
    return dict.fromkeys(good.split(), True) | dict.fromkeys(bad.split(), False)


_VALUES = _sides(
    "pass passed success correct good helpful thumbs_up 👍",
    "fail failed failure incorrect wrong bad unhelpful not_helpful thumbs_down 👎",
)
# These are good or bad only under a name that says so: `reviewed=false` and `trend=down` are no complaints.
_ANSWERS = _sides("true yes 1 1.0 +1", "false no 0 0.0 -1 -1.0")
_OPINIONS = _sides("up positive like liked right satisfied", "down negative dislike disliked dissatisfied")
_NAMES = _sides(
    "outcome correct correctness success passed reward resolved solved accurate helpful helpfulness useful "
    "relevant grounded faithful polite safe satisfied liked feedback thumb thumbs thumbs_up vote",
    "wrong incorrect unhelpful hallucination hallucinated toxic toxicity harmful unsafe rude complaint "
    "thumbs_down",
)
_SCALES = frozenset({"score", "rating"})
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def is_good(name: str, value: Any) -> bool | None:
    """Whether a label in an everyday form, such as `thumbs=down`, is good. `None` if it does not say."""
    said = re.sub("[ -](?=[a-z])", "_", str(value).strip().lower())
    if said in _VALUES:
        return _VALUES[said]
    words = [word.lower() for word in _WORD.findall(name)] or [""]
    on_a_scale = words[-1] in _SCALES
    if on_a_scale and len(words) > 1:
        words.pop()
    # The last word says what a label is: `user_feedback` is feedback, and `feedback_requested` is not.
    wanted = True if words[-1] in _SCALES else _NAMES.get("_".join(words[-2:]), _NAMES.get(words[-1]))
    if wanted is None:
        return None
    if said in _OPINIONS:
        return _OPINIONS[said] if wanted else None
    if said not in _ANSWERS or (on_a_scale and said.startswith("1")):  # 1 may be the best or the worst
        return None
    return _ANSWERS[said] == (wanted != ("not" in words))


def label_value(text: str) -> Any:
    """A label's text as a number or a flag where that loses nothing: `0.8`, but not `1.10` or `007`.

    Empty text is `None`, which removes a label.
    """
    with suppress(msgspec.DecodeError):
        value = msgspec.json.decode(text, type=bool | int | float)
        if to_text(value) == text:
            return value
    return text or None
