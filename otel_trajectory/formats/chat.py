"""A chat log as a trajectory."""

from __future__ import annotations

from collections import deque
from typing import Any

from otel_trajectory.errors import FormatError
from otel_trajectory.formats.chat_messages import Json, is_message, messages_of, name_of, objects_in, text_of
from otel_trajectory.formats.ids import TRACE_ID_DIGITS, derived_id
from otel_trajectory.formats.limits import require_few
from otel_trajectory.model.record import Message
from otel_trajectory.model.trajectory import (
    Action,
    EventStep,
    Goal,
    ModelStep,
    Observation,
    Step,
    Tool,
    ToolStep,
    Trajectory,
    Turn,
    UserStep,
)


def message_lists(log: Json) -> list[str]:
    """The members that hold a conversation. If `messages` does, the others do not count."""
    names = [
        name for name, value in log.items() if isinstance(value, list) and any(map(is_message, value[:1]))
    ]
    return ["messages"] if "messages" in names else names


def read_chat(log: Json) -> Trajectory:
    """The run in an object with one list of messages. Its other plain members are the run's attributes."""
    name, *others = message_lists(log)
    if others:
        raise FormatError("it has several lists of messages; call the one that is the run `messages`")
    system = [Message("system", text_of(log["system"]))] if log.get("system") else []
    replies = [choice.get("message") for choice in objects_in(log.get("choices"))[:1]]
    messages = messages_of(log[name] + objects_in(replies))
    require_few(sum(1 + len(message.calls) for message in messages), "steps")
    goal, rest = _split_goal(system + messages)
    goal.tools = tools_of(log.get("tools") or log.get("functions"))
    steps = _Steps(name_of(log.get("model")))
    for message in rest:
        steps.add(message)
    run_id = name_of(log.get("id")) or name_of(log.get("run_id"))
    return Trajectory(
        run_id=run_id or derived_id(TRACE_ID_DIGITS, log | {name: messages}),
        agent=name_of(log.get("agent")),
        conversation_id=name_of(log.get("conversation_id")),
        goal=goal,
        attributes=_attributes(log),
        steps=steps.steps,
    )


def _attributes(log: Json) -> Json:
    metadata = log.get("metadata")
    members = (metadata if isinstance(metadata, dict) else {}) | log
    return {
        name: value
        for name, value in members.items()
        if isinstance(value, str | int | float) and name not in ("id", "system")
    }


def tools_of(definitions: Any) -> list[Tool]:
    """Tool definitions as OpenAI or Anthropic take them."""
    functions = [next(iter(objects_in([tool.get("function")])), tool) for tool in objects_in(definitions)]
    require_few(len(functions), "tools")
    return [
        Tool(
            name=name,
            description=text_of(function.get("description")),
            parameters=function.get("parameters", function.get("input_schema")),
        )
        for function in functions
        if (name := name_of(function.get("name")))
    ]


def _split_goal(messages: list[Message]) -> tuple[Goal, list[Message]]:
    """The first thing that the user says before any tool is used is the task. A greeting is history."""
    stop = next((i for i, m in enumerate(messages) if m.role in ("user", "tool") or m.calls), len(messages))
    has_task = stop < len(messages) and messages[stop].role == "user"
    if not has_task:
        stop = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    before = messages[:stop]
    goal = Goal(
        task=messages[stop].text if has_task else None,
        system_prompt="\n\n".join(m.text for m in before if m.role == "system" and m.text) or None,
        history=[Turn(role=m.role, content=m.text) for m in before if m.role != "system"],
    )
    return goal, messages[stop + has_task :]


class _Steps:
    """Turns messages into steps, giving each call its own result even where call ids repeat."""

    def __init__(self, model: str | None) -> None:
        self.steps: list[Step] = []
        self._model = model
        # Under each thing that a result may know its call by, the calls of the latest reply that had it.
        self._waiting: dict[tuple[str, str | None], deque[ToolStep]] = {}

    def add(self, message: Message) -> None:
        if message.role == "assistant":
            self._reply(message)
        elif message.role == "tool":
            self._result(message)
        elif message.role == "user":
            self.steps.append(UserStep(id=self._next_id, message=message.text))
        else:
            self.steps.append(EventStep(id=self._next_id, kind="event", name="system", message=message.text))

    def _reply(self, message: Message) -> None:
        reply = ModelStep(
            id=self._next_id, model=self._model, message=message.text, reasoning=message.reasoning
        )
        self.steps.append(reply)
        waiting: dict[tuple[str, str | None], deque[ToolStep]] = {}
        for call in message.calls:
            action = Action(name=call.name, arguments=call.arguments, call_id=call.id)
            self.steps.append(step := ToolStep(id=self._next_id, action=action, requested_by=reply.id))
            for key in (("id", call.id), ("name", call.name), ("name", None)):
                waiting.setdefault(key, deque()).append(step)
        self._waiting |= waiting

    def _result(self, message: Message) -> None:
        if message.call_id:
            step = self._answered_next("id", message.call_id) or self._answered_next("id", None)
        else:
            step = self._answered_next("name", message.name)
        if step is None:
            action = Action(name=message.name or "unknown", call_id=message.call_id)
            self.steps.append(step := ToolStep(id=self._next_id, action=action))
        step.observation = Observation(content=message.result)
        if message.failed:
            step.status = "failed"

    def _answered_next(self, by: str, value: str | None) -> ToolStep | None:
        waiting = self._waiting.get((by, value))
        while waiting:
            if (step := waiting.popleft()).observation is None:
                return step
        return None

    @property
    def _next_id(self) -> str:
        return str(len(self.steps))
