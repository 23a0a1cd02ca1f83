"""Gemini CLI's chat files, in which a message is written again whenever it changes.

Version 0.72 was tried. The files lack the system prompt and the turn limit. A headless session records no
failed model call, so such a run reads as an error only once it is abandoned.
"""

from __future__ import annotations

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.messages import read_text
from otel_trajectory.dialects.tools import tool_call
from otel_trajectory.dialects.values import count, mapping, message_text, text
from otel_trajectory.importers.agents.reader import SessionReader, tokens_named
from otel_trajectory.importers.values import objects_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Message, Stop
from otel_trajectory.model.span import Batch

_NOT_TYPED = ("<session_context>", "<hook_context>", "System: ")
_REFUSED = ("[Operation Cancelled]", "Tool execution denied by policy", 'Tool execution for "')
_SETTLED = ("success", "error", "cancelled")


class GeminiCliReader(SessionReader):
    form, agent = "Gemini CLI", "gemini-cli"

    def __init__(self, out: Batch) -> None:
        super().__init__(out)
        self._held: list[Json] = []  # the last reply, which may yet change, and what has followed it
        self._seen: set[str] = set()

    @staticmethod
    def recognises(entry: Json) -> bool:
        return "sessionId" in entry and "projectHash" in entry

    def read(self, entry: Json) -> None:
        if self.recognises(entry) and (session_id := text(entry["sessionId"])) != self.main.conversation_id:
            self.begin(
                session_id, session_id if entry.get("kind") == "subagent" else None
            ).provider = "gcp.gemini"
        # Older versions keep one document, or write all its messages anew.
        for message in objects_in(mapping(entry.get("$set", entry)).get("messages")) or [entry]:
            if (key := text(message.get("id"))) is None:
                continue
            if key in self._seen:
                self._held = [message if held["id"] == message["id"] else held for held in self._held]
                continue
            if message.get("type") == "gemini":
                self._release()
            self._seen.add(key)
            self._held.append(message)

    def close(self) -> None:
        self._release()
        self._seen = set()
        super().close()

    def _release(self) -> None:
        held, self._held = self._held, []
        responses = _responses([part for message in held for part in objects_in(message.get("content"))])
        for message in held:
            self.main.at(message.get("timestamp"))
            self._read_message(message, responses)

    def _read_message(self, message: Json, responses: dict[str | None, Json]) -> None:
        session, content = self.main, message.get("content")
        parts = [part for part in objects_in(content) if "functionResponse" not in part]
        said = read_text(parts if isinstance(content, list) else content) or ""
        match message.get("type"):
            case "gemini":
                self._read_reply(message, said, responses)
            case "user" if said.startswith("<state_snapshot>"):
                session.compact([Message("user", said)], is_counted=False)
            case "user" if said.startswith(_NOT_TYPED) or len(parts) < len(objects_in(content)):
                session.show(Message("user", said))
            case "user":
                session.prompt(str(message["id"]), read_text(message.get("displayContent") or said))
            case "error" if session.run and not session.has_answered:
                session.fail(message["id"], said)
            case "info" if said.startswith("Request cancelled"):
                session.stop(stops.CANCELLED)
            case "info" if said.startswith("The session has reached the maximum"):
                session.stop(stops.MAX_STEPS)

    def _read_reply(self, message: Json, said: str, responses: dict[str | None, Json]) -> None:
        session, calls = self.main, objects_in(message.get("toolCalls"))
        thoughts = [
            f"{t.get('subject')}: {t.get('description')}" for t in objects_in(message.get("thoughts"))
        ]
        asked = tuple(tool_call(call.get("name"), call.get("args"), call.get("id")) for call in calls)
        session.model = text(message.get("model")) or session.model
        session.reply(
            message["id"], Message("assistant", message_text(said), "\n".join(thoughts) or None, asked)
        )
        usage = mapping(message.get("tokens"))
        if tokens := tokens_named(usage, "input", "output", "cached", "", "thoughts"):
            tokens.input = (tokens.input or 0) + (count(usage.get("tool")) or 0)
            tokens.output = (tokens.output or 0) + tokens.reasoning
            session.spend(tokens)
        for call in calls:
            self._read_call(call, responses | _responses(objects_in(call.get("result"))))

    def _read_call(self, call: Json, responses: dict[str | None, Json]) -> None:
        session, call_id, status = self.main, text(call.get("id")), call.get("status")
        if status not in _SETTLED and call_id not in responses:
            return
        response = responses.get(call_id, {})
        value = response.get("error", response.get("output", response or None))
        if agent_id := text(call.get("agentId")):
            session.delegate(call_id, agent_id)
        if denied := status == "cancelled" or (status == "error" and str(value).startswith(_REFUSED)):
            session.decide(call_id, granted=False)
        session.at(call.get("timestamp"))
        session.result(call_id, value, status == "error" or "error" in response, denied=denied)
        if call.get("name") == "complete_task" and status == "success":  # how a sub-agent answers
            answer = next(iter(mapping(call.get("args")).values()), None)
            session.stop(Stop("goal_achieved"), message_text(mapping(answer).get("response", answer)))


def _responses(parts: list[Json]) -> dict[str | None, Json]:
    found = (mapping(part["functionResponse"]) for part in parts if "functionResponse" in part)
    return {text(each.get("id")): mapping(each.get("response")) for each in found}
