"""A stand-in for the OpenAI API on a loopback port. It is not a model: it gives the replies of a script.

    with ScriptedOpenAI([calls(("lookup_order", {"order_id": "A-17"})), says("It has shipped.")]) as api:
        subprocess.run([sys.executable, "agent.py"], env=os.environ | api.environment)

It serves Chat Completions, also streamed, and Responses. The script goes on where it was when a new process
connects. In place of a list it may be a function from the request's JSON to a reply.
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
    def __init__(self, script):
        self.requests = []
        self._script = script if callable(script) else _in_turn(script)
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self._thread = threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02})
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def environment(self):
        """Points OpenAI's clients here, and keeps the frameworks from reporting to their makers."""
        return {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_BASE": self.url,
            "OPENAI_API_KEY": "scripted",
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
            self._send(200, json.dumps(_response(request, number, reply)))
        elif request.get("stream"):
            events = [*map(json.dumps, _chunks(_completion(request, number, reply))), "[DONE]"]
            self._send(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")
        else:
            self._send(200, json.dumps(_completion(request, number, reply)))

    def _send(self, status, text, media_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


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
