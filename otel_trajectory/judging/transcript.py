"""The one rendering of a run that judges read, and the search for a quotation in it.

It never holds labels or attributes, which may give the outcome away.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from otel_trajectory.analysis.checks.runner import BUILT_IN, check
from otel_trajectory.analysis.inputs import InputNote, input_notes
from otel_trajectory.analysis.rewording import UNSPACED
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.judging.passages import Shortener, as_text, values_in
from otel_trajectory.model.json_values import digest, to_json
from otel_trajectory.model.trajectory import CallStep, Quotation, Step, Trajectory
from otel_trajectory.settings import Settings

GOAL, END = "goal", "end"
BYTES_PER_TOKEN = 3  # few enough for code and for scripts other than Latin

_WHOLE_UP_TO = 30_000  # characters
_SHARE_KEPT = 0.3  # of the passages that may be cut, in a longer run
_MIN_PASSAGE = 300
_LAST_STEPS = 4  # which show how the run came out, and so are cut much less
_OUTLINE_LENGTH = 120
_MIN_QUOTE = 4
_MIN_MARK = 4
_WORDS = re.compile(r"(?:[-+](?=\d))?\w+")
_JOINED = re.compile(f"[{UNSPACED}\uac00-\ud7af]")  # a word may begin or end at any of these
_WORDS_OF_TITLE = re.compile(r"[\w:-]+")  # an agent's name stands inside our note, and must not end it
_ESCAPE = re.compile(r"\\+[nrt]")
_ELLIPSIS = re.compile(r"\.\.\.|…")
_EVENT_FIELDS = {"name", "decision", "allowed", "attributes"}
_NOTES = {
    "added": "the application also sent",
    "result": "a result was sent only as",
    "dropped": "history was dropped",
    "system_prompt": "the instructions became",
    "tools": "the tools changed",
}


class _Passage(NamedTuple):
    caption: str
    text: str
    may_cut: bool = False


class _Section(NamedTuple):
    """The goal, one step or the end. `number` is how a judge cites it."""

    number: str
    title: str
    passages: list[_Passage]
    step_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(passage.text for passage in self.passages)


class JudgedTranscript:
    """A run as text. Our own words in it carry a mark that is nowhere in its content."""

    def __init__(self, run: Trajectory, settings: Settings) -> None:
        self.run, self._settings = run, settings
        self.content = content_digest(run)
        notes = input_notes(run)
        askers = {step.requested_by for step in run.walk() if isinstance(step, CallStep)}
        steps = [
            _step_section(n, step, notes.get(step.id, []), step.id in askers) for n, step in run.numbered()
        ]
        self._sections = {each.number: each for each in (_goal_section(run), *steps, _end_section(run))}
        whole = to_json(list(self._sections.values()))
        marks = (f"§{digest(whole)[:length]}" for length in count(_MIN_MARK))
        self.mark = next(mark for mark in marks if mark not in whole)

    def parts(self, window: int) -> list[str]:
        """The whole text or, if that is more than `window` tokens, several that together hold every step."""
        goal, *steps, end = self._rendered(sharing=True)
        room = window * BYTES_PER_TOKEN
        if _size(whole := "\n".join([goal, *steps, end, *self._findings()])) <= room:
            return [whole]
        goal, *steps, end = self._rendered(sharing=False)  # a part cannot point to what another shows
        if max(_size(goal), _size(end)) > room // 6:
            steps = [goal, *steps, end]
        frame = [self._clipped(text, room // 6) for text in (goal, self._outline(), end)]
        stretches = list(self._stretches(steps, room - sum(map(_size, frame)) - 200))
        return [
            "\n".join([*frame, self.note(f"part {number} of {len(stretches)}, in full"), stretch])
            for number, stretch in enumerate(stretches, 1)
        ]

    def abridged(self, tokens: int) -> str:
        """The start and the end of the text, in about this many tokens."""
        return self._clipped("\n".join(self._rendered(sharing=True)), tokens * BYTES_PER_TOKEN)

    def find(self, number: str, quote: str, *, to_blame: bool = False) -> Quotation | None:
        """The quotation as evidence, if its whole words are in that step. An ellipsis may stand for some.

        The goal is no fault of the agent's, so it cannot be the step `to_blame`.
        """
        section = self._sections.get(number.lower().removeprefix("step").strip())
        own_words = re.sub(rf"\[{self.mark} [^\]]*\]", "…", quote)  # our notes prove nothing
        fragments = [words for fragment in _ELLIPSIS.split(own_words) if (words := _words(fragment))]
        if section is None or not fragments or (to_blame and section.number == GOAL):
            return None
        is_whole = any(fragments == [_words(passage.text)] for passage in section.passages)
        is_telling = is_whole or min(map(_size, fragments)) >= _MIN_QUOTE
        if not (is_telling and _in_order(fragments, _words(section.text))):
            return None
        return Quotation(step=section.step_id, quote=quote)

    def note(self, words: str) -> str:
        return f"[{self.mark} {words}]"

    def _rendered(self, *, sharing: bool) -> Iterator[str]:
        sections = list(self._sections.values())
        shortener = Shortener(self.note, self._values_used)
        for position, section in enumerate(sections):
            place = section.number if section.step_id is None else f"step {section.number}"
            limit = self._limit and self._limit * (8 if position >= len(sections) - 1 - _LAST_STEPS else 1)
            lines = [self.note(f"{place} {' '.join(_WORDS_OF_TITLE.findall(section.title))[:80]}".strip())]
            for caption, text, may_cut in section.passages:
                shortener = shortener if sharing else Shortener(self.note, self._values_used)
                shown = shortener.shorten(text, place, limit if may_cut else None)
                lines.append(f"{self.note(caption)} {shown}" if caption else shown)
            if section.passages or section.title != "model":  # a model's calls are steps of their own
                yield "\n".join(lines)

    @cached_property
    def _limit(self) -> int | None:
        """The length to which passages are cut, so that the longest lose the most. A short run has none."""
        passages = [passage for section in self._sections.values() for passage in section.passages]
        lengths = sorted(len(passage.text) for passage in passages if passage.may_cut)
        fixed = sum(len(passage.text) for passage in passages) - sum(lengths)
        room = max(_WHOLE_UP_TO - fixed, _WHOLE_UP_TO // 2, int(sum(lengths) * _SHARE_KEPT))
        for done, length in enumerate(lengths):
            if length * (len(lengths) - done) > room:
                return max(room // (len(lengths) - done), _MIN_PASSAGE)
            room -= length
        return None

    @cached_property
    def _values_used(self) -> frozenset[str]:
        actions = (step.action for step in self.run.walk() if isinstance(step, CallStep) and step.action)
        acted_on = (to_json(action.arguments) for action in actions if action.irreversible)
        return values_in([self.run.answer or "", *acted_on])

    def _findings(self) -> Iterator[str]:
        numbers = {section.step_id: section.number for section in self._sections.values()}
        for verdict in check(self.run, list(BUILT_IN), settings=self._settings):
            if verdict.verdict in ("fail", "warn") and verdict.same_as is None:
                steps = ", ".join(numbers[step] for step in verdict.steps[:8] if step in numbers) or END
                yield f"{self.note(f'a rule suspects, at {steps}')} {verdict.reason}"

    def _outline(self) -> str:
        lines = [self.note("outline of the whole run, with only the opening of each step")]
        for section in list(self._sections.values())[1:-1]:
            opening = " ".join(f"{section.title}: {section.text[:_OUTLINE_LENGTH]}".split())
            lines.append(f"{self.note(section.number)} {opening}")
        return "\n".join(lines)

    def _clipped(self, text: str, room: int) -> str:
        if len(data := text.encode()) <= room:
            return text
        start, end = (piece.decode(errors="ignore") for piece in (data[: room // 2], data[-room // 2 :]))
        return f"{start}\n{self.note('cut')}\n{end}"

    def _stretches(self, steps: list[str], room: int) -> Iterator[str]:
        """Consecutive steps that fit in `room` bytes. A larger step is split, under one heading."""
        stretch: list[str] = []
        size = 0
        for step in steps:
            heading, _, body = step.partition("\n")
            width = max(len(body) if _size(step) <= room else room // 5, 1)  # a character is up to 4 bytes
            for start in range(0, len(body) or 1, width):
                piece = f"{heading}\n{body[start : start + width]}"
                if stretch and size + _size(piece) > room:
                    yield "\n".join(stretch)
                    stretch, size = [], 0
                stretch.append(piece)
                size += _size(piece) + 1
        yield "\n".join(stretch)


def _goal_section(run: Trajectory) -> _Section:
    goal = run.goal
    tools = [
        f"{tool.name}{' (irreversible)' * tool.irreversible}: {tool.description or ''} "
        + (as_text(tool.parameters) if tool.parameters else "")
        for tool in goal.tools
    ]
    history = [
        (f"earlier, {turn.role}", [turn.content, *([call.name, call.arguments] for call in turn.tool_calls)])
        for turn in goal.history
    ]
    passages = [
        *_passages("instructions", goal.system_prompt),
        *_passages("tools", "\n".join(tools)),
        *(
            each
            for caption, values in history
            for v in values
            for each in _passages(caption, v, may_cut=True)
        ),
        *_passages("task", goal.task),
        *(each for a in run.attempts for each in _passages(f"task from attempt {a.number}", a.task)),
    ]
    return _Section(GOAL, f"on {run.started_at:%A %Y-%m-%d %H:%M} UTC" if run.started_at else "", passages)


def _step_section(number: str, step: Step, notes: list[InputNote], asks: bool) -> _Section:
    speaker = [f"by {step.agent}"] if step.kind == "model" and step.agent else []
    title = [step.kind, *speaker, *([f"in attempt {step.attempt}"] if step.attempt > 1 else [])]
    passages = [
        each
        for note in notes
        for each in _passages(
            f"before this call: {_NOTES[note.kind]}", note.text or note.summary, may_cut=True
        )
    ]
    if isinstance(step, CallStep):
        if action := step.action:
            title += ["irreversible"] * action.irreversible
            called = f"{action.name} {as_text(action.arguments or {})}"
            passages += _passages("", called, may_cut=not action.irreversible)
        if step.kind == "delegation":
            passages += _passages("sub-agent", step.run.agent) + _passages("its task", step.run.goal.task)
            passages += _passages("its instructions", step.run.goal.system_prompt, may_cut=True)
            if not (step.observation and step.observation.content == step.run.answer):
                passages += _passages("its answer", step.run.answer)
            if (stop := step.run.termination) and stop.reason not in ("goal_achieved", "unknown"):
                passages += _passages("it stopped by", ": ".join(filter(None, [stop.reason, stop.cause])))
    elif step.kind == "model":
        passages += _passages("thinking", step.reasoning, may_cut=True)
        passages += _passages("said" if passages else "", step.message, may_cut=asks)
        passages += _passages("answered", step.answer_call and step.answer_call.arguments)
    else:
        details = step.model_dump(mode="json", include=_EVENT_FIELDS, exclude_defaults=True)
        passages += _passages("", details or None) + _passages("", getattr(step, "message", None))
    if observation := getattr(step, "observation", None):
        passages += _passages("result", observation.content, may_cut=True)
    if step.error and not observation:
        passages += _passages("error", ": ".join(filter(None, dict(step.error).values())), may_cut=True)
    return _Section(number, " ".join([*title, *[step.status] * (step.status != "ok")]), passages, step.id)


def _end_section(run: Trajectory) -> _Section:
    stop = run.termination
    title: str = stop.reason if stop else "still running"
    # Reading "goal_achieved" would sway a judge, and it means only that the agent stopped by itself.
    if title in ("goal_achieved", "unknown"):
        title = ""
    passages = _passages("stopped by", stop and ": ".join(filter(None, [stop.cause, stop.message])))
    passages += _passages("final answer", run.answer)
    missing = [gap.message for gap in run.gaps if gap.kind not in ("no_usage", "unpriced_model")]
    return _Section(END, title, passages + _passages("missing from this record", "\n".join(missing)))


def _passages(caption: str, value: Any, *, may_cut: bool = False) -> list[_Passage]:
    return [] if value is None or value == "" else [_Passage(caption, as_text(value), may_cut)]


def _words(text: str) -> str:
    """A text's words alone, since a model that copies faithfully may still change quotes, spacing or case."""
    return " ".join(_WORDS.findall(unicodedata.normalize("NFKC", _ESCAPE.sub(" ", text)).casefold()))


def _in_order(fragments: list[str], text: str) -> bool:
    text, reached = f" {text} ", 0
    for fragment in fragments:
        before, after = ("" if _JOINED.match(edge) else " " for edge in (fragment[0], fragment[-1]))
        if (found := text.find(before + fragment + after, reached)) < 0:
            return False
        reached = found + len(fragment)
    return True


def _size(text: str) -> int:
    return len(text.encode())
