"""A run, and the difference between two runs, as terminal text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from otel_trajectory.analysis.diff import Change, Diff, StepChange
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.links import run_traces
from otel_trajectory.rendering.outline import AttemptBreak, Outline, SubrunEnd
from otel_trajectory.rendering.steps import StepView
from otel_trajectory.rendering.text import one_line, paint, reading_width, shorten, table, width, wrap
from otel_trajectory.settings import Settings

_LINES_SHOWN = 6
_LINES_OF_GOAL_AND_ANSWER = 30
_STEPS_NAMED = 8
_MAX_INDENT_DEPTH = 8
_LABEL_WIDTH = 10
_PART_LABEL_WIDTH = 8
_TAG_COLOURS = {
    "plain": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "red",
    "irreversible": "magenta",
}
_PART_COLOURS = {"thought": "dim", "error": "red"}

_FIELDS_SHOWN = 8
_CONTEXT_CHARACTERS = 20
_SIGNS = {"added": ("+", "green"), "dropped": ("-", "red"), "changed": ("~", "yellow")}


def run_text(
    trajectory: Trajectory,
    verdicts: Iterable[Verdict] = (),
    *,
    settings: Settings | None = None,
    full: bool = False,
) -> str:
    """The goal, the numbered steps, why it stopped, what it cost and what is missing.

    Long values are cut short unless `full`. `settings` gives the addresses for links to traces.
    """
    writer = _RunWriter(Outline(trajectory, verdicts), full)
    sections = [writer.goal(), writer.steps(), writer.outcome(), writer.findings(settings or Settings())]
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections)))


class _RunWriter:
    """Yields the lines of each section of `run_text`."""

    def __init__(self, outline: Outline, full: bool) -> None:
        self._outline = outline
        self._run = outline.trajectory
        self._full = full
        self._columns = reading_width()
        self._number_width = len(str(len(self._run.steps))) + 1
        self._indent = " " * (self._number_width + 2)

    def goal(self) -> Iterator[str]:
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
            turns = (f"{turn.role}: {wording.turn_text(turn)}" for turn in goal.history)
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

    def outcome(self) -> Iterator[str]:
        run, ending = self._run, self._run.termination
        state = wording.state_of(ending)
        label = wording.ending_label(ending) + (f", {ending.source}" if ending else "")
        yield from self._field("Stopped" if ending else "State", label, wording.STATES[state].colour)
        if ending and (state != "goal_achieved" or ending.message):
            yield from self._field("", wording.termination_sentence(ending))
        yield from self._field("Answer", run.answer, lines=_LINES_OF_GOAL_AND_ANSWER)
        yield from self._field("Steps", self._outline.step_counts() or "none")
        if (seconds := self._outline.elapsed_seconds()) is not None:
            time = _dotted(wording.duration(seconds), self._outline.attempts_and_waiting())
            yield from self._field("Time", time)
        usage, tokens = run.usage, wording.tokens(run.usage)
        cost = "unknown" if usage.cost_usd is None else wording.money(usage.cost_usd, usage.cost_partial)
        yield from self._field("Cost", _dotted(cost, tokens and f"tokens: {tokens}"))
        budgets = (f"{name} {use.spent} of {use.limit}" for name, use in self._outline.budgets().items())
        yield from self._field("Budget", _dotted(*budgets))

    def findings(self, settings: Settings) -> Iterator[str]:
        run = self._run
        yield from self._checks()
        yield from self._field("Labels", wording.pairs(run.labels))
        gaps = [gap.message + self._step_numbers(gap.steps) for gap in self._outline.gaps()]
        yield from self._fields("Missing", gaps)
        yield from self._field("Redacted", wording.redactions(run.redactions))
        urls = [link.url for _, _, links in run_traces(settings, run) for link in links]
        for position, url in enumerate(urls):  # never wrapped, so that they can be clicked
            yield paint(("" if position else "Traces").ljust(_LABEL_WIDTH), "dim") + one_line(url)

    def _checks(self) -> Iterator[str]:
        verdicts, label = self._outline.verdicts, "Checks"
        for outcome, badge in wording.VERDICTS.items():
            alike = [verdict for verdict in verdicts if verdict.verdict == outcome]
            lines = [f"{badge.mark} {verdict.check}: {verdict.reason}" for verdict in alike]
            if alike and outcome in ("pass", "unknown") and not self._full:
                lines = [f"{badge.mark} {badge.words}: {', '.join(verdict.check for verdict in alike)}"]
            for line in lines:
                yield from self._field(label, line, badge.colour)
                label = ""

    def _step(self, view: StepView) -> Iterator[str]:
        margin = self._margin(view.depth)
        number = f"{view.number:>{self._number_width}}  "
        title = " ".join(filter(None, [paint(view.kind, "cyan"), paint(one_line(view.name), "bold")]))
        if view.asked_for:
            title += paint(f" → {one_line(view.asked_for)}", "dim")
        tags = [paint(f"[{one_line(tag.text)}]", _TAG_COLOURS[tag.style]) for tag in view.tags]
        figures = paint(_dotted(*view.figures), "dim")
        yield margin + number + "  ".join(filter(None, [title, *tags, figures]))
        yield from self._parts(margin + self._indent, view.parts)

    def _subrun_end(self, end: SubrunEnd) -> Iterator[str]:
        ending = end.step.run.termination
        state = wording.state_of(ending)
        label = one_line(wording.ending_label(ending))
        margin = self._margin(end.depth - 1) + self._indent
        yield f"{margin}└ {paint(label, wording.STATES[state].colour)}"
        yield from self._parts(margin, end.parts)

    def _margin(self, depth: int) -> str:
        return (self._indent + "│") * min(depth, _MAX_INDENT_DEPTH)

    def _parts(self, margin: str, parts: dict[str, Any]) -> Iterator[str]:
        for label, value in parts.items():
            if label == "prompt" and not self._full:
                continue
            text = to_text(value, indent=0) or '""'
            lead = label.ljust(_PART_LABEL_WIDTH)
            yield from self._block(lead, text, _PART_COLOURS.get(label), margin=margin)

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

    def _step_numbers(self, step_ids: Iterable[str]) -> str:
        numbers = [self._outline.number(step_id) for step_id in self._outline.known(step_ids)]
        if not numbers:
            return ""
        more = ", …" if len(numbers) > _STEPS_NAMED else ""
        return f" ({'step' if len(numbers) == 1 else 'steps'} {', '.join(numbers[:_STEPS_NAMED])}{more})"


def _dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def diff_text(diff: Diff, max_steps: int = 40) -> str:
    """Where the paths part, each step that differs, and then the change in result and in spend."""
    columns = reading_width()
    runs = [f"A  {paint(one_line(diff.a.run_id), 'bold')}", f"B  {paint(one_line(diff.b.run_id), 'bold')}"]
    steps = [line for step in diff.steps[:max_steps] for line in _step_lines(step, columns)]
    if (hidden := len(diff.steps) - max_steps) > 0:
        steps.append(paint(f"… and {wording.plural(hidden, 'more step')} (--json has them all)", "dim"))
    changes = [line for change in diff.changes for line in _change_lines(change, "", columns)]
    totals = [table(["", "A", "B", "CHANGE"], wording.diff_totals(diff))]
    sections = [runs, [wording.diff_sentence(diff)], steps, changes, totals]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _step_lines(step: StepChange, columns: int) -> Iterator[str]:
    sign, colour = _SIGNS[step.change]
    sides = [(side, ref) for side, ref in (("A", step.a), ("B", step.b)) if ref]
    place = " ".join(side + ref.number for side, ref in sides)
    ref = sides[-1][1]
    detail = None if step.fields or ref.detail is None else to_text(ref.detail, indent=0)[: columns * 2]
    line = " ".join(filter(None, [sign, place, wording.step_kind(ref.kind), ref.name, detail]))
    yield paint(shorten(one_line(line), columns), colour)
    for change in step.fields[:_FIELDS_SHOWN]:
        yield from _change_lines(change, "    ", columns)
    if (hidden := len(step.fields) - _FIELDS_SHOWN) > 0:
        yield paint(f"    … and {wording.plural(hidden, 'more value')}", "dim")


def _change_lines(change: Change, margin: str, columns: int) -> Iterator[str]:
    field = margin + one_line(change.field)
    old, new = (one_line(side) for side in wording.changed_values(change))
    if len(field + old + new) + 5 <= columns:
        yield f"{field}: {old} → {paint(new, 'bold')}"
        return
    # Long values often differ only near their ends, so show them from just before the first difference.
    room = columns - len(margin) - 5
    differs_at = next((at for at, character in enumerate(old) if character != new[at : at + 1]), len(old))
    start = max(differs_at - _CONTEXT_CHARACTERS, 0) if max(len(old), len(new)) > room else 0
    yield f"{field}:"
    for side, value in (("A", old), ("B", new)):
        yield f"{margin}  {side}  " + shorten("…" * bool(start) + value[start:], room)
