"""Claude Code's transcripts, and the `stream-json` output of it and of the Claude Agent SDK.

Version 2.1 was tried. Naming one transcript takes its `subagents` folder too. Any exit code but 0 is a
failure. Neither form has the usage of the call that writes a summary. `stream-json`, which needs `--verbose`,
has the true totals and cost, but not the prompt or each call's own usage.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container
from typing import Any

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.messages import read_reply, read_text
from otel_trajectory.dialects.parameters import read_parameters
from otel_trajectory.dialects.tokens import tokens_in_usage
from otel_trajectory.dialects.tools import tool_definitions
from otel_trajectory.dialects.values import amount, count, first, mapping, text
from otel_trajectory.importers.agents.reader import SessionReader
from otel_trajectory.importers.agents.session import Session
from otel_trajectory.importers.values import derived_id, objects_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Message, Stop, Tokens
from otel_trajectory.model.span import Batch

_COMMAND = re.compile(r"<command-(name|args)>([^<]*)")
# Claude Code writes these in the user's name.
_NOT_TYPED = ("<local-command-", "<bash-", "<task-notification>", "<system-reminder>")
_INTERRUPTED = "[Request interrupted by user"
_REFUSED = re.compile(r"The user doesn't want to (proceed|take)|Claude requested permissions to ")
_TOTALS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheCreationInputTokens": "cache_creation_input_tokens",
}


class ClaudeCodeReader(SessionReader):
    form, agent = "Claude Code", "claude-code"

    def __init__(self, out: Batch) -> None:
        super().__init__(out)
        self._command: tuple[str, str] | None = None  # which is a run only if the model answers it
        self._streamed = _StreamedUsage()

    @staticmethod
    def recognises(entry: Json) -> bool:
        is_message = entry.get("type") in ("user", "assistant") and isinstance(entry.get("message"), dict)
        is_framing = entry.get("type") in ("system", "result") and "subtype" in entry
        return (is_message or is_framing) and ("sessionId" in entry or "session_id" in entry)

    def read(self, entry: Json) -> None:
        session = self._session_of(entry)
        key = text(entry.get("uuid")) or ""
        if entry.get("type") in ("user", "assistant", "attachment", "system"):
            session.at(entry.get("timestamp"))
            key = key or derived_id(32, entry)
        match entry:
            case {"type": "user", "message": dict(message)}:
                self._read_user(session, key, entry, message.get("content"))
            case {"type": "assistant", "message": dict(message)}:
                self._read_reply(session, key, entry, message)
            case {"type": "attachment", "attachment": {"type": "max_turns_reached"}}:
                session.stop(stops.MAX_STEPS)
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": said}}:
                if (said := read_text(said) or "").startswith(_NOT_TYPED):
                    session.show(Message("user", said))
                else:
                    session.say(said)
            case {"type": "attachment", "rendered": list(parts)}:
                for part in objects_in(parts):
                    session.show(Message("system", read_text(part.get("content"))))
            case {"type": "api-request-shape", "shape": dict(shape)}:
                session.context.system = read_text(shape.get("system"))
                session.context.tools = tool_definitions(shape.get("tools"))
            case {"type": "api-request", "params": dict(sent)}:
                session.parameters = read_parameters(sent)
            case {"type": "system", "subtype": "init"}:
                session.context.tools, session.model = (
                    tool_definitions(entry.get("tools")),
                    text(entry.get("model")),
                )
            case {"type": "system", "subtype": "compact_boundary"}:
                if mapping(first(entry, "compactMetadata", "compact_metadata")).get("trigger") == "manual":
                    session.end_run()
                session.compact((), is_counted="session_id" in entry)
            case {"type": "system", "subtype": "api_error"} if session.run:  # which it goes on to retry
                session.fail(key, _error_text(entry.get("error")))
            case {"type": "system", "subtype": "permission_denied"}:
                session.decide(entry.get("tool_use_id"), granted=False)
            case {"type": "result"}:
                self._read_result(session, entry)

    def _session_of(self, entry: Json) -> Session:
        conversation_id = text(first(entry, "sessionId", "session_id"))
        if conversation_id not in (None, self.main.conversation_id):
            self.begin(conversation_id).provider = "anthropic"
            self._command, self._streamed = None, _StreamedUsage()
        if "cwd" in entry:
            self.main.attributes = {
                name: entry[name] for name in ("cwd", "gitBranch") if text(entry.get(name))
            }
        if call_id := text(entry.get("parent_tool_use_id")):
            session = self.sub_agent(sub_agent_id := f"{conversation_id}.{call_id}")
            for caller in self.sessions() if session.run is None else ():
                caller.delegate(call_id, sub_agent_id)
        elif entry.get("isSidechain") or "agentId" in entry:
            session = self.sub_agent(f"{self.main.conversation_id}.{entry.get('agentId')}")
        else:
            return self.main
        session.agent, session.provider = text(entry.get("subagent_type")) or session.agent, "anthropic"
        return session

    def _read_user(self, session: Session, key: str, entry: Json, content: Any) -> None:
        results = [block for block in objects_in(content) if block.get("type") == "tool_result"]
        for block in results:
            self._read_hand_back(mapping(entry.get("tool_use_result")), block.get("tool_use_id"))
            _read_tool_result(session, entry, block)
        said = read_text([b for b in content if b not in results] if results else content) or ""
        if said.startswith(_INTERRUPTED):
            session.stop(stops.CANCELLED)
        elif said.startswith(("<command-name>", "<command-message>")) and not entry.get("isMeta"):
            self._command = key, " ".join(words for _, words in _COMMAND.findall(said)).strip()
        elif (
            results
            or said.startswith(_NOT_TYPED)
            or any(map(entry.get, ("isMeta", "isCompactSummary", "isSynthetic")))
        ):
            session.show(Message("user", said))
        else:
            self._command = None
            session.prompt(key, said)

    def _read_hand_back(self, outcome: Json, call_id: object) -> None:
        """A stream has a sub-agent's last reply only in the result of the call that started it."""
        if "agentId" in outcome and "content" in outcome:
            session = self.sub_agent(f"{self.main.conversation_id}.{call_id}")
            if session.run and not session.has_answered:
                record = session.reply("hand-back", Message("assistant", read_text(outcome["content"])))
                self._streamed.note(
                    record.span_id, session.model, tokens_in_usage(mapping(outcome.get("usage")))
                )

    def _read_reply(self, session: Session, key: str, entry: Json, message: Json) -> None:
        reply, is_synthetic = read_reply(message), message.get("model") == "<synthetic>"
        failed = entry.get("isApiErrorMessage") or (is_synthetic and entry.get("error"))
        if is_synthetic and not failed:  # Claude Code's own words, which no model wrote
            return
        if self._command or session.run is None:
            session.prompt(*(self._command or (key, None)))
            self._command = None
        if failed:
            session.fail(key, reply.text if reply else None, entry.get("apiErrorType"))
            return
        session.model = text(message.get("model")) or session.model
        record = session.reply(text(message.get("id")) or key, reply, message.get("stop_reason"))
        tokens = tokens_in_usage(mapping(message.get("usage")))
        if "session_id" in entry:
            self._streamed.note(record.span_id, session.model, tokens)
        else:
            session.spend(tokens, entry.get("costUSD"))

    def _read_result(self, session: Session, entry: Json) -> None:
        if session.run is None:
            if entry.get("num_turns") == 0:  # a command such as /compact, whose cost goes to the next run
                return
            session.prompt(text(entry.get("uuid")) or derived_id(32, entry), None)
        if run := session.run:
            run.tokens, run.estimated_cost_usd = self._streamed.totals(entry)
            run.requested_model, run.provider = session.model, session.provider
        said, subtype = text(entry.get("result")), text(entry.get("subtype")) or "success"
        if str(entry.get("terminal_reason")).startswith("aborted"):
            session.stop(stops.CANCELLED)
        elif subtype != "success" or entry.get("is_error"):
            message = said or read_text(entry.get("errors"))
            error = Stop("error", text(entry.get("terminal_reason")), message)
            session.stop(stops.COMMON_FINISH_REASONS.get(subtype, error))
        elif stop := stops.COMMON_FINISH_REASONS.get(text(entry.get("stop_reason")) or ""):
            session.stop(stop, said)
        else:
            session.stop(Stop("goal_achieved"), said)
        session.end_run()


def _read_tool_result(session: Session, entry: Json, block: Json) -> None:
    call_id, content, failed = block.get("tool_use_id"), block.get("content"), block.get("is_error") is True
    noted = next(
        (each for each in objects_in(entry.get("tool_result_meta")) if each.get("id") == call_id), {}
    )
    decision = mapping(entry.get("permissionDecision") or noted.get("permission_decision"))
    denied = failed and bool(
        entry.get("toolDenialKind")
        or noted.get("non_execution_kind")
        or decision.get("decision") == "reject"
        or _REFUSED.match(read_text(content) or "")
    )
    source = text(decision.get("source"))
    if denied or (source or "").startswith("user"):  # a standing rule that allows a call is no step
        session.decide(call_id, not denied, source)
    outcome = mapping(entry.get("toolUseResult"))
    if agent_id := text(outcome.get("agentId")):
        session.delegate(call_id, f"{session.conversation_id}.{agent_id}")
    session.result(call_id, content, failed, denied=denied)


def _error_text(error: Any) -> str | None:
    for _ in range(2):
        error = mapping(error).get("error", error)
    return text(mapping(error).get("message"))


class _StreamedUsage:
    """A stream's replies have counts from before they were written, so only its `result` has true ones."""

    def __init__(self) -> None:
        self._inputs: dict[str, tuple[str | None, int]] = {}
        self._before: Json = {}

    def note(self, call: str, model: str | None, tokens: Tokens | None) -> None:
        self._inputs[call] = model, (tokens and tokens.input) or 0

    def totals(self, result: Json) -> tuple[Tokens | None, float | None]:
        """`usage` leaves out sub-agents. `modelUsage` and the cost have them, but run on over a session."""
        before, self._before = self._before, result
        calls, self._inputs = self._inputs.values(), {}
        spent = _counts(result)
        spent.subtract(_counts(before))
        own, whole = tokens_in_usage(mapping(result.get("usage"))), tokens_in_usage(spent)
        cost = (amount(result.get("total_cost_usd")) or 0) - (amount(before.get("total_cost_usd")) or 0)
        # The first result of a resumed session also counts what was spent before this file began.
        stated = tokens_in_usage(_counts(result, {model for model, _ in calls})) or Tokens()
        is_resumed = not before and (stated.input or 0) > sum(given for _, given in calls)
        if is_resumed or cost < 0 or min(spent.values(), default=0) < 0:
            return own, None
        return (whole if whole and whole.input else own), cost or None


def _counts(result: Json, models: Container[str | None] | None = None) -> Counter[str]:
    """A session's tokens so far, of these models or of all, under the API's names."""
    counts: Counter[str] = Counter()
    for model, usage in mapping(result.get("modelUsage")).items():
        if models is None or model in models:
            counts.update({name: count(mapping(usage).get(key)) or 0 for key, name in _TOTALS.items()})
    return counts
