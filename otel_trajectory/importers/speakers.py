"""Who spoke in a chat log: a person, one of several agents, or a shell whose output is in a user's turn."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from otel_trajectory.dialects.exit_codes import exit_code_in
from otel_trajectory.dialects.values import text
from otel_trajectory.importers.documents import is_message
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import ROLES, Message, ToolCall

SPEAKER = "otel_trajectory.speaker"
"""The member that holds an agent's name, in a message that was given the assistant's role."""

_ROLES = {*ROLES, "model"}
_PEOPLE = re.compile(r"(user|human|customer|client|person|admin)([ _-]?(proxy|agent|\d+))*", re.I)
_TOOLS = ("observation", "environment", "ipython", "tool_result", "tool_response", "function_response")
_CODE_BLOCK = re.compile(r"^[ \t]*```[ \t]*([\w+-]*)[ \t]*\r?\n(.*?)(?:\r?\n)?(?:```|\Z)", re.M | re.S)
_SHELLS = ("", "sh", "bash", "shell", "console", "zsh", "mswea_bash_command")


def with_agents_as_assistants(items: list[Any]) -> list[Any]:
    """The items, with the assistant's role for each agent that is logged under its name or as a user."""
    messages = list(filter(is_message, items))
    is_group = _is_group_of_agents(messages)
    if not is_group and all(message["role"].lower() in _ROLES for message in messages):
        return items
    return [_recast(item, is_group) if is_message(item) else item for item in items]


def _is_group_of_agents(messages: list[Json]) -> bool:
    """Whether the named users are agents. Several named people who talk to one assistant are not."""
    turns = [(ROLES.get(m["role"].lower()), _agent_name(m)) for m in messages]
    turns = [(role, name) for role, name in turns if role in ("user", "assistant")]
    users = {name for role, name in turns if role == "user"} - {None}
    assistants = {name for role, name in turns if role == "assistant"}
    if not users or assistants == {None}:
        return False
    if not assistants:
        return len(users) > 1
    ran_code = any(m["role"] == "user" and exit_code_in(m.get("content")) is not None for m in messages)
    return bool(users & assistants) or ran_code or turns[0][0] == "assistant" or turns[0][1] is None


def _agent_name(message: Json) -> str | None:
    name = text(message.get("name"))
    return None if name is None or _PEOPLE.fullmatch(name) else name


def _recast(message: Json, is_group: bool) -> Json:
    role = message["role"].lower()
    if role in _TOOLS:
        return message | {"role": "tool"}
    if role in _ROLES:
        name = _agent_name(message) if is_group and ROLES.get(role) in ("user", "assistant") else None
        if name is None:
            return message
    else:
        name = message["role"]
    if _PEOPLE.fullmatch(name) or exit_code_in(message.get("content")) is not None:
        return message | {"role": "user"}
    return message | {"role": "assistant", SPEAKER: name}


def with_commands_as_calls(messages: list[Message]) -> list[Message]:
    """The messages, with a call for each block of code whose exit code the next user's turn reports."""
    found = list(messages)
    for position, (reply, answer) in enumerate(pairwise(messages)):
        is_exchange = (reply.role, answer.role) == ("assistant", "user") and not reply.calls
        if is_exchange and exit_code_in(answer.text) is not None and (call := command_in(reply.text)):
            found[position] = replace(reply, calls=(call,))
            found[position + 1] = Message("tool", result=answer.text)
    return found


def command_in(reply: str | None) -> ToolCall | None:
    """The code in a reply's fenced blocks, as a call of `bash` or of a tool named for its language."""
    blocks = _CODE_BLOCK.findall(reply or "")
    if not (blocks := [block for block in blocks if block[0]] or blocks):
        return None
    language = blocks[-1][0]
    code = "\n".join(code for each, code in blocks if each == language)
    return (
        ToolCall("bash", {"command": code})
        if language.lower() in _SHELLS
        else ToolCall(language, {"code": code})
    )
