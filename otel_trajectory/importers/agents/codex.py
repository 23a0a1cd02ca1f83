"""The rollouts of Codex, which hold the items of the Responses API among its own events.

Version 0.177 was tried. A rollout lacks granted approvals and tool definitions, and a failed tool is known
only by Codex's own words.
"""

from __future__ import annotations

import re
from typing import Any

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.exit_codes import exit_code, exit_code_in
from otel_trajectory.dialects.messages import read_messages, read_reply, read_text
from otel_trajectory.dialects.values import count, first, mapping, text
from otel_trajectory.importers.agents.reader import SessionReader, tokens_named
from otel_trajectory.importers.values import derived_id, objects_in
from otel_trajectory.model.json_values import Json, parsed
from otel_trajectory.model.record import Message, Stop, Tokens
from otel_trajectory.model.span import Batch

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)
# Older rollouts do not mark the messages that Codex writes in the user's name.
_NOT_TYPED = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|user_shell_command|turn_aborted"
    r"|subagent_notification|skill)>)"
)
_REFUSED = re.compile(r"(\w+ failed[^\n]{0,200}?\bRejected\(|(exec command |patch )?rejected(:| by user))")
# A rollout has no flag for a tool's failure, only these words of Codex's own.
_FAILED = re.compile(
    r"(apply_patch verification|exec_command|write_stdin) failed|unable to \w+ image at|execution error: "
    r"|failed to parse function arguments|unsupported (custom tool )?call: |aborted by user"
)
_LIMITS = {"context_window_exceeded": stops.MAX_TOKENS}


class CodexReader(SessionReader):
    form, agent = "Codex", "codex"

    def __init__(self, out: Batch) -> None:
        super().__init__(out)
        self._meta: Json = {}
        self._turn_id: str | None = None
        self._calls = 0  # made in this run. A reply's items have no id in common
        self._total: object = None
        self._early_usage: Tokens | None = None  # older versions count a reply before they write it
        self._outcomes: dict[str | None, Json] = {}

    @staticmethod
    def recognises(entry: Json) -> bool:
        return entry.get("type") in ("session_meta", "response_item", "event_msg") and "payload" in entry

    def read(self, entry: Json) -> None:
        payload = mapping(entry.get("payload"))
        if entry.get("type") == "session_meta":
            self._read_meta(payload)
        if (count(entry.get("ordinal")) or 0) < (
            count(self._meta.get("subagent_history_start_ordinal")) or 0
        ):
            return  # copied from its caller, where it is counted
        self.main.at(entry.get("timestamp"))
        match entry.get("type"):
            case "turn_context":
                self.main.model = text(payload.get("model")) or self.main.model
                self.main.parameters = (
                    {"reasoning_effort": effort} if (effort := payload.get("effort")) else None
                )
            case "response_item":
                self._read_item(payload, entry)
            case "event_msg":
                self._read_event(payload)
            case "compacted":
                if self._early_usage:  # a turn may begin with this, before its prompt is written
                    self._begin_turn(entry, None)
                self._settle_usage()
                context = payload.get("replacement_history") or payload.get("message")
                self.main.compact(read_messages(context), is_counted=True)

    def _read_meta(self, meta: Json) -> None:
        thread_id = text(meta.get("id"))
        if self._meta and thread_id in (self._meta.get("id"), self._meta.get("forked_from_id")):
            return
        spawn = mapping(mapping(mapping(meta.get("source")).get("subagent")).get("thread_spawn"))
        parent_id = text(spawn.get("parent_thread_id"))
        session = self.begin(parent_id or thread_id, parent_id and thread_id)
        self._meta, self._total, self._turn_id = meta, None, None
        session.agent = text(first(spawn, "agent_role", "agent_nickname")) or self.agent
        session.provider = text(meta.get("model_provider"))
        session.attributes = {"cwd": cwd} if (cwd := text(meta.get("cwd"))) else {}
        session.context.system = text(mapping(meta.get("base_instructions")).get("text"))

    def _read_item(self, item: Json, entry: Json) -> None:
        kind, session = text(item.get("type")) or "", self.main
        if kind.endswith("_output"):
            self._read_output(text(item.get("call_id")), item.get("output", item.get("tools")))
        elif kind != "message" or item.get("role") == "assistant":
            if kind == "local_shell_call" or (
                kind.endswith("_call") and "call_id" in item and "name" not in item
            ):
                arguments = first(item, "action", "arguments")
                item = item | {
                    "type": "function_call",
                    "name": kind.removesuffix("_call"),
                    "arguments": arguments,
                }
            if (piece := read_reply([item])) and (kind == "reasoning" or piece != Message("assistant")):
                self._begin_turn(entry, None)
                record = session.reply(self._calls, piece)
                record.tokens, self._early_usage = record.tokens or self._early_usage, None
        elif item.get("role") == "user" and _was_typed(item):
            if self._turn_id is None and session.last_reply:  # from before rollouts marked their turns
                self._end_turn()
            if not self._begin_turn(entry, read_text(item)):
                self._calls += 1
                session.say(read_text(item))
        else:
            session.show(Message("user" if item.get("role") == "user" else "system", read_text(item)))

    def _read_output(self, call_id: str | None, output: Any) -> None:
        session, outcome = self.main, self._outcomes.pop(call_id, {})
        self._calls += 1
        if agent_id := text(mapping(output).get("agent_id")):
            session.delegate(call_id, agent_id)
        code = exit_code(outcome.get("exit_code"))
        ran = code is not None or exit_code_in(parsed(output)) is not None
        if denied := outcome.get("status") == "declined" or bool(
            not ran and _REFUSED.match(text(output) or "")
        ):
            session.decide(call_id, granted=False)
        is_error = outcome.get("status") == "failed" or _FAILED.match(text(output) or "")
        failed = False if ran else True if is_error else None
        if (record := session.result(call_id, output, failed, denied=denied)) and code is not None:
            record.exit_code = code

    def _read_event(self, event: Json) -> None:
        session = self.main
        match event:
            case {"type": "task_started" | "turn_started"}:
                self._end_turn()
                self._turn_id = text(event.get("turn_id"))
            case {"type": "token_count", "info": dict(info)} if info.get("total_token_usage") != self._total:
                self._total = info.get("total_token_usage")
                self._read_usage(tokens_named(mapping(info.get("last_token_usage")), *_COUNTS))
            case {"type": "item_completed", "item": {"id": str(call_id), "status": _} as item}:
                self._outcomes[call_id] = item
                for agent_id in (
                    item.get("receiver_thread_ids") or () if item.get("tool") == "spawn_agent" else ()
                ):
                    session.delegate(call_id, str(agent_id))
            case {"type": "turn_aborted"}:
                session.stop(stops.CANCELLED)
                self._end_turn()
            case {"type": "task_complete" | "turn_complete", "error": dict(error)} | (
                {"type": "error"} as error
            ):
                if session.run and not session.run.ending:
                    message, kind = text(error.get("message")), text(error.get("codex_error_info")) or ""
                    session.fail("failed", message)
                    session.stop(_LIMITS.get(kind) or Stop("error", None, message))
            case {"type": "task_complete" | "turn_complete"}:
                self._end_turn()

    def _read_usage(self, tokens: Tokens | None) -> None:
        if tokens is None or not (tokens.input or tokens.output):
            return
        self._settle_usage()
        if (last := self.main.last_reply) and last.tokens is None:
            last.tokens = tokens
        else:
            self._early_usage = tokens
        self._calls += 1

    def _settle_usage(self) -> None:
        """Usage that no reply followed is that of a call whose reply is not in the file."""
        if self._early_usage and self.main.run:
            self.main.reply([self._calls, "unseen"]).tokens = self._early_usage
        self._early_usage = None

    def _begin_turn(self, entry: Json, task: str | None) -> bool:
        if self.main.run is not None:
            return False
        self.main.prompt(self._turn_id or derived_id(32, self.main.conversation_id, entry), task)
        self._calls = 0
        return True

    def _end_turn(self) -> None:
        self._settle_usage()
        self._turn_id, self._outcomes = None, {}
        if not self.main.is_sub_agent:
            self.main.end_run()


def _was_typed(item: Json) -> bool:
    kinds = mapping(item.get("internal_chat_message_metadata_passthrough")).get("content_item_kinds")
    if isinstance(kinds, list) and "unknown" not in kinds:
        return any(str(kind).startswith("user.") for kind in kinds)
    return not any(_NOT_TYPED.match(text(part.get("text")) or "") for part in objects_in(item.get("content")))
