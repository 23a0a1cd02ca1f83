"""Joins a framework's resume to the run that it paused, or a stray call to its run, where none has a run id.

Thread and call ids repeat between strangers, so they prove nothing alone. A later trace must settle the very
call that an earlier one left pending, before it calls a model, and no other trace may fit.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

import msgspec

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.membership import by_trace
from otel_trajectory.folding.transcripts import Transcript
from otel_trajectory.folding.tree.collect import collect
from otel_trajectory.model.json_values import call_key, to_json
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Action, DelegationStep, ToolStep, Trajectory
from otel_trajectory.settings import Settings

_MAX_CANDIDATES = 1000  # past this many look-alikes, none is tried


class ResumeKey(msgspec.Struct, frozen=True, omit_defaults=True):
    """One side of a join. It holds digests and no content. `None` is unknown."""

    key: str
    trace_id: str
    role: Literal["paused", "settled"]
    began: int
    has_arguments: bool
    call: str | None = None
    conversation: str | None = None
    request: str | None = None


def resume_keys(records: list[Record], trajectory: Trajectory) -> list[ResumeKey]:
    """The keys of the calls that each trace of a run paused on, or settled before any model call."""
    traces = by_trace(record for record in records if record.trace_id)
    found: list[ResumeKey] = []
    for trace_id, members in traces.items():
        alone = (
            trajectory if len(traces) == 1 else fold_records(trace_id, members, now=0, settings=Settings())
        )
        if alone is not None and (_pending(alone) or _may_settle(alone, members)):
            found += _of_trace(trace_id, members, alone)
        if alone is not None:
            found += _of_lost_calls(trace_id, members, alone)
    return found


def joins(same_key: list[ResumeKey]) -> dict[str, str]:
    """Maps each resumed trace to its paused trace, where the two fit each other and nothing else."""
    paused = {side for side in same_key if side.role == "paused"}
    settled = {side for side in same_key if side.role == "settled"}
    if len(paused) * len(settled) > _MAX_CANDIDATES**2:
        return {}
    pairs = {(late.trace_id, early.trace_id) for late in settled for early in paused if _fits(early, late)}
    resumes, pauses = Counter(late for late, _ in pairs), Counter(early for _, early in pairs)
    return {late: early for late, early in pairs if resumes[late] == pauses[early] == 1}


def _fits(early: ResumeKey, late: ResumeKey) -> bool:
    compared = (
        (early.call, late.call),
        (early.conversation, late.conversation),
        (early.request, late.request),
    )
    return (
        early.began < late.began
        and early.trace_id != late.trace_id
        and all(None in pair or pair[0] == pair[1] for pair in compared)
        and (
            early.has_arguments or None not in (early.call, late.call, early.conversation, late.conversation)
        )
    )


def _pending(run: Trajectory) -> list[Action]:
    """The calls that a run left pending."""
    if run.termination is None or run.termination.reason not in ("interrupted", "unknown"):
        return []
    calls = [step for step in run.walk() if isinstance(step, ToolStep | DelegationStep)]
    return [step.action for step in calls if step.action and step.status in ("not_run", "unfinished")]


def _executed_first(run: Trajectory) -> list[Action]:
    """The calls that ran before the first model call."""
    leading = takewhile(lambda step: step.kind != "model", run.walk())
    return [step.action for step in leading if isinstance(step, ToolStep | DelegationStep) and step.action]


def _may_settle(run: Trajectory, records: list[Record]) -> bool:
    """A cheap test of whether a trace begins by running a call, or with a call's result."""
    first = next((step.span_id for step in run.walk() if step.kind == "model"), None)
    # Where two instrumentations saw the call, its prompt may be on the outer span.
    spans = {first, *(record.parent_id for record in records if record.span_id == first)}
    prompts = (record.prompt for record in records if record.span_id in spans and record.prompt)
    return bool(_executed_first(run)) or any(
        m.role == "tool" for prompt in prompts for m in prompt.messages[-1:]
    )


def _of_trace(trace_id: str, records: list[Record], run: Trajectory) -> Iterator[ResumeKey]:
    nodes = list(collect(records).nodes.values())
    transcripts = [node.transcript for node in nodes if node.kind == "model" and node.transcript]
    first, last = (transcripts[0], transcripts[-1]) if transcripts else (None, None)
    sides: tuple[tuple[Literal["paused", "settled"], list[Action], Transcript | None], ...] = (
        ("paused", _pending(run), last),
        ("settled", _executed_first(run) + _answered_in(first), first),
    )
    for role, actions, transcript in sides:
        # The same call may be seen as a span and in a prompt, and only one of them may have its id.
        by_key = {
            _digest(call_key(a.name, a.arguments)): a
            for a in sorted(actions, key=lambda a: a.call_id is not None)
        }
        for key, action in by_key.items():
            yield ResumeKey(
                key,
                trace_id,
                role,
                nodes[0].start,
                action.arguments is not None,
                action.call_id and _digest(to_json(action.call_id)),
                run.conversation_id and _digest(to_json(run.conversation_id)),
                _last_user_message(transcript),
            )


def _of_lost_calls(trace_id: str, records: list[Record], run: Trajectory) -> Iterator[ResumeKey]:
    """The keys that join a tool call, which lost its parent in a thread, to the agent that asked for it."""
    calls = [step for step in run.steps if isinstance(step, ToolStep) and step.action.call_id]
    is_lone = len(calls) == len(run.steps) == 1
    spanless = [step for step in calls if step.span_id is None and step.requested_by and step.observation]
    for step in calls if is_lone else spanless if run.agent else ():
        action, began = step.action, min(record.start for record in records)
        key = _digest(to_json([action.call_id, call_key(action.name, action.arguments)]))
        yield ResumeKey(key, trace_id, "settled" if is_lone else "paused", began, has_arguments=True)


def _answered_in(transcript: Transcript | None) -> list[Action]:
    """The calls whose results end a first prompt. A denied call leaves no other sign."""
    own, new_messages = transcript.new_messages() if transcript is not None else (None, [])
    if own is None or not new_messages or any(message.role == "user" for message in new_messages):
        return []
    return [
        Action(
            name=call.name,
            arguments=call.arguments,
            call_id=None if registry.is_item_id(call.id or "") else call.id,
        )
        for call in own.calls
    ]


def _last_user_message(transcript: Transcript | None) -> str | None:
    messages = transcript.backwards() if transcript is not None else ()
    said = next((message.text for message in messages if message.role == "user"), None)
    return said and _digest(to_json(said))


def _digest(json_text: str) -> str:
    """Digests are stored, so a change here would part a paused run from its resume across an upgrade."""
    return hashlib.blake2b(json_text.encode(), digest_size=16).hexdigest()
