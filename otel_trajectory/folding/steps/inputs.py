"""Gives each model step its input, as the difference from an earlier call of the same agent."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from typing import Any

import msgspec

from otel_trajectory.folding.transcripts import Transcript
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.model.record import Message, ToolDefinition
from otel_trajectory.model.trajectory import Action, CallStep, Goal, InputChange, Kept, Step, Tool, Turn
from otel_trajectory.settings import Settings, is_irreversible

_MAX_CONVERSATIONS = 8  # that one agent takes turns in, as a planner and a worker do
_NOTHING = Transcript(None, (), (), None)


class _Sent(msgspec.Struct, eq=False):
    step_id: str | None
    transcript: Transcript
    parameters: dict[str, Any]


def add_inputs(
    steps: list[tuple[Step, int]], models: dict[str, Node], transcribed: list[Goal], settings: Settings
) -> None:
    """Set `input` on one agent's model steps, given all its steps in order, each with its attempt.

    A transcript, such as a chat log, records no prompts: there each call was sent the conversation so far,
    unless it has a prompt of its own. For such an agent, `transcribed` has the goal of each attempt.
    """
    prompts, conversations = _RecordedPrompts(settings), [_ConversationSoFar(goal) for goal in transcribed]
    for step, attempt in steps:
        so_far = conversations[attempt - 1] if conversations else None
        if step.kind == "model":
            model = models[step.id]
            if so_far and model.transcript is None:
                prompts.forget()  # what follows cannot be compared with a prompt from before it
                step.input = so_far.sent_to(model)
            else:
                step.input = prompts.sent_to(model)
        if so_far:
            so_far.add(step)


class _RecordedPrompts:
    """Compares each of an agent's prompts, in order, with an earlier one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._latest: deque[_Sent] = deque(maxlen=_MAX_CONVERSATIONS)  # of each conversation, newest first

    def sent_to(self, model: Node) -> InputChange | None:
        transcript, parameters = model.transcript, model.record.parameters or {}
        if transcript is None and not parameters:
            return None
        sent = _Sent(model.id, transcript or _NOTHING, parameters)
        base = self._base_of(sent.transcript)
        self._latest.appendleft(sent)
        before, now = base.transcript, sent.transcript
        return InputChange(
            base=base.step_id,
            system_prompt=None if now.system == before.system else now.system or "",
            messages=_changed_messages(before, now),
            tools=None if now.tools == before.tools else [tool_of(t, self._settings) for t in now.tools],
            parameters=None if parameters == base.parameters else parameters,
        )

    def forget(self) -> None:
        self._latest.clear()

    def _base_of(self, transcript: Transcript) -> _Sent:
        """The last call of the same conversation, which the new call replaces, or else the last call."""
        alike = [each for each in self._latest if each.transcript.opening == transcript.opening]
        for earlier in alike:
            if earlier.transcript.system == transcript.system:
                self._latest.remove(earlier)
                return earlier
        return (alike or self._latest or [_Sent(None, _NOTHING, {})])[0]


def _changed_messages(before: Transcript, now: Transcript) -> list[Turn | Kept]:
    """The new messages, among the stretches of earlier ones. The cost follows the size of the change."""
    shared = now.shared_with(before)
    old, new = before.messages(shared), now.messages(shared)
    same = 0
    for one, other in zip(old, new, strict=False):
        if one != other:
            break
        same += 1
    shared, old, new = shared + same, old[same:], new[same:]
    parts: list[Turn | Kept] = [Kept(start=0, stop=shared)] if shared else []
    if len(old) < 2 and not (old and old[0] in new):
        return parts + [turn_of(message) for message in new]
    places: dict[bytes, list[int]] = {}
    for place, message in enumerate(old, shared):
        places.setdefault(msgspec.json.encode(message), []).append(place)
    reached = shared
    for message in new:
        equal = places.get(msgspec.json.encode(message), [])
        if (index := bisect_left(equal, reached)) == len(equal):
            parts.append(turn_of(message))
            continue
        reached = equal[index] + 1
        if parts and isinstance(last := parts[-1], Kept) and last.stop == equal[index]:
            last.stop = reached
        else:
            parts.append(Kept(start=equal[index], stop=reached))
    return parts


class _ConversationSoFar:
    """The messages of a transcript up to the current step."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._base: str | None = None
        self._length = 0
        self._parameters: dict[str, Any] = {}
        self._new = [*goal.history, *([Turn(role="user", content=goal.task)] if goal.task else [])]
        self._reply: Turn | None = None

    def sent_to(self, model: Node) -> InputChange:
        goal, is_first, parameters = self._goal, self._base is None, model.record.parameters or {}
        return InputChange(
            base=self._base,
            system_prompt=goal.system_prompt if is_first else None,
            messages=[*([Kept(start=0, stop=self._length)] if self._length else []), *self._new],
            tools=goal.tools or None if is_first else None,
            parameters=None if parameters == self._parameters else parameters,
        )

    def add(self, step: Step) -> None:
        if step.kind == "model" and (sent := step.input):
            self._base, self._new = step.id, []
            self._length = sum(p.stop - p.start if isinstance(p, Kept) else 1 for p in sent.messages)
            self._parameters = self._parameters if sent.parameters is None else sent.parameters
            self._reply = Turn(role="assistant", content=step.message, reasoning=step.reasoning)
            if step.status == "ok":
                self._new.append(self._reply)
        elif step.kind == "user":
            self._new.append(Turn(role="user", content=step.message))
        elif step.kind == "event" and step.name in ("system", "observation"):  # messages, to an importer
            self._new.append(Turn(role="system" if step.name == "system" else "user", content=step.message))
        elif isinstance(step, CallStep) and (action := step.action):
            if self._reply is not None and step.requested_by == self._base:
                asked = Action(name=action.name, arguments=action.arguments, call_id=action.call_id)
                self._reply.tool_calls.append(asked)
            if step.observation or step.error:
                seen = step.observation.content if step.observation else step.error and step.error.message
                self._new.append(Turn(role="tool", content=seen, call_id=action.call_id))


def tool_of(definition: ToolDefinition, settings: Settings) -> Tool:
    return Tool(
        name=definition.name,
        description=definition.description,
        parameters=definition.parameters,
        irreversible=definition.irreversible or is_irreversible(definition.name, settings.irreversible_tools),
    )


def turn_of(message: Message) -> Turn:
    return Turn(
        role=message.role,
        content=message.result if message.role == "tool" else message.text,
        tool_calls=[
            Action(name=call.name, arguments=call.arguments, call_id=call.id) for call in message.calls
        ],
        call_id=message.call_id,
        reasoning=message.reasoning,
    )
