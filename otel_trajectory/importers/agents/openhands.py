"""The events of an OpenHands SDK conversation: a folder of them beside `base_state.json`, or one stream.

Version 1.58 was tried. Its local times are read as UTC, and a sub-agent is a run of its own.
"""

from __future__ import annotations

from pathlib import Path

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.exit_codes import exit_code
from otel_trajectory.dialects.messages import read_text
from otel_trajectory.dialects.tools import tool_call, tool_definitions
from otel_trajectory.dialects.values import first, mapping, text
from otel_trajectory.importers.agents.reader import SessionReader, tokens_named
from otel_trajectory.importers.values import objects_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Message, Stop
from otel_trajectory.model.span import Batch

STATE_FILE = "base_state.json"
_COUNTS = (
    "prompt_tokens",
    "completion_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
_LIMITS = {"MaxIterationsReached": stops.MAX_STEPS, "MaxBudgetReached": stops.MAX_COST}


def event_files(state_file: Path | None) -> list[Path]:
    """The events that belong to a file, in order, if it is a conversation's state."""
    if state_file is None or state_file.name != STATE_FILE:
        return []
    files = filter(Path.is_file, state_file.with_name("events").glob("event-*.json"))
    return sorted(files, key=lambda path: (len(path.name), path.name))


class OpenHandsReader(SessionReader):
    form, agent = "OpenHands", "openhands"

    def __init__(self, out: Batch) -> None:
        super().__init__(out)
        self._spent: dict[str | None, tuple[Json, object]] = {}  # by response, its usage and its cost

    @staticmethod
    def recognises(entry: Json) -> bool:
        is_event = entry.get("kind") in ("SystemPromptEvent", "MessageEvent") and "source" in entry
        return is_event or {"id", "agent", "execution_status", "stats"} <= entry.keys()

    def read(self, entry: Json) -> None:
        if "execution_status" in entry:
            self._read_state(entry)
        session, key, call_id = self.main, str(entry.get("id")), entry.get("tool_call_id")
        session.at(entry.get("timestamp"))
        match entry.get("kind"):
            case "SystemPromptEvent":
                session.context.system = read_text([entry.get("system_prompt"), entry.get("dynamic_context")])
                tools = [
                    {"name": t.get("title"), "description": t.get("description")}
                    for t in objects_in(entry.get("tools"))
                ]
                session.context.tools = tool_definitions(tools)
            case "MessageEvent" if entry.get("source") == "agent":
                message = mapping(entry.get("llm_message"))
                self._reply(
                    entry, Message("assistant", read_text(message), text(message.get("reasoning_content")))
                )
            case "MessageEvent" if entry.get("source") == "user":
                session.prompt(key, read_text(entry.get("llm_message")))
            case "MessageEvent":
                session.show(Message("user", read_text(entry.get("llm_message"))))
            case "ActionEvent":
                arguments = mapping(entry.get("tool_call")).get("arguments", entry.get("action"))
                call = tool_call(entry.get("tool_name"), arguments, call_id)
                thought, reasoning = read_text(entry.get("thought")), text(entry.get("reasoning_content"))
                self._reply(entry, Message("assistant", thought, reasoning, (call,)))
                if call.name == "finish":
                    session.stop(Stop("goal_achieved"), text(mapping(call.arguments).get("message")))
            case "ObservationEvent":
                seen = mapping(entry.get("observation"))
                value = read_text(first(seen, "content", "output"))
                if record := session.result(call_id, value or "", seen.get("is_error") is True):
                    record.exit_code = exit_code(seen.get("exit_code"))
            case "AgentErrorEvent":
                session.result(call_id, entry.get("error"), failed=True)
            case "UserRejectObservation":
                session.decide(call_id, False, entry.get("rejection_source"))
                session.result(call_id, entry.get("rejection_reason"), denied=True)
            case "Condensation":
                session.compact([Message("user", text(entry.get("summary")))], is_counted=False)
            case "ConversationErrorEvent" if session.run:
                code, detail = text(entry.get("code")) or "", text(entry.get("detail"))
                if code.startswith("LLM"):
                    session.fail(key, detail, code)
                else:
                    session.stop(_LIMITS.get(code) or Stop("error", code or None, detail))

    def _read_state(self, state: Json) -> None:
        session = self.begin(text(state.get("id")))
        session.model = text(mapping(mapping(state.get("agent")).get("llm")).get("model"))
        self._spent = {}
        for metrics in map(mapping, mapping(mapping(state.get("stats")).get("usage_to_metrics")).values()):
            usages, costs = objects_in(metrics.get("token_usages")), objects_in(metrics.get("costs"))
            for number, usage in enumerate(usages):
                cost = costs[number].get("cost") if len(costs) == len(usages) else None
                self._spent[text(usage.get("response_id"))] = usage, cost

    def _reply(self, event: Json, piece: Message) -> None:
        response_id = text(event.get("llm_response_id")) or str(event.get("id"))
        usage, cost = self._spent.get(response_id, ({}, None))
        self.main.model = text(usage.get("model")) or self.main.model
        self.main.reply(response_id, piece)
        self.main.spend(tokens_named(usage, *_COUNTS), cost)
