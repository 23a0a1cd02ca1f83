"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.values import mapping
from otel_trajectory.model.json_values import Json, to_json
from otel_trajectory.model.span import fresh_id
from otel_trajectory.model.trajectory import Usage
from otel_trajectory.replaying.models.api import ModelApi, call_id, finish_reason_for
from otel_trajectory.replaying.models.exchanges import Reply

_CUT_SHORT = {"length": "max_tokens", "content_filter": "refusal"}


class Messages(ModelApi):
    """Recorded thinking is not given back, since the signature that must go with it was not kept."""

    path, messages, system = re.compile(r"/v1/messages$|:(streamR|r)awPredict$"), "messages", ("system",)

    def write(self, reply: Reply) -> Json:
        content: list[Json] = [{"type": "text", "text": reply.message}] if reply.message else []
        content += (
            {"type": "tool_use", "id": call_id(call), "name": call.name, "input": mapping(call.arguments)}
            for call in reply.tool_calls
        )
        return {
            "id": f"msg_{fresh_id(12)}",
            "type": "message",
            "role": "assistant",
            "model": reply.model or self.model,
            "content": content,
            "stop_reason": _CUT_SHORT.get(
                reply.finish_reason or "", "tool_use" if reply.tool_calls else "end_turn"
            ),
            "stop_sequence": None,
            "usage": {
                "input_tokens": reply.usage.input_tokens or 0,
                "output_tokens": reply.usage.output_tokens or 0,
            },
        }

    def events(self, response: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": response | {"content": [], "stop_reason": None}}
        for index, block in enumerate(response["content"]):
            if block["type"] == "text":
                empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": to_json(block["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": response["usage"]}
        yield {"type": "message_stop"}

    def read(self, response: Json) -> Reply:
        usage, why = response.get("usage") or {}, response.get("stop_reason")
        given = sum(usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_"))
        return Reply.of(
            read_reply({"role": "assistant", "content": response["content"]}),
            finish_reason=finish_reason_for(why, _CUT_SHORT),
            usage=Usage(input_tokens=given, output_tokens=usage.get("output_tokens")),
        )

    def assemble(self, events: list[Json]) -> Json:
        response: Json = events[0]["message"]
        for event in events:
            if event["type"] == "content_block_start":
                response["content"].append(event["content_block"])
            elif event["type"] == "content_block_delta":
                block = response["content"][event["index"]]
                for piece, field in (("text", "text"), ("thinking", "thinking"), ("partial_json", "input")):
                    if event["delta"].get(piece):
                        block[field] = (block.get(field) or "") + event["delta"][piece]
            elif event["type"] == "message_delta":
                response |= event["delta"] | {"usage": response["usage"] | event["usage"]}
        return response
