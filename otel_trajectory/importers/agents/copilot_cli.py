"""The `events.jsonl` that GitHub Copilot CLI keeps for each session.

Version 1.0 was tried. The cost is the list price, and not what Copilot charges.
"""

from __future__ import annotations

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.exit_codes import exit_code
from otel_trajectory.dialects.tools import tool_call
from otel_trajectory.dialects.values import mapping, message_text, text
from otel_trajectory.importers.agents.reader import SessionReader, tokens_named
from otel_trajectory.importers.agents.session import Session
from otel_trajectory.importers.values import objects_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Message, Stop, Tokens

_COUNTS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens")


class CopilotCliReader(SessionReader):
    form, agent = "Copilot CLI", "github-copilot"

    @staticmethod
    def recognises(entry: Json) -> bool:
        return entry.get("type") in ("session.start", "user.message") and {"data", "id"} <= entry.keys()

    def read(self, entry: Json) -> None:
        kind, data, key = entry.get("type"), mapping(entry.get("data")), str(entry.get("id"))
        if kind == "session.start":
            self.begin(text(data.get("sessionId"))).model = text(data.get("selectedModel"))
            self.main.attributes = (
                {"cwd": cwd} if (cwd := text(mapping(data.get("context")).get("cwd"))) else {}
            )
        agent_id = text(entry.get("agentId")) or text(data.get("parentToolCallId"))
        session = self.sub_agent(agent_id) if agent_id else self.main
        session.at(entry.get("timestamp"))
        call_id = data.get("toolCallId")
        match kind:
            case "user.message" if data.get("delivery") == "steering" or data.get("isAutopilotContinuation"):
                session.say(text(data.get("content")))
            case "user.message":
                session.prompt(key, text(data.get("content")))
            case "system.message":
                session.context.system = text(data.get("content"))
            case "session.model_change":
                session.model = text(data.get("newModel"))
            case "session.usage_record" if session.run:
                usage = mapping(data.get("usage"))
                session.model = text(usage.get("model")) or session.model
                session.reply(text(usage.get("apiCallId")) or key).tokens = _tokens(usage)
            case "assistant.message":
                _read_reply(session, key, data)
            case "permission.completed":
                granted = str(mapping(data.get("result")).get("kind")).startswith("approved")
                session.decide(call_id, granted, data.get("decisionSource"))
            case "tool.execution_complete":
                error = mapping(data.get("error"))
                value = mapping(data.get("result")).get("content", error.get("message"))
                denied = error.get("code") in ("denied", "rejected")
                record = session.result(call_id, value, data.get("success") is False, denied=denied)
                if record and "shellExecution" in data:
                    record.exit_code = exit_code(mapping(data["shellExecution"]).get("exitCode"))
            case "subagent.started" if agent_id := agent_id or text(call_id):
                self.sub_agent(agent_id).agent = text(data.get("agentName")) or self.agent
                for caller in self.sessions():
                    caller.delegate(call_id, agent_id)
            case "subagent.failed" if agent_id := agent_id or text(call_id):
                self.sub_agent(agent_id).stop(Stop("error", None, text(data.get("error"))))
            case "session.compaction_complete" if data.get("success"):
                session.compact([Message("user", text(data.get("summaryContent")))], is_counted=False)
            case "session.error" if session.run:
                session.fail(key, text(data.get("message")), data.get("errorType"))
            case "abort":
                session.stop(stops.CANCELLED)


def _read_reply(session: Session, key: str, data: Json) -> None:
    asked = objects_in(data.get("toolRequests"))
    calls = tuple(
        tool_call(call.get("name"), call.get("arguments"), call.get("toolCallId")) for call in asked
    )
    session.model = text(data.get("model")) or session.model
    reply = Message("assistant", message_text(data.get("content")), text(data.get("reasoningText")), calls)
    record = session.reply(text(data.get("apiCallId")) or key, reply)
    record.tokens = record.tokens or _tokens(data)


def _tokens(usage: Json) -> Tokens | None:
    return tokens_named(usage, *_COUNTS)
