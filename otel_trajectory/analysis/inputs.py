"""Finds what in a model's input the steps before it do not explain."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, NamedTuple

from otel_trajectory.model.json_values import leaves, parsed, text_or_empty
from otel_trajectory.model.trajectory import (
    InputChange,
    ModelInput,
    ModelStep,
    Step,
    Tool,
    Trajectory,
    Turn,
)

_RECENT = 64  # the most earlier texts that a message is looked for in, which keeps the work linear
_MIN_ADDED = 20  # letters and digits; fewer are a framework's wrapping, such as "Task:"
_INCOMPLETE = ("dropped_attributes", "cut_content", "missing_history", "no_content", "withheld")
_MESSAGES = {
    "system": "a system message",
    "user": "a user message",
    "assistant": "a message from the model",
    "tool": "a tool's result",
}


class InputNote(NamedTuple):
    """Something that a model was or was not sent, which a reader of the steps would not expect.

    `text` is what it was sent, and `before` what one would have expected instead.
    """

    kind: Literal["added", "result", "dropped", "system_prompt", "tools"]
    summary: str
    text: str | None = None
    before: str | None = None


Notes = dict[str, list[InputNote]]


def input_notes(run: Trajectory) -> Notes:
    """The notes of each model step that has any, by its id. Sub-runs' steps are included."""
    incomplete = {step_id for gap in run.gaps if gap.kind in _INCOMPLETE for step_id in gap.steps}
    stories = dict.fromkeys((step.id for step in run.steps), _Story(run))
    inputs = run.inputs(reuse=True)
    notes: Notes = {}
    for step in run.walk():
        story = stories[step.id]
        if step.kind == "model" and step.input:
            whole = next(inputs)[1]
            if found := story.notes_on(step, step.input, whole, is_complete=step.id not in incomplete):
                notes[step.id] = found
        story.add(step)
        if step.kind == "delegation":
            inner = _Story(step.run, story if step.handoff else None)
            stories |= dict.fromkeys((each.id for each in step.run.steps), inner)
    return notes


class _Story:
    """What one agent's goal and steps so far have shown. After a handoff, its predecessor's count too."""

    def __init__(self, run: Trajectory, predecessor: _Story | None = None) -> None:
        goal = run.goal
        self._first = _Setup(goal.system_prompt, None, 0)
        self._setups: dict[str | None, _Setup] = {}
        self._task = goal.task or ""
        self._texts: set[str] = predecessor._texts if predecessor else set()
        self._texts.update(attempt.task or "" for attempt in run.attempts)
        self._texts.update([self._task, *(text_or_empty(turn.content) for turn in goal.history)])
        self._results: dict[str | None, deque[Any]] = predecessor._results if predecessor else {}
        self._sent_results: set[str | None] = set()
        self._called: set[str] = set()  # since the last model step
        self._recent: deque[str] = deque(maxlen=_RECENT)
        self._letters = lru_cache(2 * _RECENT)(_letters)

    def add(self, step: Step) -> None:
        fields = vars(step)  # `getattr` is slow for a field that a model lacks
        contents = [fields.get("message"), fields.get("reasoning")]
        seen = observation.content if (observation := fields.get("observation")) else None
        if step.kind == "model":
            self._called = set()
        elif action := fields.get("action"):
            self._called.add(action.name)
        if (action := fields.get("action")) and action.call_id:
            # What a failed call or a handoff returns is for its framework to put into words.
            is_plain = step.status == "ok" and not (step.kind == "delegation" and step.handoff)
            sharing_id = self._results.setdefault(action.call_id, deque(maxlen=_RECENT))
            sharing_id.append(seen if is_plain else None)
        for content in (*contents, seen, step.error and step.error.message):
            if content is not None:
                self._recent.append(text_or_empty(content))
                self._texts.add(content if isinstance(content, str) else "")

    def notes_on(
        self, step: ModelStep, change: InputChange, whole: ModelInput, *, is_complete: bool
    ) -> list[InputNote]:
        before = self._setups.get(change.base, self._first)
        new = [part for part in change.messages if type(part) is Turn]
        notes = [note for turn in new for note in self._message_notes(turn)]
        # Some producers record only what is new, or little of a call that failed. That shows no change.
        if is_complete and step.status == "ok" and whole.messages and whole.messages[0].role != "tool":
            self._setups[step.id] = _Setup(whole.system_prompt, whole.tools, len(whole.messages))
            notes = [*_setup_notes(before, whole), *notes]
            reworded = sum(turn.role == "tool" and turn.call_id in self._sent_results for turn in new)
            if (dropped := before.length - (len(whole.messages) - len(new)) - reworded) > 0:
                notes.append(InputNote("dropped", f"{_count(dropped, 'earlier message')} no longer sent"))
        else:
            self._setups[step.id] = before._replace(length=0)
        self._sent_results.update(turn.call_id for turn in new if turn.role == "tool" and turn.call_id)
        return notes

    def _message_notes(self, turn: Turn) -> Iterator[InputNote]:
        if turn.role == "tool" and turn.call_id in self._results:
            returned = self._results[turn.call_id]
            if returned[-1] is not None and turn.content not in returned:
                yield from _result_note(turn.content, returned[-1])
        elif (text := text_or_empty(turn.content)) not in self._texts:
            self._texts.add(text)
            # Some frameworks repeat a reply's calls, which are steps, as text.
            is_echo = turn.role == "assistant" and any(name in text for name in self._called)
            if not is_echo and self._is_unexplained(text):
                yield InputNote("added", f"Text that no step gave, in {_MESSAGES[turn.role]}", text)

    def _is_unexplained(self, text: str) -> bool:
        """Whether enough of a text's letters are not those of the task or of a recent step."""
        letters = _letters(text)
        for known in map(self._letters, chain([self._task], reversed(self._recent))):
            if len(letters) < _MIN_ADDED or letters in known:
                return False
            if len(known) >= _MIN_ADDED or len(known) * 2 >= len(letters):
                letters = letters.replace(known, "")
        return len(letters) >= _MIN_ADDED


class _Setup(NamedTuple):
    system_prompt: str | None
    tools: list[Tool] | None  # None before the first call
    length: int


def _setup_notes(before: _Setup, now: ModelInput) -> Iterator[InputNote]:
    if now.system_prompt and now.system_prompt != before.system_prompt:
        yield InputNote("system_prompt", "The system prompt changed", now.system_prompt, before.system_prompt)
    elif before.system_prompt and not now.system_prompt and before.tools is not None:
        yield InputNote("system_prompt", "No system prompt was sent", None, before.system_prompt)
    if before.tools is not None and now.tools is not before.tools:
        old, new = ({tool.name: tool for tool in tools} for tools in (before.tools, now.tools))
        changes = {
            "added": [name for name in new if name not in old],
            "removed": [name for name in old if name not in new],
            "redefined": [name for name in new if old.get(name, new[name]) != new[name]],
        }
        if listed := "; ".join(f"{how} {', '.join(names)}" for how, names in changes.items() if names):
            yield InputNote("tools", f"The tools changed: {listed}")


def _result_note(sent: Any, returned: Any) -> Iterator[InputNote]:
    """A note if the model was not sent all the values that a tool returned. Other notation is no change."""
    text, letters = text_or_empty(sent), _letters(sent)
    if _letters(returned) not in letters and not _in_order(_values(returned), letters):
        full = text_or_empty(returned)
        if len(text) < len(full):
            summary = f"A result was trimmed from {len(full):,} to {_count(len(text), 'character')}"
        else:
            summary = "A result was changed before it was sent"
        yield InputNote("result", summary, text, full)


def _values(content: Any) -> Iterator[str]:
    content = parsed(content) if isinstance(content, str) else content
    # Python and JSON write flags and nulls differently, and 1.0 may be written as 1.
    values = (value for _, value in leaves(content) if isinstance(value, str) or type(value) is int)
    return map(_letters, values)


def _in_order(parts: Iterable[str], letters: str) -> bool:
    """Whether each part is in the text. Each search starts where the last ended, so order makes it linear."""
    reached = 0
    for part in parts:
        if (reached := letters.find(part, reached)) < 0 and (reached := letters.find(part)) < 0:
            return False
    return True


def _letters(content: Any) -> str:
    """A value's letters and digits, which are the same however it is quoted, escaped or spaced."""
    if isinstance(content, str) and content[:1] in ("{", "[", '"'):
        content = parsed(content)
    text = text_or_empty(content).replace("\\n", "").replace("\\t", "").replace("\\r", "")
    return "".join(filter(str.isalnum, text))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
