"""The trajectories of OpenHands before its SDK: a list of actions and observations.

They were read from a sample in its repository. They lack the usage of a plain reply, and sub-agents are not
sub-runs.
"""

from __future__ import annotations

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.exit_codes import exit_code
from otel_trajectory.dialects.messages import out_of_envelope, read_reply
from otel_trajectory.dialects.tokens import tokens_in_usage
from otel_trajectory.dialects.tools import tool_call, tool_definitions
from otel_trajectory.dialects.values import count, mapping, message_text, text
from otel_trajectory.importers.agents.reader import SessionReader
from otel_trajectory.importers.values import derived_id
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Message, Stop
from otel_trajectory.model.span import Batch

_NOT_CALLS = ("recall", "change_agent_state", "null", "condensation_request")
_LIMITS = {"reached maximum iteration": stops.MAX_STEPS, "reached maximum budget": stops.MAX_COST}


class LegacyOpenHandsReader(SessionReader):
    form, agent = "OpenHands", "openhands"

    def __init__(self, out: Batch) -> None:
        super().__init__(out)
        # By the id of each action that awaits its observation.
        self._call_ids: dict[int | None, str | None] = {}

    @staticmethod
    def recognises(entry: Json) -> bool:
        is_event = entry.keys() >= {"action", "args"} or entry.keys() >= {"observation", "extras"}
        return is_event and entry.keys() >= {"id", "timestamp", "source"}

    def read(self, entry: Json) -> None:
        session, args, extras = self.main, mapping(entry.get("args")), mapping(entry.get("extras"))
        if entry.get("id") == 0:  # another trajectory, which no id of its own tells apart
            session, self._call_ids = self.begin(None), {}
        session.conversation_id = session.conversation_id or derived_id(32, entry)
        session.at(entry.get("timestamp"))
        match entry:
            case {"action": "system"}:
                session.context.system = message_text(args.get("content"))
                session.context.tools = tool_definitions(args.get("tools"))
            case {"action": "message", "source": "user"}:
                session.prompt(derived_id(32, entry), message_text(args.get("content")))
            case {"action": "message"}:
                session.reply(str(entry.get("id")), Message("assistant", message_text(args.get("content"))))
            case {"action": "condensation"}:
                session.compact([Message("user", message_text(args.get("summary")))], is_counted=False)
            case {"action": str(action)} if action not in _NOT_CALLS and entry.get("source") != "user":
                self._read_action(entry, action, args)
            case {"observation": "agent_state_changed"} if extras.get("agent_state") == "error":
                reason = text(extras.get("reason")) or ""
                limits = (stop for words, stop in _LIMITS.items() if words in reason)
                session.stop(next(limits, Stop("error", None, reason or None)))
            case {"observation": str(kind), "cause": cause} if count(cause) in self._call_ids:
                call_id = self._call_ids.pop(count(cause))
                if denied := kind == "user_rejected":
                    session.decide(call_id, granted=False)
                if record := session.result(call_id, entry.get("content"), kind == "error", denied=denied):
                    record.exit_code = exit_code((mapping(extras.get("metadata")) or extras).get("exit_code"))
            case {"observation": "error" | "recall", "content": str(said)}:
                session.show(Message("user", message_text(said)))

    def _read_action(self, entry: Json, action: str, args: Json) -> None:
        """Each action repeats the whole response that asked for it, if the model called functions."""
        session, key, made = self.main, str(entry.get("id")), mapping(entry.get("tool_call_metadata"))
        response, call_id = mapping(made.get("model_response")), text(made.get("tool_call_id")) or key
        reply = read_reply(out_of_envelope(response)) or Message(
            "assistant", message_text(args.get("thought"))
        )
        call = next((each for each in reply.calls if each.id == call_id), None)
        call = call or tool_call(made.get("function_name") or action, args, call_id)
        session.model = text(response.get("model")) or session.model
        piece = Message("assistant", reply.text, calls=(call,))
        if action == "finish":
            answer = args.get("final_thought") or reply.text or entry.get("message")
            piece = Message("assistant", message_text(answer))
        session.reply(text(response.get("id")) or key, piece)
        session.spend(tokens_in_usage(mapping(response.get("usage"))))
        self._call_ids[count(entry.get("id"))] = call.id
        if action == "finish":
            session.stop(Stop("goal_achieved"), piece.text)
