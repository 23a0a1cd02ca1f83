"""A run told as a story on the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.model.verdict import Verdict
from otel_trajectory.rendering import facts, wording
from otel_trajectory.rendering.links import trace_links
from otel_trajectory.rendering.outline import AttemptBreak, Outline, SubrunEnd
from otel_trajectory.rendering.steps import StepView
from otel_trajectory.rendering.text import one_line, paint, reading_width, width, wrap
from otel_trajectory.settings import Settings

_LINES_SHOWN = 6
_LINES_OF_GOAL_AND_ANSWER = 30
_STEPS_NAMED = 8
_DEEPEST_INDENT = 8
_LABEL_WIDTH = 10
_WORD_WIDTH = 8
_TONE_COLOURS = {
    "plain": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "red",
    "irreversible": "magenta",
}
_PART_COLOURS = {"thought": "dim", "error": "red"}


def story(
    trajectory: Trajectory,
    verdicts: Iterable[Verdict] = (),
    *,
    settings: Settings | None = None,
    full: bool = False,
) -> str:
    """The goal, the numbered steps, why it stopped, what it cost and what is missing.

    Long values are cut short unless `full`. `settings` gives the addresses for links to traces.
    """
    teller = _Teller(Outline(trajectory, verdicts), full)
    sections = [teller.opening(), teller.steps(), teller.ending(), teller.evidence(settings or Settings())]
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections)))


class _Teller:
    def __init__(self, outline: Outline, full: bool) -> None:
        self._outline = outline
        self._run = outline.trajectory
        self._full = full
        self._columns = reading_width()
        self._number_width = len(str(len(self._run.steps))) + 1

    def opening(self) -> Iterator[str]:
        run, goal = self._run, self._run.goal
        yield from self._field("Run", run.run_id, "bold")
        yield from self._field("Goal", goal.task or "(not recorded)", lines=_LINES_OF_GOAL_AND_ANSWER)
        yield from self._field("Agent", run.agent)
        yield from self._field("Tools", ", ".join(tool.name for tool in goal.tools))
        yield from self._field("Started", wording.moment(run.started_at) if run.started_at else None)
        yield from self._field("Where", wording.pairs(run.attributes))
        yield from self._field("Chat", run.conversation_id)
        yield from self._field("Replays", run.replay_of)
        yield from self._field("Parent", run.started_by_run)
        if self._full:
            yield from self._field("System", goal.system_prompt)
            turns = (f"{turn.role}: {facts.turn_text(turn)}" for turn in goal.history)
            yield from self._fields("History", turns)
        elif goal.history:
            yield from self._field("History", f"{wording.plural(len(goal.history), 'message')} (see --full)")

    def steps(self) -> Iterator[str]:
        for entry in self._outline.entries():
            if isinstance(entry, AttemptBreak):
                yield ""
                yield from self._block("── ", entry.ending, "yellow")
                yield from self._block("── ", entry.beginning, "yellow")
                yield ""
            elif isinstance(entry, SubrunEnd):
                yield from self._subrun_end(entry)
            else:
                yield from self._step(entry)

    def ending(self) -> Iterator[str]:
        run, ending = self._run, self._run.termination
        state = wording.state_of(ending)
        label = wording.ending_label(ending) + (f", {ending.source}" if ending else "")
        yield from self._field("Stopped" if ending else "State", label, wording.STATES[state].colour)
        if ending and (state != "goal_achieved" or ending.message):
            yield from self._field("", wording.termination_sentence(ending))
        yield from self._field("Answer", run.answer, lines=_LINES_OF_GOAL_AND_ANSWER)
        yield from self._field("Steps", facts.step_counts(self._outline) or "none")
        if (seconds := facts.elapsed_seconds(run)) is not None:
            time = _dotted(wording.duration(seconds), facts.attempts_and_waiting(run))
            yield from self._field("Time", time)
        usage, tokens = run.usage, wording.tokens(run.usage)
        cost = "unknown" if usage.cost_usd is None else wording.money(usage.cost_usd, usage.cost_partial)
        yield from self._field("Cost", _dotted(cost, tokens and f"tokens: {tokens}"))
        meters = (f"{meter.name} {meter.spent} of {meter.limit}" for meter in facts.budget_meters(run))
        yield from self._field("Budget", _dotted(*meters))

    def evidence(self, settings: Settings) -> Iterator[str]:
        run = self._run
        yield from self._checks()
        yield from self._field("Labels", wording.pairs(run.labels))
        gaps = [gap.message + self._at(gap.steps) for gap in facts.missing(run)]
        yield from self._fields("Missing", gaps)
        yield from self._field("Redacted", facts.redactions(run))
        label = "Traces"
        for attempt in run.attempts:
            for trace_id in attempt.trace_ids:
                for link in trace_links(settings, trace_id, when=attempt.started_at):
                    # Never wrapped, so that it can be clicked.
                    yield paint(label.ljust(_LABEL_WIDTH), "dim") + one_line(link.url)
                    label = ""

    def _checks(self) -> Iterator[str]:
        verdicts, label = self._outline.verdicts, "Checks"
        for outcome, look in wording.VERDICTS.items():
            alike = [verdict for verdict in verdicts if verdict.verdict == outcome]
            lines = [f"{look.mark} {verdict.check}: {verdict.reason}" for verdict in alike]
            if alike and outcome in ("pass", "unknown") and not self._full:
                lines = [f"{look.mark} {look.words}: {', '.join(verdict.check for verdict in alike)}"]
            for line in lines:
                yield from self._field(label, line, look.colour)
                label = ""

    def _step(self, view: StepView) -> Iterator[str]:
        margin = self._margin(view.depth)
        number = f"{view.number:>{self._number_width}}  "
        title = " ".join(filter(None, [paint(view.kind, "cyan"), paint(one_line(view.name), "bold")]))
        if view.asked_for:
            title += paint(f" → {one_line(view.asked_for)}", "dim")
        notes = [paint(f"[{one_line(note.text)}]", _TONE_COLOURS[note.tone]) for note in view.notes]
        figures = paint(_dotted(*view.figures), "dim")
        yield margin + number + "  ".join(filter(None, [title, *notes, figures]))
        yield from self._parts(margin + " " * (self._number_width + 2), view.parts)

    def _subrun_end(self, end: SubrunEnd) -> Iterator[str]:
        ending = end.step.run.termination
        state = wording.state_of(ending)
        label = one_line(wording.ending_label(ending))
        margin = self._margin(end.depth - 1) + " " * (self._number_width + 2)
        yield f"{margin}└ {paint(label, wording.STATES[state].colour)}"
        yield from self._parts(margin, end.parts)

    def _margin(self, depth: int) -> str:
        return (" " * (self._number_width + 2) + "│") * min(depth, _DEEPEST_INDENT)

    def _parts(self, margin: str, parts: dict[str, Any]) -> Iterator[str]:
        for word, value in parts.items():
            if word == "prompt" and not self._full:
                continue
            text = wording.value_text(value) or '""'
            yield from self._block(f"{word:{_WORD_WIDTH}}", text, _PART_COLOURS.get(word), margin=margin)

    def _fields(self, label: str, texts: Iterable[str]) -> Iterator[str]:
        for position, text in enumerate(texts):
            yield from self._field("" if position else label, text)

    def _field(
        self, label: str, text: str | None, style: str | None = None, *, lines: int = _LINES_SHOWN
    ) -> Iterator[str]:
        if text:
            yield from self._block(label.ljust(_LABEL_WIDTH), text, style, lines=lines)

    def _block(
        self, lead: str, text: str, style: str | None, *, margin: str = "", lines: int = _LINES_SHOWN
    ) -> Iterator[str]:
        """The text after `lead`, wrapped with a hanging indent, so that no stored line can pass for ours."""
        columns = max(self._columns - width(margin) - len(lead), 30)
        readable = text if self._full else text[: lines * columns * 2]
        shown = list(islice(wrap(readable.strip("\n"), columns), None if self._full else lines + 1))
        rest = []
        if not self._full and (len(shown) > lines or len(readable) < len(text)):
            shown = shown[: lines - 1]
            rest = [paint(f"… {len(text):,} characters in all (see --full)", "dim")]
        for position, line in enumerate([*(paint(line, style) for line in shown), *rest]):
            yield (margin + (" " * len(lead) if position else paint(lead, "dim")) + line).rstrip()

    def _at(self, step_ids: Iterable[str]) -> str:
        numbers = [self._outline.number(step_id) for step_id in self._outline.known(step_ids)]
        if not numbers:
            return ""
        more = ", …" if len(numbers) > _STEPS_NAMED else ""
        return f" ({'step' if len(numbers) == 1 else 'steps'} {', '.join(numbers[:_STEPS_NAMED])}{more})"


def _dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))
