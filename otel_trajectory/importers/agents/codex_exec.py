"""The output of `codex exec --json`, which has each turn's items and usage, and no prompt, model or time.

So its cost is unknown. A resumed turn in a file of its own has the usage of the whole thread.
"""

from __future__ import annotations

from typing import Any

from otel_trajectory.dialects.exit_codes import exit_code
from otel_trajectory.dialects.tokens import tokens_in_usage
from otel_trajectory.dialects.tools import tool_call
from otel_trajectory.dialects.values import count, first, mapping, message_text, text
from otel_trajectory.importers.agents.reader import SessionReader
from otel_trajectory.importers.values import derived_id
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Message, Stop
from otel_trajectory.model.span import Batch

_TOOLS = {"command_execution": "exec_command", "file_change": "apply_patch"}
_NOT_CALLS = ("agent_message", "reasoning", "error", "todo_list")
_OUTCOME = ("id", "type", "status", "aggregated_output", "exit_code", "result", "error", "agents_states")


class CodexExecReader(SessionReader):
    """Nothing marks a model call's bounds, so each result is taken to be followed by another call."""

    form, agent = "Codex", "codex"

    def __init__(self, out: Batch) -> None:
        super().__init__(out)
        self._items: dict[str, Json] = {}  # of this turn, each as it was last written
        self._before: Json = {}

    @staticmethod
    def recognises(entry: Json) -> bool:
        return entry.get("type") == "thread.started" and "thread_id" in entry

    def read(self, entry: Json) -> None:
        match entry:
            case {"type": "thread.started", "thread_id": str(thread)} if thread != self.main.conversation_id:
                self.begin(thread)
                self._before = {}
            case {"type": "turn.started"}:
                self._items = {}
            case {"item": {"id": str(key)} as item}:
                self._items[key] = dict(item)
            case {"type": "turn.completed" | "turn.failed"}:
                self._write_turn(entry)

    def _write_turn(self, last: Json) -> None:
        """A turn has no id, so it is written once it is over, under a digest of all of it."""
        session, items, results = self.main, list(self._items.values()), 0
        session.prompt(derived_id(32, session.conversation_id, items, last), None)
        for item in items:
            said = message_text(item.get("text"))
            if item.get("type") == "agent_message":
                session.reply(results, Message("assistant", said))
            elif item.get("type") == "reasoning":
                session.reply(results, Message("assistant", reasoning=said))
            elif item.get("type") not in _NOT_CALLS:
                self._write_call(item, results)
                results += 1
        if last["type"] == "turn.failed":
            message = text(mapping(last.get("error")).get("message"))
            session.fail("failed", message)
            session.stop(Stop("error", None, message))
        elif run := session.run:
            run.tokens = tokens_in_usage(self._own_usage(mapping(last.get("usage"))))
        session.end_run()
        self._items = {}

    def _write_call(self, item: Json, reply_key: int) -> None:
        kind = text(item.get("type")) or ""
        arguments = item.get("arguments", {key: value for key, value in item.items() if key not in _OUTCOME})
        call = tool_call(item.get("tool") or _TOOLS.get(kind, kind), arguments, item["id"])
        self.main.reply(reply_key, Message("assistant", calls=(call,)))
        if (status := item.get("status")) == "in_progress":
            return
        if denied := status == "declined":
            self.main.decide(call.id, granted=False)
        code = exit_code(item.get("exit_code"))
        value: Any = mapping(item.get("error")).get("message") or first(item, "aggregated_output", "result")
        failed = status == "failed" and code is None  # as in a rollout, where an exit code is no failure
        if record := self.main.result(call.id, value, failed, denied=denied):
            record.exit_code = code

    def _own_usage(self, total: Json) -> dict[str, int]:
        """Usage runs on over a thread."""
        before, self._before = self._before, total
        counts = {name: number for name, value in total.items() if (number := count(value)) is not None}
        own = {name: number - (count(before.get(name)) or 0) for name, number in counts.items()}
        return own if min(own.values(), default=0) >= 0 else counts
