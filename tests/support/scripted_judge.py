"""A stand-in for a judge's model, on a loopback port. It is not a model: it gives the replies of a script."""

import json
from contextlib import contextmanager

from support.scripted_http import scripted_server

PASS = {"verdict": "pass", "reason": "It did as asked.", "evidence": [], "cause": None}


def fail(step, quote, cause="The agent refunded the wrong amount."):
    return {
        "verdict": "fail",
        "reason": "Wrong.",
        "evidence": [{"step": step, "quote": quote}],
        "cause": cause,
    }


def completion(reply, *, finish="stop", tokens=(1000, 100), **message):
    content = json.dumps(reply) if isinstance(reply, dict) else reply
    return {
        "choices": [
            {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
        ],
        "usage": {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]},
    }


def prompt_of(body):
    return "\n".join(message["content"] for message in body["messages"])


@contextmanager
def scripted_judge(script):
    """`script` is a list of replies, whose last repeats, or a function of the prompt.

    A reply is an answer, a whole completion, or an HTTP status with its headers.
    """
    prompts = []

    def answer(request):
        prompts.append(prompt_of(json.loads(request.body)))
        reply = script(prompts[-1]) if callable(script) else script[min(len(prompts), len(script)) - 1]
        status, headers = reply if isinstance(reply, tuple) else (200, {})
        body = {"error": {"message": "Scripted."}} if status != 200 else reply
        body = body if status != 200 or "choices" in reply else completion(reply)
        return status, {"content-type": "application/json", **headers}, json.dumps(body).encode()

    with scripted_server(answer) as server:
        server.prompts = prompts
        server.options = ("--model", "gpt-4o", "--base-url", f"{server.url}/v1")
        yield server
