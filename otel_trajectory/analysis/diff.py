"""Compares two runs: the steps that differ, and the changes in goal, outcome and verdicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from otel_trajectory.analysis.alignment import (
    StepSignature,
    align_runs,
    key_ids,
    role_of,
)
from otel_trajectory.analysis.calls import is_call, without_digests
from otel_trajectory.analysis.checks.context import tokens_of
from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.analysis.inputs import Notes, input_notes
from otel_trajectory.analysis.rewording import is_rewording
from otel_trajectory.model.json_values import canonical_json
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Tool, Trajectory
from otel_trajectory.settings import Settings


class Change(Struct, frozen=True):
    """One value on both sides, such as `arguments.items[0].id`. `None` also stands for "not there"."""

    field: str
    a: Any
    b: Any


class StepRef(Struct, frozen=True):
    """A step of one run. `name` is its tool's, event's or model's, and `detail` its arguments or message."""

    number: str
    id: str
    kind: str
    name: str | None
    detail: Any


class StepChange(Struct, frozen=True):
    """A step that only `b` has (added), that only `a` has (dropped), or that differs in `fields`.

    It is `wording_only` if it is a message to or from the user, or a call whose free text was reworded.
    The `fields` of a sub-run that one side lacks hold its answer.
    """

    change: Literal["added", "dropped", "changed"]
    a: StepRef | None
    b: StepRef | None
    fields: tuple[Change, ...] = ()
    wording_only: bool = False


class Totals(Struct, frozen=True):
    """What one run spent, and on which models. `steps` counts sub-runs' steps too."""

    run_id: str
    steps: int
    tokens: int | None
    cost_usd: float | None
    cost_partial: bool
    models: tuple[str, ...]


class Diff(Struct, frozen=True):
    """How run `b` differs from run `a`. True when `steps` or `changes` has anything in it.

    `first_divergence` is the first call or decision that differs or, if none does, the first other step.
    `changes` are in the goal (`goal.task`...), `termination`, `answer` and verdicts (`check.grounded`...).
    Another model or another cost shows in the totals, and is by itself no difference.
    """

    a: Totals
    b: Totals
    first_divergence: StepChange | None
    steps: tuple[StepChange, ...]
    changes: tuple[Change, ...]

    def __bool__(self) -> bool:
        return bool(self.steps or self.changes)


def diff(
    a: Trajectory,
    b: Trajectory,
    *,
    settings: Settings | None = None,
    verdicts: Callable[[Trajectory], list[Verdict]] | None = None,
) -> Diff:
    """Align the paths of two runs, into their sub-runs. Parallel calls in another order are no difference.

    Pass a store's `verdicts` to use what it has kept, instead of running a user's own checks again.

    Runs differ in their calls, arguments, results, errors, decisions, number of model calls, messages to and
    from the user, answer and termination. They also differ in a part of the goal or of a model's input that
    both recorded, and in a verdict, though not `pass` against `unknown`. Ids, times, tokens, cost, the model,
    reasoning, remarks between calls, key order and a null for an absent parameter make no difference.
    Pseudonyms under different keys are compared by kind.

    Steps are paired by a longest common subsequence: identical calls first, then calls to the same tool, then
    the user's messages, and last the model calls. The first divergence is where the runs first act
    differently, which need not be the mistake. It is the earliest step of the first of these groups that has
    any:

    1. A call or decision that only one run has, or whose arguments, result or status differ.
    2. A call whose free text was reworded, or a model call that failed, asked for other calls or was sent
       something else.
    3. A message to or from the user.

    Text is reworded if both sides are prose of three or more words with the same numbers, identifiers,
    capitalised names and negation. Arguments such as `command`, `sql` and `path` never are. That rule reads
    no meaning, so "approve it now" against "deny it now" is a difference that is only shown later.
    """
    verdicts = verdicts or partial(check, settings=settings)
    return Alignment(a, b).diff(verdicts(a), verdicts(b))


def _first_divergence(steps: tuple[StepChange, ...]) -> StepChange | None:
    return next((step for step in steps if not _remoteness(step)), None) or min(
        steps, key=_remoteness, default=None
    )


def _remoteness(step: StepChange) -> int:
    """0 for a difference in what was done, 1 for one in what a model or a call was given, 2 for messages."""
    ref = step.a or step.b
    if ref is None or role_of(ref.kind) != "action":
        return 2 if step.wording_only else 1
    # A request in other words may well get another result, which is then no news.
    requests = [change for change in step.fields if not change.field.startswith(("observation", "answer"))]
    return 1 if step.wording_only or (requests and all(map(_is_reworded, requests))) else 0


def _is_reworded(change: Change) -> bool:
    is_written = change.field.startswith(("arguments", "answer", "message"))
    return is_written and is_rewording(change.field, change.a, change.b)


def _is_wording_only(signature: StepSignature, fields: list[Change]) -> bool:
    """Of a step that differs in `fields` or, with none, that only one run has."""
    if signature.role == "action":
        return bool(fields) and all(map(_is_reworded, fields))
    if fields:
        return all(change.field == "message" for change in fields)
    return signature.step.status == "ok" and not signature.fields.get("asked_for")


class _Sent(NamedTuple):
    """What a model step was sent, apart from the messages that the steps before it explain."""

    system_prompt: str | None
    tools: list[Tool]
    parameters: dict[str, Any]
    texts: list[str]


class Alignment:
    """All of a diff but the verdicts. Give the runs' `input_notes` if they are at hand.

    `ids` has those of all steps, changed or not, in pairs and in the order of the path.
    """

    def __init__(self, a: Trajectory, b: Trajectory, notes: Sequence[Notes] = ()) -> None:
        self.ids: list[tuple[str | None, str | None]] = []
        self._sent = _sent_in([a, b], notes or [input_notes(a), input_notes(b)])
        self._last_setups: object = None
        self._told = {canonical_json(["input.system_prompt", a.goal.system_prompt, b.goal.system_prompt])}
        steps = tuple(self._steps(a, b, "", ""))
        changes = (*_goal_changes(a, b), *_outcome_changes(a, b))
        self._diff = Diff(_totals(a), _totals(b), _first_divergence(steps), steps, changes)

    def diff(self, verdicts_a: Sequence[Verdict], verdicts_b: Sequence[Verdict]) -> Diff:
        return replace(self._diff, changes=(*self._diff.changes, *_verdict_changes(verdicts_a, verdicts_b)))

    def _steps(self, a: Trajectory, b: Trajectory, prefix_a: str, prefix_b: str) -> Iterator[StepChange]:
        for old, new in align_runs(a, b):
            self.ids.append((old.step.id if old else None, new.step.id if new else None))
            subruns = _subruns(old, new)
            inner: Iterable[StepChange] = ()
            if subruns:
                sides = (old, prefix_a), (new, prefix_b)
                inner = self._steps(
                    *subruns, *(f"{prefix}{each.position + 1}." if each else "" for each, prefix in sides)
                )
            if old and new:
                fields = [] if old.result == new.result else [*_changes("", old.fields, new.fields)]
                fields += _outcome_changes(*subruns) if subruns else self._inputs(old.step.id, new.step.id)
                if old.request == new.request:  # asked the same, so whatever changed began inside the sub-run
                    yield from inner
                if fields:
                    yield StepChange(
                        "changed",
                        _ref(old, prefix_a),
                        _ref(new, prefix_b),
                        tuple(fields),
                        _is_wording_only(old, fields),
                    )
            elif only := old or new:
                answer = _changes("answer", *(run.answer for run in subruns)) if subruns else ()
                change: Literal["added", "dropped"] = "dropped" if old else "added"
                yield StepChange(
                    change,
                    _ref(old, prefix_a),
                    _ref(new, prefix_b),
                    tuple(answer),
                    _is_wording_only(only, []),
                )
            yield from inner

    def _inputs(self, id_a: str, id_b: str) -> Iterator[Change]:
        """How two model steps' inputs differ. What stays different from call to call is given once."""
        old, new = self._sent[0].get(id_a), self._sent[1].get(id_b)
        if old is None or new is None:
            return
        if (setups := (old[:3], new[:3])) != self._last_setups:
            self._last_setups = setups
            for change in _setup_changes(old, new):
                if (key := canonical_json([change.field, change.a, change.b])) not in self._told:
                    self._told.add(key)
                    yield change
        if old.texts or new.texts:
            yield from _changes("input.text", *("\n\n".join(sent.texts) or None for sent in (old, new)))


def _sent_in(runs: list[Trajectory], notes: Sequence[Notes]) -> list[dict[str, _Sent]]:
    """For each run, by step. A text that both were sent is left out, wherever each got it."""
    texts = list(map(_unexplained_texts, notes))
    shared = set.intersection(*({*chain.from_iterable(each.values())} for each in texts))
    return [
        {
            step.id: _Sent(
                whole.system_prompt,
                whole.tools,
                whole.parameters,
                [text for text in own.get(step.id, ()) if text not in shared],
            )
            for step, whole in run.inputs(reuse=True)
        }
        for run, own in zip(runs, texts, strict=True)
    ]


def _unexplained_texts(notes: Notes) -> dict[str, list[str]]:
    return {
        step_id: [note.text for note in some if note.text and note.kind in ("added", "result")]
        for step_id, some in notes.items()
    }


def _setup_changes(old: _Sent, new: _Sent) -> Iterator[Change]:
    """What was not recorded on one side is not known to have changed."""
    if old.system_prompt and new.system_prompt:
        yield from _changes("input.system_prompt", old.system_prompt, new.system_prompt)
    if old.parameters and new.parameters:
        yield from _changes("input.parameters", old.parameters, new.parameters)
    tools = {tool.name: tool for tool in new.tools}
    for tool, part in product(old.tools, ("description", "parameters")):
        if all(sides := (getattr(tool, part), getattr(tools.get(tool.name), part, None))):
            yield from _changes(f"input.tools.{tool.name}.{part}", *sides)


def _goal_changes(a: Trajectory, b: Trajectory) -> Iterator[Change]:
    old, new = _goal_fields(a), _goal_fields(b)
    for name in old:
        if old[name] and new[name]:  # what was not recorded on one side is not known to have changed
            yield from _changes(f"goal.{name}", old[name], new[name])


def _outcome_changes(a: Trajectory, b: Trajectory) -> Iterator[Change]:
    yield from _changes("termination", _termination_text(a), _termination_text(b))
    yield from _changes("answer", a.answer and a.answer.strip(), b.answer and b.answer.strip())


def _changes(field: str, a: Any, b: Any) -> Iterator[Change]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _changes(f"{field}.{key}" if field else key, a.get(key), b.get(key))
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for index, (old, new) in enumerate(zip(a, b, strict=True)):
            yield from _changes(f"{field}[{index}]", old, new)
    elif _differ(a, b):
        yield Change(field, a, b)


def _differ(a: Any, b: Any) -> bool:
    """Pseudonyms that were made under different keys match by kind."""
    if not (isinstance(a, str) and isinstance(b, str)):
        a, b = canonical_json(a), canonical_json(b)
    return bool(a != b) and (key_ids(a) == key_ids(b) or without_digests(a) != without_digests(b))


def _subruns(old: StepSignature | None, new: StepSignature | None) -> tuple[Trajectory, Trajectory] | None:
    """The sub-runs of aligned delegations, with an empty one for a side that has none."""
    a = old.step.run if old and old.step.kind == "delegation" else None
    b = new.step.run if new and new.step.kind == "delegation" else None
    return (a or Trajectory(run_id=""), b or Trajectory(run_id="")) if a or b else None


def _ref(signature: StepSignature | None, prefix: str) -> StepRef | None:
    if signature is None:
        return None
    step = signature.step
    name = step.model if step.kind == "model" else signature.name
    detail = signature.fields["arguments"] if is_call(step) else step.__dict__.get("message")
    return StepRef(f"{prefix}{signature.position + 1}", step.id, step.kind, name, detail)


def _goal_fields(run: Trajectory) -> dict[str, Any]:
    goal = run.goal
    return {
        "task": goal.task,
        "system_prompt": goal.system_prompt,
        "history": [turn.content for turn in goal.history],
        "tools": sorted(tool.name for tool in goal.tools),
        "budget": goal.budget and dataclasses.asdict(goal.budget),
    }


def _termination_text(run: Trajectory) -> str:
    if (termination := run.termination) is None:
        return "running"
    has_cause = termination.cause and termination.reason != "goal_achieved"
    return f"{termination.reason}/{termination.cause}" if has_cause else termination.reason


def _verdict_changes(a: Sequence[Verdict], b: Sequence[Verdict]) -> Iterator[Change]:
    later = {verdict.check: verdict for verdict in b}
    for old in a:
        new = later.get(old.check, old)  # a judge may have read only one of the runs
        if old.verdict != new.verdict and {old.verdict, new.verdict} != {"pass", "unknown"}:
            yield Change(f"check.{old.check}", old.verdict, new.verdict)


def _totals(run: Trajectory) -> Totals:
    steps, usage = list(run.walk()), run.usage
    models = dict.fromkeys(step.model for step in steps if step.kind == "model" and step.model)
    return Totals(run.run_id, len(steps), tokens_of(usage), usage.cost_usd, usage.cost_partial, tuple(models))
