"""Microsoft's AutoGen, Semantic Kernel and Agent Framework.

AutoGen 0.7 was run. Its own spans have only the names of agents and tools, and whether a tool failed. Nothing
shows its limit on turns, and a team has no finish reason and scatters one run over many traces. At their
limit the other two have the model sum up, which reads as `goal_achieved`.
"""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.stops import CANCELLED
from otel_trajectory.dialects.tokens import tokens_in_response
from otel_trajectory.dialects.values import mapping, message_text, numbered, text, time_of
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend_autogen_runtime(span: Span, record: Record) -> None:
    """Read model calls from the messages that a team's runtime passes on. AutoGen has no model spans."""
    envelope = mapping(span.attributes.get("message"))
    message = mapping(envelope.get("message"))
    said, usage = message.get("content"), message.get("models_usage")
    if opening := numbered(envelope.get("messages")):
        record.kind, record.task = "group", message_text(mapping(opening[-1]).get("content"))
        return
    if usage:
        roles.as_model(span, record)
        record.tokens = tokens_in_response(str(usage))
        record.reply = read_reply({"tool_calls": said} if isinstance(said, list) else {"content": said})
    elif message.get("type") == "ToolCallExecutionEvent":
        results = [{**mapping(result), "type": "tool_result"} for result in numbered(said)]
        record.kind, record.prompt = "group", prompt_of(read_messages(results, "tool"))
    if record.kind != "skeleton" and (written := time_of(message.get("created_at"))):
        # It belongs with the agent that wrote it, and not where and when it was delivered.
        record.name, record.parent_id = text(message.get("source")), None
        record.start = record.end = written


FRAMEWORK = Framework(
    scopes={
        "AgentRuntime": _amend_autogen_runtime,
        **dict.fromkeys(("autogen", "semantic_kernel", "agent_framework")),
    },
    packages=("semantic_kernel",),
    errors=(ErrorRule("OperationCancelledException", CANCELLED),),
    tools=(
        BuiltinTool("handoff", "transfer_to_(?P<agent>.+)", r"Handoff to \w+\.$", parameters=()),
        BuiltinTool("handoff", "handoff_to_(?P<agent>.+)", r"Handoff to the .+ agent\.$", parameters=()),
        BuiltinTool("handoff", "Handoff-transfer_to_(?P<agent>.+)", None),  # Semantic Kernel
    ),
)
