"""A stand-in for the OpenAI API on a loopback port. It is not a model: it gives the replies of a script.

    with ScriptedOpenAI([calls(("lookup_order", {"order_id": "A-17"})), says("It has shipped.")]) as api:
        subprocess.run([sys.executable, "agent.py"], env=os.environ | api.environment)

It serves Chat Completions and Responses, and also Anthropic's and Gemini's APIs, each whole or streamed. The
script goes on where it was when a new process connects.
In place of a list it may be a function from the request's JSON to a reply.
"""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
"""What every reply is billed."""


@dataclass(frozen=True)
class Reply:
    text: str | None = None
    calls: tuple = ()
    status: int = 200


def says(text):
    return Reply(text)


def calls(*named_arguments):
    return Reply(calls=named_arguments)


def fails(status=400, message="The script says that this request fails."):
    return Reply(message, status=status)


class ScriptedOpenAI:
    def __init__(self, script, keep_alive=False):
        self.requests = []
        self._script = script if callable(script) else _in_turn(script)
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _KeptAliveHandler if keep_alive else _Handler)
        self._server.answer = self._answer
        self._thread = threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02})
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def environment(self):
        """Points the providers' clients here, and keeps the frameworks from reporting to their makers."""
        return {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_BASE": self.url,
            "OPENAI_API_KEY": "scripted",
            "ANTHROPIC_BASE_URL": self.url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "scripted",
            "GOOGLE_GEMINI_BASE_URL": self.url.removesuffix("/v1"),
            "GEMINI_API_KEY": "scripted",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "LANGSMITH_TRACING": "false",
            "DO_NOT_TRACK": "1",
        }

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
        return number, self._script(request)


def _in_turn(replies):
    remaining = iter(replies)
    return lambda request: next(remaining, fails(400, "The script has no more replies."))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        number, reply = self.server.answer(request)
        if reply.status != 200:
            self._send(reply.status, json.dumps({"error": {"message": reply.text, "type": "scripted"}}))
        elif self.path.endswith("/responses"):
            self._send_either(request.get("stream"), _response(request, number, reply), _response_events)
        elif "/messages" in self.path:
            self._send_either(request.get("stream"), _message(request, number, reply), _message_events)
        elif "enerateContent" in self.path:
            self._send_either("stream" in self.path, _content(self.path, reply), _content_events)
        elif request.get("stream"):
            events = [*map(json.dumps, _chunks(_completion(request, number, reply))), "[DONE]"]
            self._send(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")
        else:
            self._send(200, json.dumps(_completion(request, number, reply)))

    def _send_either(self, is_stream, whole, events_of):
        if not is_stream:
            return self._send(200, json.dumps(whole))
        events = ((f"event: {e['type']}\n" if "type" in e else "", json.dumps(e)) for e in events_of(whole))
        return self._send(
            200, "".join(f"{name}data: {data}\n\n" for name, data in events), "text/event-stream"
        )

    def _send(self, status, text, media_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class _KeptAliveHandler(_Handler):
    protocol_version = "HTTP/1.1"


def _numbered_calls(number, reply):
    for position, (name, arguments) in enumerate(reply.calls):
        yield f"call_{number}_{position}", {"name": name, "arguments": json.dumps(arguments)}


def _completion(request, number, reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": function}
            for call_id, function in _numbered_calls(number, reply)
        ]
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": request["model"],
        "choices": [
            {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
        ],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _chunks(completion):
    (choice,) = completion["choices"]
    message = choice["message"]
    first, *words = (message["content"] or "").split(" ")
    deltas = [{"role": "assistant", "content": first}, *({"content": f" {word}"} for word in words)]
    deltas += [{"tool_calls": [{"index": i, **call}]} for i, call in enumerate(message.get("tool_calls", ()))]
    chunk = {**completion, "object": "chat.completion.chunk", "usage": None}
    for delta in deltas:
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield {**chunk, "choices": [], "usage": completion["usage"]}


def _response(request, number, reply):
    output = [
        {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "status": "completed",
            **function,
        }
        for call_id, function in _numbered_calls(number, reply)
    ]
    if reply.text is not None:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
        output.insert(0, {**message, "content": content})
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1_800_000_000,
        "model": request["model"],
        "status": "completed",
        "instructions": request.get("instructions"),
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _response_events(response):
    events = [{"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0, "logprobs": []}
        pieces = _halves(item["content"][0]["text"]) if "content" in item else ()
        events += ({"type": "response.output_text.delta", "delta": piece, **place} for piece in pieces)
        events += (
            {"type": f"response.output_item.{s}", "output_index": index, "item": item}
            for s in ("added", "done")
        )
    events.append({"type": "response.completed", "response": response})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _message(request, number, reply):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += (
        {"type": "tool_use", "id": f"toolu_{number}_{position}", "name": name, "input": arguments}
        for position, (name, arguments) in enumerate(reply.calls)
    )
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _message_events(message):
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": t} for t in _halves(block["text"])]
        else:
            pieces = _halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": t} for t in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": OUTPUT_TOKENS}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def _content(path, reply):
    parts = [{"text": reply.text}] if reply.text else []
    parts += ({"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls)
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS},
        "modelVersion": path.rpartition("/")[2].partition(":")[0],
    }


def _content_events(response):
    (candidate,) = response["candidates"]
    if text := candidate["content"]["parts"][0].get("text"):
        first, candidate["content"]["parts"][0]["text"] = _halves(text)
        yield {"candidates": [{"content": {"role": "model", "parts": [{"text": first}]}}]}
    yield response
