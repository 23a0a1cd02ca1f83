"""OpenTelemetry's GenAI conventions, under their current names and their older ones, and its MCP spans."""

from __future__ import annotations

import re
from typing import Any, get_args

from otel_trajectory import semconv
from otel_trajectory.dialects import events, native, openllmetry, roles
from otel_trajectory.dialects.exit_codes import exit_code
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.dialects.labels import read_label
from otel_trajectory.dialects.messages import merge_reply, out_of_envelope, read_reply
from otel_trajectory.dialects.parameters import parameters_in
from otel_trajectory.dialects.prompts import Conversations, prompt_of
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, finish_reason
from otel_trajectory.dialects.tools import handoff_call, is_destructive, read_result, reads_as_error
from otel_trajectory.dialects.values import SEQUENCE, content, first, flag, mapping, structure, text
from otel_trajectory.model.record import Failure, Record, Status, ToolCall
from otel_trajectory.model.span import Attributes, Log, Span

_MODEL_OPERATIONS = frozenset(
    {"chat", "generate_content", "text_completion", "completion", "chat.completions", "responses"}
    | {"chat.streaming_completions", "text.completions"}
)
_APPROVAL_PART = re.compile(r"""\btype["']: ?["']\w*approval_request["']""")
_NOT_A_CHAT = re.compile("embed|rerank|moderat|speech|transcri|image|^(tts|stt)$")
_AROUND_CALLS = re.compile("agent|workflow|chain|step|cycle|loop|task|count_tokens")
_HINTS = ("readOnlyHint", "destructiveHint")


def read(span: Span, record: Record, conversations: Conversations) -> None:
    attributes = span.attributes
    operation = attributes.get(semconv.OPERATION)
    if not isinstance(operation, str):
        operation = _implied_operation(attributes)
    if operation in _MODEL_OPERATIONS:
        roles.as_model(span, record)
        read_content(span, record, conversations)
    elif operation == "fetch_response":
        _read_fetch(span, record, conversations)
    elif operation == "execute_tool":
        _read_tool(span, record)
    elif operation in ("invoke_agent", "invoke_workflow", "invoke_swarm", "invoke_graph"):
        _read_agent(span, record, conversations)
    elif operation in ("embeddings", "embedding"):
        roles.as_embedding(span, record)
    elif operation.endswith(("_memory", "_memory_store")):
        _read_memory(span, record, operation)
    elif operation == "retrieval":
        query, documents = (
            attributes.get("gen_ai.retrieval.query.text"),
            attributes.get("gen_ai.retrieval.documents"),
        )
        roles.as_retrieval(span, record, attributes.get("gen_ai.data_source.id"), query, documents)
    elif operation == "vector_db_retrieve":
        openllmetry.read_retrieval(span, record)
    elif operation in ("agent_handoff", "handoff"):
        successor = first(attributes, "gen_ai.handoff.to_agent", "gen_ai.agent.handoff.to")
        roles.as_tool(span, record, handoff_call(successor))
    elif "guardrail" in operation:
        name = first(attributes, "gen_ai.guardrail.name", "gen_ai.guardian.name")
        verdict = first(attributes, "gen_ai.guardrail.action", "gen_ai.security.decision.type")
        reason = first(attributes, "gen_ai.guardrail.reason", "gen_ai.security.decision.reason")
        roles.as_guardrail(span, record, name, verdict, reason)
    elif openllmetry.KIND in attributes:
        openllmetry.read_group(span, record)
    elif operation and operation != "create_agent":
        _read_unknown(span, record, operation, conversations)


def _read_unknown(span: Span, record: Record, operation: str, conversations: Conversations) -> None:
    """Read a span whose operation is its producer's own by the tool or the model that it names."""
    implied = _implied_operation(span.attributes)
    if implied == "execute_tool":
        _read_tool(span, record)
    elif implied and _NOT_A_CHAT.search(operation):
        roles.as_embedding(span, record, operation)
    elif implied and not _AROUND_CALLS.search(operation):
        roles.as_model(span, record)
        read_content(span, record, conversations)
    else:
        record.kind, record.name = "group", span.name


def _read_fetch(span: Span, record: Record, conversations: Conversations) -> None:
    """Read a fetch of a background response as part of the call that began it."""
    if record.failure is None:
        roles.as_model(span, record)
        read_content(span, record, conversations)
        record.partial = True


def _read_memory(span: Span, record: Record, operation: str) -> None:
    get = span.attributes.get
    records = first(span.attributes, "gen_ai.memory.records", "gen_ai.retrieval.documents")
    is_search = operation == "search_memory"
    arguments = {
        "store": first(span.attributes, "gen_ai.memory.store.id", "gen_ai.data_source.id"),
        "query": first(span.attributes, "gen_ai.memory.query.text", "gen_ai.retrieval.query.text"),
        "id": get("gen_ai.memory.record.id"),
        "records": None if is_search else records,
    }
    stated = {name: content(value) for name, value in arguments.items() if value is not None}
    roles.as_tool(span, record, ToolCall(operation, stated, purpose="retrieval"))
    record.result = content(records) if is_search else None


def read_content(span: Span, record: Record, conversations: Conversations) -> None:
    """Read a call's messages, wherever its version of the conventions puts them."""
    read_message_attributes(span.attributes, record, conversations)
    if "events" in span.attributes:
        events.read_listed_messages(span.attributes["events"], record)
    if span.events:
        for event in span.events:
            if event.name == events.DETAILS or event.name.startswith("gen_ai.content."):
                read_message_attributes(event.attributes, record, conversations)
        events.read_span_messages(span, record)
    reply = record.reply
    if reply is None or record.prompt is None or (record.finish_reason == "tool_call" and not reply.calls):
        openllmetry.read_numbered_messages(span.attributes, record, conversations)


def read_message_attributes(attributes: Attributes, record: Record, conversations: Conversations) -> None:
    get = attributes.get
    given = get(semconv.INPUT_MESSAGES) or get("gen_ai.prompt")
    messages = conversations.messages(given, record) if given else ()
    prompt = prompt_of(messages, get(semconv.SYSTEM_INSTRUCTIONS), get(semconv.TOOL_DEFINITIONS))
    if prompt is not None:
        record.prompt = prompt.completed_by(record.prompt)
    if output := structure(get(semconv.OUTPUT_MESSAGES) or get("gen_ai.completion"), record):
        record.reply = read_reply(out_of_envelope(output))
        if record.finish_reason is None and isinstance(output, SEQUENCE):
            record.finish_reason = finish_reason(mapping(output[-1]).get("finish_reason"))


def _implied_operation(attributes: Attributes) -> str:
    """The operation of a span from an early emitter, which names none."""
    if "mcp.method.name" in attributes:
        return "execute_tool" if attributes["mcp.method.name"] == "tools/call" else ""
    if semconv.TOOL_NAME in attributes:
        return "execute_tool"
    if semconv.REQUEST_MODEL in attributes or semconv.RESPONSE_MODEL in attributes:
        return "chat"
    return ""


def _read_tool(span: Span, record: Record) -> None:
    attributes = span.attributes
    arguments, result = attributes.get(semconv.TOOL_ARGUMENTS), attributes.get(semconv.TOOL_RESULT)
    record.kind, record.source = "tool", span.scope
    raised, is_ours = record.failure, span.scope == semconv.SCOPE
    if openllmetry.KIND in attributes and not is_ours:
        openllmetry.read_tool(span, record)
    else:
        if not is_ours and (arguments is None or result is None):
            arguments, result = _tool_content_elsewhere(span, arguments, result)
        native.read_call(span, record, arguments)
        read_result(record, result, verbatim=is_ours)
    if raised is None and record.failure is not None and reads_as_error(record.result):
        if is_ours:  # our decorator saw the function return
            record.failure = None
        elif span.status == "ok" and not registry.knows(span.scope):
            # Frameworks set OK on every call that returns, but from any other producer it is a statement.
            record.failure, record.status = None, "ok"
    if (status := attributes.get(semconv.STEP_STATUS)) is not None and status in get_args(Status):
        record.status = status
    if semconv.EXIT_CODE in attributes:
        record.exit_code = exit_code(attributes[semconv.EXIT_CODE])
    if attributes.get("gen_ai.tool.status") == "error":
        record.failure = record.failure or Failure()
    if semconv.DATA_AS_OF in attributes or semconv.DATA_MAX_AGE in attributes:
        native.read_freshness(attributes, record)
    if record.call and ("mcp.method.name" in attributes or "gen_ai.tool.annotations" in attributes):
        record.call.irreversible |= is_destructive(_tool_hints(attributes))


def _tool_content_elsewhere(span: Span, arguments: Any, result: Any) -> tuple[Any, Any]:
    attributes = span.attributes
    from_events = events.tool_content(span)
    if arguments is None:
        keys: tuple[str, ...] = (
            "tool_arguments",
            "gcp.vertex.agent.tool_call_args",
            "gen_ai.tool.input",
            "gen_ai.tool.args",
            "input.value",
            "gen_ai.prompt",
        )
        arguments = first(attributes, *keys) or from_events[0]
    if result is None:
        keys = (
            "tool_response",
            "gcp.vertex.agent.tool_response",
            "gen_ai.tool.output",
            "gen_ai.output",
            "anthropic.tool_result.content",
            "output.value",
            "gen_ai.completion",
        )
        result = first(attributes, *keys) or from_events[1]
    return arguments, result


def _tool_hints(attributes: Attributes) -> dict[str, Any]:
    """MCP's hints, which have no standard attribute: emitters give one object, or a key for each."""
    hints = dict(mapping(first(attributes, "gen_ai.tool.annotations", "mcp.tool.annotations")))
    for key, value in attributes.items():
        if key.endswith(_HINTS):
            hints[key.rpartition(".")[2]] = flag(value)
    return hints


def _read_agent(span: Span, record: Record, conversations: Conversations) -> None:
    attributes = span.attributes
    named_in_span = span.name.partition(" ")[2] if semconv.REQUEST_MODEL not in attributes else None
    roles.as_agent(
        span, record, first(attributes, semconv.AGENT_NAME, "gen_ai.workflow.name") or named_in_span
    )
    read_content(span, record, conversations)
    stated = finish_reason(attributes.get("gen_ai.agent.finish_reason"))
    reason = stated or record.finish_reason or finish_reason(attributes.get(semconv.FINISH_REASONS))
    record.ending = record.ending or registry.stop_for_finish_reason(reason)
    if reason == "tool_call" and _APPROVAL_PART.search(str(attributes.get(semconv.OUTPUT_MESSAGES))[-500:]):
        record.ending = record.ending or AWAITING_APPROVAL
    if record.reply is not None and not record.reply.calls and record.ending is None:
        record.answer = record.reply.text
    record.reply = None
    if openllmetry.KIND in attributes:
        roles.read_input_and_output(
            record, attributes.get(openllmetry.INPUT), attributes.get(openllmetry.OUTPUT)
        )


def read_log(log: Log, position: int, record: Record, conversations: Conversations) -> bool:
    """Fill in the record from a log record, and return whether that held anything for a trajectory."""
    name = log.event_name or text(log.attributes.get("event.name"))
    if name == semconv.EVALUATION_EVENT:
        return read_label(log.attributes, record)
    if not log.span_id:
        return False
    if name == events.DETAILS:
        read_message_attributes({**mapping(log.body), **log.attributes}, record, conversations)
        record.parameters = parameters_in(log.attributes)
    elif name in events.ROLES:
        body = mapping(log.body) or events.event_body({"content": log.body, **log.attributes})
        messages = events.event_messages(name, body, record)
        if name == events.CHOICE:
            record.reply = merge_reply(messages)
        else:
            record.prompt, record.position = prompt_of(messages), position
    return record.prompt is not None or record.reply is not None
