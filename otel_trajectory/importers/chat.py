"""Imports chat logs: lists of messages with no times or token counts."""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import Any

from otel_trajectory.dialects.media import describe_part
from otel_trajectory.dialects.messages import MessageReader, merge_reply
from otel_trajectory.dialects.values import text
from otel_trajectory.errors import FormatError
from otel_trajectory.folding.steps.calls import CANDIDATES, Call, Requests
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.importers.documents import is_message
from otel_trajectory.importers.to_records import derived_id
from otel_trajectory.model.json_values import Json, parsed, to_text
from otel_trajectory.model.record import ROLES, Message, Record, ToolCall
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
from otel_trajectory.otlp.ids import TRACE_ID_DIGITS
from otel_trajectory.otlp.limits import require_few

_NOT_SPOKEN = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_MEDIA_PLACES = ("url", "image_url", "file_data", "path", "filename", "file_id")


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
    messages = _messages(log[name] + objects_in(replies))
    require_few(sum(1 + len(message.calls) for message in messages), "steps")
    goal, rest = _split_goal(system + messages)
    goal.tools = tools_of(log.get("tools") or log.get("functions"))
    run_id = text(log.get("id")) or text(log.get("run_id"))
    return Trajectory(
        run_id=run_id or derived_id(TRACE_ID_DIGITS, log | {name: messages}),
        agent=text(log.get("agent")),
        conversation_id=text(log.get("conversation_id")),
        goal=goal,
        attributes=_attributes(log),
        steps=_steps(rest, text(log.get("model"))),
    )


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
        if (name := text(function.get("name")))
    ]


def text_of(content: Any) -> str | None:
    """Text, or a list of parts as text. Media stays a data URL."""
    parts = content if isinstance(content, list) else [content]
    return "\n".join(filter(None, map(_part_text, parts))) or None


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def decoded(value: Any) -> Any:
    """Arguments or a result that were logged as JSON text, as the value. Other text stays as it is."""
    found = parsed(value.lstrip()) if isinstance(value, str) else value
    return value if isinstance(found, str) else found


class _VerbatimReader(MessageReader):
    """Keeps values as the log has them, because ids are derived from them. `to_records` reads them later."""

    def part_text(self, kind: str, part: Any) -> str | None:
        return _part_text(part)

    def call(self, name: object, arguments: Any, call_id: object) -> ToolCall:
        return ToolCall(text(name) or "unknown", decoded(arguments), text(call_id))

    def result(self, value: Any, call_id: object, name: object, failed: bool) -> Message:
        parts = objects_in(value)
        is_text = parts and len(parts) == len(value) and all("type" in p and "text" in p for p in parts)
        result = decoded(text_of(value) if is_text else value)
        return Message("tool", call_id=text(call_id), name=text(name), result=result, failed=failed)


_read = _VerbatimReader().read


def _part_text(part: Any) -> str | None:
    if part is None or isinstance(part, str):
        return part
    if not isinstance(part, dict):
        return to_text(part)
    if not isinstance(kind := part.get("type"), str):  # Gemini and Bedrock give a text part no type
        return to_text(
            part["text"] if "text" in part and part.keys() <= {"text", "thoughtSignature"} else part
        )
    if kind in _NOT_SPOKEN:
        return None
    said = part.get("text", part.get("content" if kind == "text" else "refusal"))
    return said if isinstance(said, str) else _media_text(kind, part)


def _media_text(kind: str, part: Json) -> str:
    source = part.get(kind) or part.get("source") or part
    if isinstance(source, dict):
        if isinstance(data := source.get("data"), str) and source.keys() & {"media_type", "format"}:
            return f"data:{source.get('media_type') or 'audio/' + str(source.get('format'))};base64,{data}"
        source = next(filter(None, map(source.get, _MEDIA_PLACES)), None)
    if not isinstance(source, str):
        return describe_part(part) if part.keys() & {"mime_type", "mimeType", "uri"} else f"[{kind}]"
    return source if source.startswith("data:") else f"[{kind}, {source}]"


def _messages(items: list[Any]) -> list[Message]:
    """One message for each turn and each result. Raises `FormatError` for an item that is not a message."""
    require_few(len(items), "messages")
    turns: list[list[Message]] = []
    for number, item in enumerate(items, 1):
        for message in _read_item(item, number):
            if turns and _continues(turns[-1][-1], message, has_role=is_message(item)):
                turns[-1].append(message)
            else:
                turns.append([message])
    return [(len(turn) > 1 and merge_reply(turn)) or turn[0] for turn in turns]


def _read_item(item: Any, number: int) -> tuple[Message, ...]:
    """The messages in one item. The Responses API's built-in tools are read as its functions are."""
    if is_message(item):
        if (role := item["role"].lower()) not in ROLES and role != "model":
            raise FormatError(f"message {number} has a role other than system, user, assistant or tool")
        return _read(item | {"role": role, "id": None})  # in a log that is the message's id, not its call's
    if not isinstance(item, dict) or not isinstance(kind := item.get("type"), str):
        raise FormatError(f"message {number} has no role")
    if kind == "reasoning":
        return _read({"type": kind, "content": text_of(item.get("summary") or item.get("content"))})
    if kind.endswith("_call_output"):
        return _read(item | {"type": "function_call_output", "id": None})
    if not kind.endswith("_call"):
        raise FormatError("a message has a type but no role")
    defaults = {"name": kind.removesuffix("_call"), "input": item.get("action")}
    request = _read(defaults | item | {"type": "function_call"})
    if "call_id" in item:
        return request
    # The provider ran this tool itself, so the item has its result too.
    result, failed = item.get("output") or item.get("results"), item.get("status") == "failed"
    return *request, Message("tool", call_id=text(item.get("id")), result=result, failed=failed)


def _continues(last: Message, message: Message, has_role: bool) -> bool:
    """The Responses API gives one reply as several items: its reasoning, its text, and each call."""
    if not last.role == message.role == "assistant":
        return False
    return bool(message.calls and not has_role) or (last.text is None and not last.calls)


def _attributes(log: Json) -> Json:
    metadata = log.get("metadata")
    members = (metadata if isinstance(metadata, dict) else {}) | log
    return {
        name: value
        for name, value in members.items()
        if isinstance(value, str | int | float) and name not in ("id", "system")
    }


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


def _steps(messages: list[Message], model: str | None) -> list[Step]:
    """A step for each message and each call. A result is a step only if it answers no call."""
    results = _results_by_call(messages)
    answers = set(map(id, results))
    in_order = iter(results)
    steps: list[Step] = []
    for message in messages:
        step_id = str(len(steps))
        if message.role == "assistant":
            steps.append(
                ModelStep(id=step_id, model=model, message=message.text, reasoning=message.reasoning)
            )
            for call in message.calls:
                steps.append(_tool_step(str(len(steps)), call, next(in_order), requested_by=step_id))
        elif message.role == "user":
            steps.append(UserStep(id=step_id, message=message.text))
        elif message.role == "system":
            steps.append(EventStep(id=step_id, kind="event", name="system", message=message.text))
        elif id(message) not in answers:
            steps.append(
                _tool_step(step_id, ToolCall(message.name or "unknown", id=message.call_id), message)
            )
    return steps


def _tool_step(
    step_id: str, call: ToolCall, result: Message | None, requested_by: str | None = None
) -> ToolStep:
    outcome: Json = {"observation": Observation(content=result.result)} if result else {}
    if result and (result.failed or result.denied):
        outcome["status"] = "failed" if result.failed else "not_run"
    action = Action(name=call.name, arguments=call.arguments, call_id=call.id)
    return ToolStep(id=step_id, action=action, requested_by=requested_by, **outcome)


def _results_by_call(messages: list[Message]) -> list[Message | None]:
    """The result of each call, in the order of the calls, as the fold pairs them."""
    requests = Requests()
    calls: list[Call] = []
    waiting: deque[Call] = deque()
    for message in messages:
        if message.calls and message.role == "assistant":
            reply = Node(Record("model", "", "", reply=message), "model", "", 0, 0, 0)
            turn = [Call("", 1, request, reply) for request in message.calls]
            requests.open_turn(turn)
            calls += turn
            waiting = deque(turn)
        elif message.role == "tool":
            while waiting and waiting[0].result:
                waiting.popleft()
            # A log keeps its order, so a result without an id answers the next call of its tool.
            unanswered = (call for call in islice(waiting, CANDIDATES) if call.result is None)
            fitting = (
                call for call in unanswered if call.request and message.name in (None, call.request.name)
            )
            requests.answer([message], list(islice(fitting, 1)))
    return [call.result for call in calls]
