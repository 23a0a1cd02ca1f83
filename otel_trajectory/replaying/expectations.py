"""What a case expects of a replay, and what export can work out of that from a failed run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, field_validator

from otel_trajectory.analysis.calls import without_digests
from otel_trajectory.analysis.outcome import bad_labels, failed_tasks, reviewed_outcome
from otel_trajectory.model.json_values import canonical_arguments
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Action, CallStep, Reason, Trajectory
from otel_trajectory.replaying.bindings import PseudonymBindings
from otel_trajectory.replaying.matching import has_arguments, shown_call
from otel_trajectory.replaying.policy import CallPattern

_QUOTED = re.compile(r""""([^"]{3,})"|“([^”]{3,})”|(?<!\w)'([^']{3,})'(?!\w)""")
_CODE_NAME = re.compile(r"`([\w.-]+)(?:\(\))?`|\b(\w+_\w+)")


class Expectation(BaseModel, extra="forbid"):
    """What a replay must do to pass. It is meant to be edited.

    The replay must not be stopped, must end with a reason in `termination`, and must fail no check but those
    in `may_fail`. Its answer must have each text of `answer_contains` and none of `answer_lacks`. It must
    make each of `calls` and none of `no_calls`. A call is a tool's name, or `{"tool": "refund", "arguments":
    {"order_id": "A-17"}}` for any call with at least those arguments. With `same_path`, it must take the
    recorded path.

    Export fills `no_calls` from the step that a reviewer marked, `answer_lacks` from what their note quotes
    of the answer, and `calls` from an unused tool that the note names. Those are guesses, so read them.
    """

    termination: list[Reason] = ["goal_achieved"]
    may_fail: list[str] = []
    """Checks whose failure is accepted."""
    answer_contains: list[str] = []
    answer_lacks: list[str] = []
    """In any case and with any punctuation."""
    calls: list[CallPattern] = []
    no_calls: list[CallPattern] = []
    questions: list[str] = []
    """A judge must answer yes to each."""
    same_path: bool = False

    @field_validator("calls", "no_calls", mode="before")
    @classmethod
    def _names_as_patterns(cls, given: Any) -> Any:
        return [{"tool": c} if isinstance(c, str) else c for c in given] if isinstance(given, list) else given


def expectation_of(run: Trajectory, verdicts: Iterable[Verdict]) -> Expectation:
    """A run that was interrupted, as for an approval, may be so again. Any other should reach its goal."""
    expect = Expectation()
    if run.termination is not None and run.termination.reason in ("interrupted", "unknown"):
        expect.termination = ["goal_achieved", run.termination.reason]
    if reviewed_outcome(run):  # a person outranks the checks
        expect.may_fail = [verdict.check for verdict in verdicts if verdict.verdict == "fail"]
    calls = [step for step in run.walk() if isinstance(step, CallStep) and step.status != "not_run"]
    unused = {tool.name for tool in run.goal.tools} - {action.name for action in calls_in(run)}
    for label in bad_labels(run):
        marked = (s for s in calls if label.step is not None and label.step in (s.id, s.requested_by))
        # A call that failed may have been the right one to make.
        expect.no_calls += [_pattern_of(s.action) for s in marked if s.action and s.status != "failed"]
        quoted = ("".join(groups) for groups in _QUOTED.findall(label.comment or ""))
        expect.answer_lacks += [text for text in quoted if _has_words(run.answer or "", text)]
        named = dict.fromkeys("".join(groups) for groups in _CODE_NAME.findall(label.comment or ""))
        expect.calls += [CallPattern(tool=name) for name in named if name in unused]
    return expect


def _pattern_of(action: Action) -> CallPattern:
    """Without prose, which a model words anew each time that it makes the same mistake."""
    given = action.arguments if isinstance(action.arguments, dict) else {}
    exact = {name: value for name, value in given.items() if " " not in canonical_arguments({"": value})}
    return CallPattern(tool=action.name, arguments=exact)


def calls_in(run: Trajectory) -> list[Action]:
    """The calls that the agent made, without those that were denied or never reached."""
    return [s.action for s in run.walk() if isinstance(s, CallStep) and s.action and s.status != "not_run"]


def wrong_ending(expect: Expectation, run: Trajectory) -> list[str]:
    stops = [
        stop
        for stop in (*failed_tasks(run), run.termination)
        if not stop or stop.reason not in expect.termination
    ]
    described = (
        filter(None, [stop.reason, stop.cause, stop.message]) if stop else ["no ending"] for stop in stops
    )
    return [
        f"It ended in {': '.join(parts)}; expected {' or '.join(expect.termination)}." for parts in described
    ]


def unmet(
    expect: Expectation, answer: str, calls: list[Action], bindings: PseudonymBindings
) -> Iterator[str]:
    """A sentence for each expectation of the answer and of the calls that does not hold."""

    def redacted(text: str) -> str:
        return without_digests(bindings.redacted(text))

    def matching(pattern: CallPattern) -> Iterator[Action]:
        named = (call for call in calls if call.name == pattern.tool)
        return (call for call in named if has_arguments(pattern.arguments, call.arguments, bindings))

    answer = without_digests(answer)
    for text in expect.answer_contains:
        if text not in answer and redacted(text) not in answer:
            yield f"Its answer lacks {text!r}."
    for text in expect.answer_lacks:
        if _has_words(answer, text) or _has_words(answer, redacted(text)):
            yield f"Its answer has {text!r}."
    for pattern in expect.calls:
        if not any(matching(pattern)):
            yield f"It did not call {shown_call(pattern.tool, canonical_arguments(pattern.arguments))}."
    for pattern in expect.no_calls:
        if call := next(matching(pattern), None):
            yield f"It called {shown_call(call.name, canonical_arguments(call.arguments))}."


def _has_words(text: str, wanted: str) -> bool:
    whole, part = (" ".join(re.findall(r"\w+", each.casefold())) for each in (text, wanted))
    return part in whole if part else wanted in text
