"""OpenAI's Chat Completions and Responses APIs, which many other providers speak too."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterator

from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.span import fresh_id
from otel_trajectory.model.trajectory import Usage
from otel_trajectory.replaying.models.api import ModelApi, arguments_text, call_id, finish_reason_for
from otel_trajectory.replaying.models.exchanges import Reply

_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}


def _usage(usage: Usage, given: str, made: str) -> Json:
    tokens = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        f"{given}_tokens": tokens[0],
        f"{given}_tokens_details": {"cached_tokens": usage.cached_input_tokens or 0},
        f"{made}_tokens": tokens[1],
        f"{made}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": sum(tokens),
    }


def _read_usage(response: Json, given: str, made: str) -> Usage:
    usage = response.get("usage") or {}
    return Usage(input_tokens=usage.get(f"{given}_tokens"), output_tokens=usage.get(f"{made}_tokens"))


class ChatCompletions(ModelApi):
    path, messages = re.compile(r"/chat/completions$"), "messages"

    def write(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.message}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call_id(c),
                    "type": "function",
                    "function": {"name": c.name, "arguments": arguments_text(c)},
                }
                for c in reply.tool_calls
            ]
        usual = "tool_calls" if reply.tool_calls else "stop"
        reason = reply.finish_reason if reply.finish_reason in _CUT_SHORT else usual
        return {
            "id": f"chatcmpl-{fresh_id(12)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": reply.model or self.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": _usage(reply.usage, "prompt", "completion"),
        }

    def events(self, response: Json) -> Iterator[Json]:
        (choice,) = response["choices"]
        delta = dict(choice["message"])
        calls = [{"tool_calls": [{"index": n} | call]} for n, call in enumerate(delta.pop("tool_calls", ()))]
        chunk = response | {"object": "chat.completion.chunk", "usage": None}
        for each in (delta, *calls):
            yield chunk | {"choices": [{"index": 0, "delta": each, "finish_reason": None}]}
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if (self.body.get("stream_options") or {}).get("include_usage"):
            yield chunk | {"choices": [], "usage": response["usage"]}

    def read(self, response: Json) -> Reply:
        choice = response["choices"][0]
        return Reply.of(
            read_reply(choice["message"]),
            finish_reason=choice.get("finish_reason") if choice.get("finish_reason") in _CUT_SHORT else None,
            usage=_read_usage(response, "prompt", "completion"),
        )

    def assemble(self, events: list[Json]) -> Json:
        choices = [each for event in events for each in event.get("choices") or () if not each.get("index")]
        deltas = [choice.get("delta") or {} for choice in choices]
        message: Json = {
            field: "".join(delta.get(field) or "" for delta in deltas)
            for field in ("content", "refusal", "reasoning_content")
        }
        calls: dict[int, Json] = defaultdict(lambda: {"name": "", "arguments": ""})
        for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or ()):
            for field in ("name", "arguments"):
                calls[piece.get("index", 0)][field] += (piece.get("function") or {}).get(field) or ""
        message["tool_calls"] = [{"function": function} for function in calls.values()]
        choice = {"message": message, "finish_reason": choices[-1].get("finish_reason")}
        return {"choices": [choice], "usage": events[-1].get("usage")}


class Responses(ModelApi):
    path, messages, system = re.compile(r"/responses$"), "input", ("instructions",)

    def write(self, reply: Reply) -> Json:
        output: list[Json] = []
        if reply.message is not None:
            content = [{"type": "output_text", "text": reply.message, "annotations": []}]
            output.append(
                {"type": "message", "id": f"msg_{fresh_id(12)}", "role": "assistant", "content": content}
            )
        output += (
            {"type": "function_call", "call_id": call_id(c), "name": c.name, "arguments": arguments_text(c)}
            | {"id": f"fc_{fresh_id(12)}"}
            for c in reply.tool_calls
        )
        cut_short = _CUT_SHORT.get(reply.finish_reason or "")
        # A response repeats its request, and instrumentations read the instructions and tools from it.
        return {name: value for name, value in self.body.items() if name not in ("input", "stream")} | {
            "id": f"resp_{fresh_id(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": reply.model or self.model,
            "status": "incomplete" if cut_short else "completed",
            "incomplete_details": cut_short and {"reason": cut_short},
            "output": [item | {"status": "completed"} for item in output],
            "parallel_tool_calls": self.body.get("parallel_tool_calls", True),
            "tool_choice": self.body.get("tool_choice", "auto"),
            "tools": self.body.get("tools", []),
            "usage": _usage(reply.usage, "input", "output"),
        }

    def events(self, response: Json) -> Iterator[Json]:
        begun: Json = response | {"status": "in_progress", "output": [], "usage": None}
        events: list[tuple[str, Json]] = [("created", {"response": begun})]
        for index, item in enumerate(response["output"]):
            events += ((kind, fields | {"output_index": index}) for kind, fields in _item_events(item))
        events.append((response["status"], {"response": response}))
        for number, (kind, fields) in enumerate(events):
            yield {"type": f"response.{kind}", "sequence_number": number} | fields

    def read(self, response: Json) -> Reply:
        why = (response.get("incomplete_details") or {}).get("reason")
        return Reply.of(
            read_reply(response["output"]),
            finish_reason=finish_reason_for(why, _CUT_SHORT),
            usage=_read_usage(response, "input", "output"),
        )

    def assemble(self, events: list[Json]) -> Json:
        return dict(events[-1]["response"])


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    place = {"item_id": item["id"]}
    if item["type"] == "message":
        (part,) = item["content"]
        place |= {"content_index": 0, "logprobs": []}
        yield "output_item.added", {"item": item | {"content": [], "status": "in_progress"}}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        yield "output_text.delta", place | {"delta": part["text"]}
        yield "output_text.done", place | {"text": part["text"]}
        yield "content_part.done", place | {"part": part}
    else:
        yield "output_item.added", {"item": item | {"arguments": "", "status": "in_progress"}}
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
    yield "output_item.done", {"item": item}
