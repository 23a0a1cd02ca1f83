"""A run, one of its steps, and the difference between two runs, as terminal text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby, islice, zip_longest
from operator import itemgetter
from typing import Any

from otel_trajectory.analysis.diff import Change, Diff, StepChange
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import ModelInput, Trajectory
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.changes import Stretch, changed_stretches
from otel_trajectory.rendering.fields import LABEL_WIDTH, LINES_OF_GOAL_AND_ANSWER, Fields, dotted, paragraphs
from otel_trajectory.rendering.links import run_traces
from otel_trajectory.rendering.outline import AttemptBreak, Outline, SubrunEnd
from otel_trajectory.rendering.steps import StepView
from otel_trajectory.rendering.text import BARS, one_line, paint, reading_width, shorten, table, width, wrap
from otel_trajectory.rendering.values import readable_text
from otel_trajectory.settings import Settings

_STEPS_NAMED = 8
_MAX_INDENT_DEPTH = 8
_MAX_BARS = 40
_FULL_PARTS = ("prompt", "history", "tools")
_TAG_COLOURS = {
    "plain": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "red",
    "irreversible": "magenta",
}
_PART_COLOURS = {"thought": "dim", "error": "red"}

_FIELDS_SHOWN = 8
_CONTEXT_CHARACTERS = 30
_LINES_OF_A_CHANGE = 4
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
    return paragraphs(
        [writer.goal(), writer.steps(), writer.outcome(), writer.findings(settings or Settings())]
    )


def step_text(outline: Outline, step_id: str) -> str:
    """One step in full, with its sub-run if it has one, and all that a model was sent."""
    writer, run = _RunWriter(outline, full=True), outline.trajectory
    fork = paint("Fork".ljust(LABEL_WIDTH), "dim") + one_line(
        wording.fork_command(run.run_id, outline.number(step_id))
    )
    step = outline.find(step_id)
    sent = writer.model_input(run.input_of(step)) if step.kind == "model" else []
    return paragraphs([writer.one_step(step_id), *sent, [fork]])


class _RunWriter(Fields):
    """Yields the lines of each section of `run_text`."""

    def __init__(self, outline: Outline, full: bool) -> None:
        super().__init__(full)
        self._outline = outline
        self._run = outline.trajectory
        self._number_width = len(str(len(self._run.steps))) + 1
        self._indent = " " * (self._number_width + 2)

    def goal(self) -> Iterator[str]:
        run, goal = self._run, self._run.goal
        yield from self.field("Run", run.run_id, "bold")
        yield from self.field("Goal", goal.task or "(not recorded)", lines=LINES_OF_GOAL_AND_ANSWER)
        yield from self.field("Agent", run.agent)
        yield from self.field("Release", run.release)
        yield from self.field("Tools", ", ".join(tool.name for tool in goal.tools))
        yield from self.field("Started", wording.moment(run.started_at) if run.started_at else None)
        yield from self.field("Where", wording.pairs(run.attributes))
        yield from self.field("Chat", run.conversation_id)
        yield from self.field("Replays", run.replay_of)
        yield from self.field("Parent", run.started_by_run)
        if self.full:
            yield from self.field("System", goal.system_prompt)
        yield from self.fields("History", wording.history_lines(goal.history, self.full))

    def steps(self) -> Iterator[str]:
        yield from self.field("Task 1", self._run.attempts[0].task if self._run.attempts else None)
        for entry in self._outline.entries():
            if isinstance(entry, AttemptBreak):
                yield ""
                yield from self.block("── ", entry.ending, "yellow")
                yield from self.block("── ", entry.beginning, "yellow")
                yield from self.block("── ", entry.times, "dim") if entry.times else ()
                yield from self.field("New task", entry.after.task)
                yield ""
            elif isinstance(entry, SubrunEnd):
                yield from self._subrun_end(entry)
            else:
                yield from self._step(entry)

    def one_step(self, step_id: str) -> Iterator[str]:
        view, start = self._outline.view(step_id), self._outline.positions[step_id]
        yield from self._step(view)
        if view.step.kind == "delegation":
            for entry in self._outline.entries(start, start + 1 + sum(1 for _ in view.step.run.walk())):
                if isinstance(entry, SubrunEnd) and entry.depth > view.depth:
                    yield from self._subrun_end(entry)
                elif isinstance(entry, StepView) and entry.depth > view.depth:
                    yield from self._step(entry)

    def model_input(self, sent: ModelInput | None) -> Iterator[Iterable[str]]:
        """A section for the parameters, the tools, the system prompt and each message."""
        if sent is None:
            yield self.field("Input", "not recorded")
            return
        counts = wording.plural(len(sent.messages), "message"), wording.plural(len(sent.tools), "tool")
        yield self.field(
            "Input", dotted(*counts[: 1 + bool(sent.tools)], wording.pairs(sent.parameters)), "bold"
        )
        for tool in sent.tools:
            schema = None if tool.parameters is None else to_text(tool.parameters, indent=0)
            yield self.field("Tool", "\n".join(filter(None, [tool.name, tool.description, schema])))
        yield self.field("system", sent.system_prompt)
        for turn in sent.messages:
            said = None if turn.content is None else readable_text(turn.content, self.columns - LABEL_WIDTH)
            calls = wording.turn_text(turn.model_copy(update={"content": None}))
            text = "\n".join(filter(None, [said, calls])) or '""'
            yield [*self.field("thought", turn.reasoning, "dim"), *self.field(turn.role, text)]

    def outcome(self) -> Iterator[str]:
        run, ending = self._run, self._run.termination
        state = wording.state_of(ending)
        label = wording.ending_label(ending) + (f", {ending.source}" if ending else "")
        yield from self.field("Stopped" if ending else "State", label, wording.STATES[state].colour)
        if ending and (state != "goal_achieved" or ending.message):
            yield from self.field("", wording.termination_sentence(ending))
        yield from self.field("Ended", wording.moment(run.ended_at) if run.ended_at else None)
        yield from self.field("Answer", run.answer, lines=LINES_OF_GOAL_AND_ANSWER)
        yield from self.field("Steps", self._outline.step_counts() or "none")
        if (seconds := self._outline.elapsed_seconds()) is not None:
            time = dotted(wording.duration(seconds), self._outline.attempts_and_waiting())
            yield from self.field("Time", time)
        usage, tokens = run.usage, wording.tokens(run.usage)
        cost = "unknown" if usage.cost_usd is None else wording.money(usage.cost_usd, usage.cost_partial)
        yield from self.field("Cost", dotted(cost, tokens and f"tokens: {tokens}"))
        yield from self.field("Context", self._context())
        budgets = (f"{name} {use.spent} of {use.limit}" for name, use in self._outline.budgets().items())
        yield from self.field("Budget", dotted(*budgets))

    def findings(self, settings: Settings) -> Iterator[str]:
        run = self._run
        yield from self.checks(run, self._outline.verdicts)
        if cause := self._outline.look_first():
            yield from self.field("Cause", f"Look first at step {self._outline.number(cause.step)}.", "red")
        labels = run.current_labels()
        yield from self.fields(
            "Labels",
            (wording.label_sentence(label) + self._step_numbers([label.step or ""]) for label in labels),
        )
        if self.full:
            yield from self.fields("Formerly", map(wording.label_sentence, self._outline.former_labels()))
        gaps = [gap.message + self._step_numbers(gap.steps) for gap in self._outline.gaps()]
        yield from self.fields("Missing", gaps)
        yield from self.field("Redacted", wording.redactions(run.redactions))
        urls = [link.url for _, _, links in run_traces(settings, run) for link in links]
        for position, url in enumerate(urls):  # never wrapped, so that they can be clicked
            yield paint(("" if position else "Traces").ljust(LABEL_WIDTH), "dim") + one_line(url)

    def _step(self, view: StepView) -> Iterator[str]:
        margin = self._margin(view.depth)
        number = f"{view.number:>{self._number_width}}  "
        title = " ".join(filter(None, [paint(view.kind, "cyan"), paint(one_line(view.name), "bold")]))
        if view.asked_for:
            title += paint(f" → {one_line(view.asked_for)}", "dim")
        tags = [paint(f"[{one_line(tag.text)}]", _TAG_COLOURS[tag.style]) for tag in view.tags]
        began = wording.clock(view.step.started_at, self._run.started_at) if view.step.started_at else None
        figures = paint(dotted(began, *view.figures), "dim")
        yield margin + number + "  ".join(filter(None, [title, *tags, figures]))
        margin += self._indent
        for note in view.notes:
            yield from self.part(margin, "input", note.summary, "yellow")
            if note.text and note.before and not self.full:
                yield from _sides_lines(
                    {"was": note.before, "now": note.text}, margin + " " * 6, self.columns
                )
            elif note.text:
                yield from self.part(margin, "", note.text)
        yield from self._parts(margin, view.parts)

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
            if self.full or label not in _FULL_PARTS:
                yield from self.part(margin, label, value, _PART_COLOURS.get(label))

    def _context(self) -> str | None:
        """The context's size along the run, with each bar the largest of the calls that it stands for."""
        sizes, unit = list(self._outline.context.sizes.values()), self._outline.context.unit
        if len(sizes) < 2:
            return None
        each, peak = -(-len(sizes) // _MAX_BARS), max(sizes)
        highs = (max(sizes[start : start + each]) for start in range(0, len(sizes), each))
        bars = "".join(BARS[high * (len(BARS) - 1) // peak] for high in highs)
        return f"{bars} from {wording.plural(sizes[0], unit)} to {sizes[-1]:,}, and at most {peak:,}"

    def _step_numbers(self, step_ids: Iterable[str]) -> str:
        numbers = [self._outline.number(step_id) for step_id in self._outline.known(step_ids)]
        if not numbers:
            return ""
        more = ", …" if len(numbers) > _STEPS_NAMED else ""
        return f" ({'step' if len(numbers) == 1 else 'steps'} {', '.join(numbers[:_STEPS_NAMED])}{more})"


def diff_text(diff: Diff, max_steps: int = 40, *, full: bool = False) -> str:
    """Where the paths part, each step that differs, and then the change in result and in spend.

    Unless `full`, long changes are cut, and steps that differ only in wording are counted if any other does.
    """
    columns, first = reading_width(), diff.first_divergence
    runs = [f"A  {paint(one_line(diff.a.run_id), 'bold')}", f"B  {paint(one_line(diff.b.run_id), 'bold')}"]
    folds = not full and not all(step.wording_only for step in diff.steps)
    listed = [step for step in diff.steps if step is first or not (folds and step.wording_only)]
    listed = [step for step, following in zip_longest(listed, listed[1:]) if not _only_asks(step, following)]
    reworded = sum(step.wording_only and step is not first for step in diff.steps) if folds else 0
    shown = [step for n, step in enumerate(listed) if full or n < max_steps or step is first]
    steps = [line for step in shown for line in _step_lines(step, columns, full)]
    left_out = [
        wording.plural(len(listed) - len(shown), "more step") * (len(shown) < len(listed)),
        f"{reworded:,} in wording only" * bool(reworded),
    ]
    if any(left_out):
        steps.append(paint(f"… and {', and '.join(filter(None, left_out))} (see diff --full)", "dim"))
    changes = [line for change in diff.changes for line in _change_lines(change, "", columns, full)]
    totals = [table(["", "A", "B", "CHANGE"], wording.diff_totals(diff))]
    return paragraphs([runs, [wording.diff_sentence(diff)], steps, changes, totals])


def _only_asks(step: StepChange, following: StepChange | None) -> bool:
    """Whether it is one run's silent model call, of which the call on the next line says all."""
    asker, asked = step.a or step.b, following and (following.a or following.b)
    if not (following and asker and asked and step.change == following.change != "changed"):
        return False
    return asker.kind == "model" and asker.detail is None and asked.kind in ("tool", "delegation")


def _step_lines(step: StepChange, columns: int, full: bool) -> Iterator[str]:
    sign, colour = _SIGNS[step.change]
    sides = [(side, ref) for side, ref in (("A", step.a), ("B", step.b)) if ref]
    place = " ".join(side + ref.number for side, ref in sides)
    ref = sides[-1][1]
    detail = None if step.change == "changed" or ref.detail is None else to_text(ref.detail, indent=0)
    line = " ".join(filter(None, [sign, place, wording.step_kind(ref.kind), ref.name, detail]))
    yield paint(one_line(line) if full else shorten(one_line(line[: columns * 3]), columns), colour)
    fields = step.fields[: None if full else _FIELDS_SHOWN]
    for change in fields:
        yield from _change_lines(change, "    ", columns, full)
    if hidden := len(step.fields) - len(fields):
        yield paint(f"    … and {wording.plural(hidden, 'more value')}", "dim")


def _change_lines(change: Change, margin: str, columns: int, full: bool) -> Iterator[str]:
    field = margin + one_line(change.field)
    old, new = wording.changed_values(change)
    if len(field + old + new) + 5 <= columns:
        yield f"{field}: {one_line(old)} → {paint(one_line(new), 'bold')}"
    else:
        yield f"{field}:"
        yield from _sides_lines({"A": old, "B": new}, margin, columns, full)


def _sides_lines(sides: dict[str, str], margin: str, columns: int, full: bool = False) -> Iterator[str]:
    """The stretches in which two texts differ, under their names, with the changed words in colour."""
    old, new = map(one_line, sides.values())
    both = changed_stretches(
        old, new, _CONTEXT_CHARACTERS, None if full else (_LINES_OF_A_CHANGE + 1) * columns
    )
    for name, stretches, colour in zip(sides, both, ("red", "green"), strict=True):
        lead = f"{margin}  {name}  "
        lines = _painted_lines(stretches, colour, columns - width(lead) - 2)
        shown = list(islice(lines, None if full else _LINES_OF_A_CHANGE))
        if next(lines, None):
            shown[-1] += " …"
        yield from ((f"{margin}    {' ' * len(name)}" if n else lead) + line for n, line in enumerate(shown))


def _painted_lines(stretches: list[Stretch], colour: str, columns: int) -> Iterator[str]:
    text, reached = "".join(stretch.text for stretch in stretches), 0
    changed = b"".join(bytes([stretch.changed]) * len(stretch.text) for stretch in stretches)
    for line in wrap(text, columns):
        start = text.find(line, reached)
        reached = start + len(line)
        parts = groupby(zip(changed[start:reached], line, strict=True), itemgetter(0))
        yield "".join(
            paint("".join(c for _, c in part), colour if marked else None) for marked, part in parts
        )
