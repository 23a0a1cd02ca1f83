"""Google's Gemini API, also as Vertex AI serves it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby

from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.values import mapping
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.span import fresh_id
from otel_trajectory.model.trajectory import Usage
from otel_trajectory.replaying.models.api import ModelApi, finish_reason_for
from otel_trajectory.replaying.models.exchanges import Reply

_CUT_SHORT = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}


class GenerateContent(ModelApi):
    path = re.compile(r":(streamG|g)enerateContent$")
    messages, system = "contents", ("systemInstruction", "system_instruction")

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.model, _, method = path.rpartition("/")[2].partition(":")
        self.is_stream = method.startswith("stream")

    def write(self, reply: Reply) -> Json:
        parts: list[Json] = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
        parts += [{"text": reply.message}] if reply.message else []
        parts += ({"functionCall": {"name": c.name, "args": mapping(c.arguments)}} for c in reply.tool_calls)
        reason = _CUT_SHORT.get(reply.finish_reason or "", "STOP")
        given, made = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
        return {
            "candidates": [
                {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": reason}
            ],
            "usageMetadata": {
                "promptTokenCount": given,
                "candidatesTokenCount": made,
                "totalTokenCount": given + made,
            },
            "modelVersion": reply.model or self.model,
            "responseId": fresh_id(12),
        }

    def events(self, response: Json) -> Iterator[Json]:
        yield response

    def read(self, response: Json) -> Reply:
        candidate, usage = response["candidates"][0], response.get("usageMetadata") or {}
        made = usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0)
        why = candidate.get("finishReason")
        return Reply.of(
            read_reply(candidate.get("content")),
            finish_reason=finish_reason_for(why, _CUT_SHORT),
            usage=Usage(input_tokens=usage.get("promptTokenCount"), output_tokens=made),
        )

    def assemble(self, events: list[Json]) -> Json:
        candidates = [each for event in events for each in event.get("candidates", ())[:1]]
        pieces = (part for each in candidates for part in each.get("content", {}).get("parts", ()))
        parts: list[Json] = []
        for (is_text, thought), group in groupby(pieces, lambda part: ("text" in part, part.get("thought"))):
            alike = list(group)
            parts += (
                [{"text": "".join(part["text"] for part in alike), "thought": thought}] if is_text else alike
            )
        return events[-1] | {"candidates": [candidates[-1] | {"content": {"role": "model", "parts": parts}}]}
