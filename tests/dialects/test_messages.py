import base64
import hashlib
import json

import pytest

from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import Conversations
from otel_trajectory.model.record import Message, Record, ToolCall
from support.messages import asks, result, says

ARGUMENTS = {"sku": "A"}
CALL = {"id": "c1", "function": {"name": "look", "arguments": '{"sku": "A"}'}}
EXCHANGES = {
    "genai": [
        {
            "role": "assistant",
            "parts": [
                {"type": "reasoning", "content": "Hm"},
                {"type": "text", "content": "Wait"},
                *asks(("c1", "look", ARGUMENTS))["parts"],
            ],
        },
        result("c1", "none"),
    ],
    "openai": [
        {"role": "assistant", "content": "Wait", "reasoning_content": "Hm", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "none"}]},
    ],
    "responses": [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait"}]},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "none"},
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm", "signature": "x"},
                {"type": "redacted_thinking", "data": "x"},
                {"type": "text", "text": "Wait"},
                {"type": "tool_use", "id": "c1", "name": "look", "input": ARGUMENTS},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "none"}]},
    ],
    "gemini": [
        {
            "role": "model",
            "parts": [
                {"text": "Hm", "thought": True},
                {"text": "Wait"},
                {"text": None, "functionCall": {"id": "c1", "name": "look", "args": ARGUMENTS}},
            ],
        },
        {"role": "user", "parts": [{"function_response": {"id": "c1", "response": "none"}}]},
    ],
    "bedrock": [
        {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"reasoningText": {"text": "Hm"}}},
                {"text": "Wait"},
                {"toolUse": {"toolUseId": "c1", "name": "look", "input": ARGUMENTS}},
            ],
        },
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "none"}]}}]},
    ],
    "vercel": [
        {
            "role": "assistant",
            "content": [
                {"type": "reasoning", "text": "Hm"},
                {"type": "text", "text": "Wait"},
                {"type": "tool-call", "toolCallId": "c1", "toolName": "look", "input": ARGUMENTS},
            ],
        },
        {
            "role": "tool",
            "content": [
                {"type": "tool-result", "toolCallId": "c1", "output": {"type": "text", "value": "none"}}
            ],
        },
    ],
    "pydantic-ai": [
        {
            "kind": "response",
            "parts": [
                {"part_kind": "thinking", "content": "Hm"},
                {"part_kind": "text", "content": "Wait"},
                {"part_kind": "tool-call", "tool_name": "look", "args": ARGUMENTS, "tool_call_id": "c1"},
            ],
        },
        {"kind": "request", "parts": [{"part_kind": "tool-return", "content": "none", "tool_call_id": "c1"}]},
    ],
    "langchain": [
        {
            "lc": 1,
            "type": "constructor",
            "kwargs": {
                "type": "ai",
                "content": [{"type": "reasoning", "reasoning": "Hm"}, "Wait"],
                "tool_calls": [{"id": "c1", "name": "look", "args": ARGUMENTS}],
            },
        },
        {"type": "tool", "data": {"type": "tool", "content": "none", "tool_call_id": "c1"}},
    ],
}
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(200))
ENCODED = base64.b64encode(PICTURE).decode()
DESCRIBED = f"[image/png, 208 bytes, sha256:{hashlib.sha256(PICTURE).hexdigest()[:16]}]"


@pytest.mark.parametrize("shape", EXCHANGES)
def test_every_providers_shape_reads_the_same(shape):
    assert read_reply(EXCHANGES[shape]) == Message(
        "assistant", "Wait", "Hm", (ToolCall("look", ARGUMENTS, "c1"),)
    )
    assert read_messages(EXCHANGES[shape])[-1] == Message("tool", call_id="c1", result="none")


@pytest.mark.parametrize(
    "part",
    [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": ENCODED},
        {"type": "blob", "mime_type": "image/png", "content": PICTURE},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
        {"inlineData": {"mimeType": "image/png", "data": ENCODED}},
        {"type": "text", "text": f"data:image/png;base64,{ENCODED}"},
    ],
)
def test_media_becomes_its_type_size_and_digest(part):
    assert read_messages({"role": "user", "content": [part]})[0].text == DESCRIBED


@pytest.mark.parametrize(
    "returned", [{"shot": ENCODED}, {"shot": {"type": "image", "mimeType": "image/png", "data": ENCODED}}]
)
def test_media_in_a_result_does_too(t, returned):
    t.tool(t.agent(), "screenshot", returned=returned)
    assert t.fold().steps[0].observation.content == {"shot": DESCRIBED}


def test_messages_cut_at_any_length_keep_what_is_readable_with_a_gap():
    whole = json.dumps([says("user", "Où est ma commande ? " * 9), asks(("c1", "look", ARGUMENTS))])
    for length in range(2, len(whole)):
        record = Record("model", "t", "s")
        messages = Conversations().messages(whole[:length], record)
        assert [kind for kind, _ in record.gaps] == ["cut_content"]
        assert length < 100 or messages[0].text.startswith("Où est ma commande ?")


def test_prose_that_opens_with_a_bracket_is_not_cut_json():
    record = Record("model", "t", "s")
    assert Conversations().messages("[1] is the source", record)[0].text == "[1] is the source"
    assert record.gaps == ()


def test_a_repeated_history_is_parsed_once_and_an_edited_one_again():
    conversations, record = Conversations(), Record("model", "t", "s")
    history = [says("user", "Look " * 50), asks(("c1", "look", ARGUMENTS)), result("c1", "none")]
    first = conversations.messages(json.dumps(history[:2]), record)
    second = conversations.messages(json.dumps(history), record)
    assert second == read_messages(history)
    assert second[1] is first[1]
    edited = [history[0], says("assistant", "Summary"), says("user", "Go on"), says("user", "Please")]
    assert conversations.messages(json.dumps(edited), record) == read_messages(edited)


def test_langchains_pairs_of_role_and_text_are_messages():
    messages = read_messages([("human", "Hello."), ("ai", "Hello there.")])
    assert [(message.role, message.text) for message in messages] == [
        ("user", "Hello."),
        ("assistant", "Hello there."),
    ]
