"""The runs of one conversation as a dialogue, with its totals, and as terminal text."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_trajectory.analysis.calls import with_next
from otel_trajectory.analysis.outcome import has_failed
from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.query import RunFilter, RunSummary, Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.fields import LINES_OF_GOAL_AND_ANSWER, Fields, dotted, paragraphs
from otel_trajectory.rendering.text import one_line, paint
from otel_trajectory.store.base import Store


class Remark(NamedTuple):
    """What the `user` or the `agent` said."""

    speaker: str
    text: str


class ConversationTurn(NamedTuple):
    """One run of a conversation. `number` counts from 1."""

    number: int
    run: Trajectory
    verdicts: list[Verdict]

    @property
    def failed(self) -> bool:
        return has_failed(self.run, self.verdicts)

    @property
    def figures(self) -> list[str]:
        """Its steps, time and cost, where known."""
        run, usage = self.run, self.run.usage
        figures = [
            wording.plural(sum(1 for _ in run.walk()), "step"),
            wording.duration(wording.seconds_between(run.started_at, run.ended_at)),
            wording.money(usage.cost_usd, usage.cost_partial),
        ]
        return [figure for figure in figures if figure != wording.UNKNOWN]

    def remarks(self) -> list[Remark]:
        """The task, what passed between the user and the agent during the run, and the answer."""
        tasks = {attempt.number: attempt.task for attempt in self.run.attempts if attempt.task}
        said = [("user", tasks.pop(1, self.run.goal.task)), *_exchanges(self.run, tasks)]
        said += [("user", task) for task in tasks.values()]
        if said[-1] != ("agent", self.run.answer):
            said.append(("agent", self.run.answer))
        return [Remark(speaker, text) for speaker, text in said if text]


def _exchanges(run: Trajectory, tasks: dict[int, str]) -> Iterator[tuple[str, str | None]]:
    """The user's messages and those that they answer. Later tasks are taken out of `tasks` in turn."""
    for step, following in with_next(run.steps):
        if step.attempt in tasks:
            yield "user", tasks.pop(step.attempt)
        ends_turn = following is not None and (following.kind == "user" or following.attempt in tasks)
        if step.kind == "user":
            yield "user", step.message
        elif step.kind == "model" and ends_turn:
            yield "agent", step.message
        elif step.kind == "delegation" and step.handoff:
            yield from _exchanges(step.run, {})
            if ends_turn:
                yield "agent", step.run.answer


def conversation_runs(store: Store, conversation_id: str) -> list[RunSummary]:
    """The conversation's runs, oldest first. Raises `RunNotFound` if it has none."""
    wanted = RunFilter.parse({"conversation": conversation_id})
    if not conversation_id or not (runs := list(store.summaries(wanted))):
        raise RunNotFound(f"No run is part of the conversation {conversation_id!r}")
    return runs[::-1]


def conversation_totals(runs: Sequence[RunSummary]) -> dict[str, str]:
    """Its turns, steps, time, cost and tokens in words. Time leaves out the waits between turns."""
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    seconds = [run.seconds for run in runs if run.seconds is not None]
    tokens = [count for run in runs for count in (run.input_tokens, run.output_tokens) if count is not None]
    is_partial = any(run.cost_partial or run.cost_usd is None for run in runs)
    return {
        "Turns": wording.number(len(runs)),
        "Steps": wording.number(sum(run.steps for run in runs)),
        "Time": wording.duration(sum(seconds) if seconds else None),
        "Cost": wording.money(sum(costs) if costs else None, is_partial),
        "Tokens": wording.number(sum(tokens) if tokens else None),
    }


def conversation_text(
    conversation_id: str, turns: Iterable[ConversationTurn], totals: dict[str, str], *, full: bool = False
) -> str:
    """The dialogue, with each turn's faults and labels, and then the totals."""
    writer = Fields(full)
    sections: list[Iterable[str]] = [writer.field("Chat", conversation_id, "bold")]
    failed = []
    for turn in turns:
        sections.append(list(_turn_lines(writer, turn)))
        failed += [str(turn.number)] * turn.failed
    if failed:
        totals = totals | {"Failed": f"{'turns' if failed[1:] else 'turn'} {', '.join(failed)}"}
    sections.append([line for name, amount in totals.items() for line in writer.field(name, amount)])
    return paragraphs(sections)


def _turn_lines(writer: Fields, turn: ConversationTurn) -> Iterator[str]:
    run, ending = turn.run, turn.run.termination
    badge = wording.STATES[wording.state_of(ending)]
    state = paint(one_line(wording.ending_label(ending)), badge.colour)
    facts = dotted(wording.moment(run.started_at) if run.started_at else None, *turn.figures)
    yield f"{paint(f'── Turn {turn.number}', 'bold')}  {state}  {paint(facts, 'dim')}"
    if turn.number == 1:
        yield from writer.fields("Earlier", wording.history_lines(run.goal.history, writer.full))
    for speaker, text in turn.remarks():
        style = "cyan" if speaker == "user" else None
        yield from writer.field(speaker.capitalize(), text, style, lines=LINES_OF_GOAL_AND_ANSWER)
    if ending and ending.reason != "goal_achieved":
        yield from writer.field("Stopped", wording.termination_sentence(ending), badge.colour)
    if run.sampled_out:
        yield from writer.field("Missing", wording.SAMPLED_OUT)
    yield from writer.checks(run, turn.verdicts, only_faults=True)
    yield from writer.fields("Labels", map(wording.label_sentence, run.current_labels()))
    yield from writer.field("Steps", f"otel-trajectory show {shlex.quote(run.run_id)}", "dim")
