"""Haystack's `Agent`. Version 3 was run. A run that failed has no system prompt."""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tokens import tokens_in_response
from otel_trajectory.dialects.tools import read_result, tool_call
from otel_trajectory.dialects.values import count, mapping, numbered, structure, text
from otel_trajectory.model.record import Failure, Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    get = span.attributes.get
    if span.name == "haystack.agent.run":
        roles.as_agent(span, record, None)
        record.max_turns = count(get("haystack.agent.max_steps"))
        # A model span has its prompt only as a repr, and only the agent's output has the system prompt.
        given, returned = (
            numbered(mapping(structure(get(f"haystack.agent.{side}"), record)).get("messages"))
            for side in ("input", "output")
        )
        system = [message for message in returned[:1] if mapping(message).get("role") == "system"]
        record.prompt = prompt_of(read_messages(given), system)
    elif span.name == "haystack.agent.step.llm":
        roles.as_model(span, record)
        replies = numbered(mapping(structure(get(f"{span.name}.output"), record)).get("replies"))[:1]
        details = mapping(mapping(replies[0]).get("meta")) if replies else {}
        record.reply, record.model = read_reply(replies), text(details.get("model"))
        record.tokens = tokens_in_response(str(details.get("usage")))
        record.finish_reason = finish_reason(details.get("finish_reason"))
    elif span.name == "haystack.agent.step.tool":
        call = tool_call(get("haystack.tool.name"), get(f"{span.name}.input"), None)
        roles.as_tool(span, record, call)
        read_result(record, get(f"{span.name}.output"))
        if get("haystack.tool.error"):
            record.failure = record.failure or Failure()


FRAMEWORK = Framework(scopes={"haystack": _amend})
