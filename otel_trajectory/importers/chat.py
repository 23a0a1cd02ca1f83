"""Imports chat logs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from otel_trajectory.errors import FormatError
from otel_trajectory.model.record import ROLES, Message, ToolCall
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
from otel_trajectory.otlp.limits import TRACE_ID_DIGITS, derived_id, require_few

Json = dict[str, Any]

_NOT_SPOKEN = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


def messages_of(items: list[Any]) -> list[Message]:
    """One message for each turn and each result. Raises `FormatError` for an item that is not a message."""
    require_few(len(items), "messages")
    turns: list[list[Message]] = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict) or not (is_message(item) or isinstance(item.get("type"), str)):
            raise FormatError(f"message {number} has no role")
        if is_message(item) and item["role"].lower() not in ROLES:
            raise FormatError(f"message {number} has a role other than system, user, assistant or tool")
        if is_message(item) and "parts" in item and "content" not in item:
            raise FormatError(f"message {number} has `parts`, where a chat log has `content`")
        for message in _turn(item) if is_message(item) else _response_item(item):
            if turns and _continues(turns[-1][-1], message, is_turn=is_message(item)):
                turns[-1].append(message)
            else:
                turns.append([message])
    return [_merged(turn) if len(turn) > 1 else turn[0] for turn in turns]


def text_of(content: Any) -> str | None:
    """Text, or a list of parts as text. Media stays a data URL, for the dialects to describe."""
    if content is None or isinstance(content, str):
        return content or None
    return (
        "\n".join(filter(None, map(_part_text, content if isinstance(content, list) else [content]))) or None
    )


def decoded(value: Any) -> Any:
    """Arguments or a result that were sent as JSON text, as the value. Other text stays text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def name_of(value: Any) -> str | None:
    return str(value) if type(value) in (str, int) and value != "" else None


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _turn(item: Json) -> Iterator[Message]:
    role, content = ROLES[item["role"].lower()], item.get("content")
    if role == "tool":
        yield _result(item, item.get("tool_call_id"), content)
        return
    blocks = objects_in(content)
    results = [_result(b, b.get("tool_use_id"), b.get("content")) for b in _typed(blocks, "tool_result")]
    yield from results
    calls = [*objects_in(item.get("tool_calls")), *objects_in([item.get("function_call")])]
    thoughts = [block.get("thinking") for block in _typed(blocks, "thinking")]
    text = text_of(content) or text_of(item.get("refusal"))
    if text or not results:
        yield Message(
            role,
            text,
            reasoning=text_of(item.get("reasoning_content") or item.get("reasoning") or thoughts),
            calls=tuple(map(_call, calls + _typed(blocks, "tool_use"))),
        )


def _response_item(item: Json) -> Iterator[Message]:
    kind = item["type"]
    if kind == "reasoning":
        yield Message("assistant", reasoning=text_of(item.get("summary") or item.get("content")))
    elif kind.endswith("_call_output"):
        yield _result(item, item.get("call_id"), item.get("output"))
    elif kind.endswith("_call"):
        call = _call({"name": kind.removesuffix("_call"), "input": item.get("action")} | item)
        yield Message("assistant", calls=(call,))
        if "call_id" not in item:  # a tool that the provider ran itself
            result = item.get("output") or item.get("results")
            yield Message("tool", call_id=call.id, result=result, failed=item.get("status") == "failed")
    else:
        raise FormatError("a message has a type but no role")


def _continues(last: Message, message: Message, is_turn: bool) -> bool:
    """The Responses API gives one reply as several items: its reasoning, its text, and each call."""
    if not last.role == message.role == "assistant":
        return False
    return bool(message.calls and not is_turn) or (last.text is None and not last.calls)


def _merged(items: list[Message]) -> Message:
    return Message(
        "assistant",
        text_of([item.text for item in items]),
        reasoning=text_of([item.reasoning for item in items]),
        calls=tuple(call for item in items for call in item.calls),
    )


def _call(call: Json) -> ToolCall:
    inner = next(iter(objects_in([call.get("function"), call.get("custom")])), call)
    arguments = next((inner[key] for key in ("arguments", "args", "input") if key in inner), None)
    call_id = name_of(call.get("call_id", call.get("id")))
    return ToolCall(name_of(inner.get("name")) or "unknown", decoded(arguments), call_id)


def _result(holder: Json, call_id: Any, content: Any) -> Message:
    parts = objects_in(content)
    is_text = bool(parts) and len(parts) == len(content) and all("type" in p and "text" in p for p in parts)
    return Message(
        "tool",
        call_id=name_of(call_id),
        name=name_of(holder.get("name")),
        result=decoded(text_of(content) if is_text else content),
        failed=holder.get("is_error") is True or holder.get("status") == "error",
    )


def _typed(blocks: list[Json], kind: str) -> list[Json]:
    return [block for block in blocks if block.get("type") == kind]


def _part_text(part: Any) -> str | None:
    if part is None or isinstance(part, str):
        return part
    if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
        return msgspec.json.encode(part).decode()
    if kind in _NOT_SPOKEN:
        return None
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return text
    return _media(kind, part.get(kind) or part.get("source") or part)


def _media(kind: str, source: Any) -> str:
    if isinstance(source, dict):
        if isinstance(data := source.get("data"), str):
            return f"data:{source.get('media_type') or 'audio/' + str(source.get('format'))};base64,{data}"
        places = ("url", "image_url", "file_data", "path", "filename", "file_id")
        source = next(filter(None, map(source.get, places)), None)
    if not isinstance(source, str):
        return f"[{kind}]"
    return source if source.startswith("data:") else f"[{kind}, {source}]"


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
