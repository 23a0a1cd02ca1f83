"""Spring AI.

Versions 1.1 and 2.0 were run. They give no task, prompts or replies. A tool's exception shows only as a
result that is not JSON.
"""

from __future__ import annotations

import re

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.tools import read_result, tool_call
from otel_trajectory.dialects.values import message_text, text
from otel_trajectory.model.record import Failure, Record
from otel_trajectory.model.span import Span

_OPENS_AS_JSON = re.compile(r"""\s*(["\[{\d-]|true\b|false\b|null\b|$)""")


def _amend(span: Span, record: Record) -> None:
    get = span.attributes.get
    if get("spring.ai.kind") == "tool_call":
        name, result = get("spring.ai.tool.definition.name"), get("spring.ai.tool.call.result")
        call = tool_call(name, get("spring.ai.tool.call.arguments"), get("spring.ai.tool.call.id"))
        roles.as_tool(span, record, call)
        read_result(record, result)
        # What a tool returns is quoted, unless it opens as JSON. An exception's message is left as it is.
        if isinstance(result, str) and not _OPENS_AS_JSON.match(result):
            record.failure = record.failure or Failure(None, message_text(result))
    elif get("spring.ai.kind") == "chat_client":
        record.conversation_id = text(get("spring.ai.chat.client.conversation.id"))


FRAMEWORK = Framework(scopes={"org.springframework": _amend}, needs_mending=True)
