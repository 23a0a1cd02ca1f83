"""Model calls as HTTP requests, which is the one form that every framework and client gives them.

The providers' Python clients send through httpx or httpx2, where a replay answers with the provider's own
response. A model call through any other client cannot be answered, and so is stopped if it may not go live.
"""

from __future__ import annotations

import re
from collections.abc import Generator
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from otel_trajectory.dialects.writer import openai_messages
from otel_trajectory.model.json_values import parsed, to_json
from otel_trajectory.model.trajectory import Error
from otel_trajectory.recording.model_call import model_call
from otel_trajectory.recording.values import error_message
from otel_trajectory.replaying.hooks.framework_call import is_instrumented
from otel_trajectory.replaying.interceptor import ReplayInterceptor, current_replay
from otel_trajectory.replaying.models import anthropic, gemini, openai
from otel_trajectory.replaying.models.api import ModelApi
from otel_trajectory.replaying.models.calls import open_call
from otel_trajectory.replaying.models.exchanges import Exchange, Reply
from otel_trajectory.replaying.safety import ReplayStopped
from otel_trajectory.replaying.signatures import exception_of

_APIS: tuple[type[ModelApi], ...] = (
    openai.ChatCompletions,
    openai.Responses,
    anthropic.Messages,
    gemini.GenerateContent,
)
_ANY_MODEL_PATH = re.compile(
    r"(/completions|/embeddings|/v1/(responses|messages)|/api/(chat|generate|embed)|/v[12]/chat"
    r"|/model/.+/(converse|invoke)[\w-]*|:\w*(enerateContent|mbedContents?|redict))$"
)

Steps = Generator[Any, Any, Any]
"""Yields the request if that is to be sent, is given its response, and returns the one for the client."""


def hook_httpx(httpx: ModuleType) -> None:
    def send(original: Any, client: Any, args: Any, kwargs: Any) -> Any:
        if (steps := _steps(httpx, args, kwargs)) is None:
            return original(*args, **kwargs)
        try:
            request = next(steps)
            try:
                response = original(request, **_options(kwargs))
            except BaseException as error:
                steps.throw(error)
            steps.send(response)
        except StopIteration as end:
            return end.value

    async def send_async(original: Any, client: Any, args: Any, kwargs: Any) -> Any:
        if (steps := _steps(httpx, args, kwargs)) is None:
            return await original(*args, **kwargs)
        try:
            request = next(steps)
            # A kept connection belongs to this event loop, and the next case may run in another.
            request.headers["connection"] = "close"
            try:
                response = await original(request, **_options(kwargs))
            except BaseException as error:
                steps.throw(error)
            steps.send(response)
        except StopIteration as end:
            return end.value

    wrap_function_wrapper(httpx, "Client.send", send)
    wrap_function_wrapper(httpx, "AsyncClient.send", send_async)


def hook_http_client(module: ModuleType) -> None:
    """Under urllib, urllib3, requests and botocore."""
    wrap_function_wrapper(module, "HTTPConnection.putrequest", _refusing)


def hook_aiohttp(module: ModuleType) -> None:
    wrap_function_wrapper(module, "ClientSession._request", _refusing)


def hook_google_genai(module: ModuleType) -> None:
    """It prefers aiohttp where that is installed."""

    def use_aiohttp(original: Any, client: Any, args: Any, kwargs: Any) -> Any:
        return current_replay() is None and original(*args, **kwargs)

    wrap_function_wrapper("google.genai._api_client", "BaseApiClient._use_aiohttp", use_aiohttp)


def _options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """A stream is read whole, since the replay must see a reply before the agent acts on it."""
    return {name: value for name, value in kwargs.items() if name != "request"} | {"stream": False}


def _refusing(original: Any, client: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("method", "url"), args, strict=False)) | kwargs
    if (replay := current_replay()) is not None and str(given["method"]).upper() == "POST":
        _refuse_if_model(replay, str(given.get("url") or given.get("str_or_url")).partition("?")[0])
    return original(*args, **kwargs)


def _refuse_if_model(replay: ReplayInterceptor, path: str) -> None:
    outer = open_call()
    must_be_recorded = replay.models.must_be_recorded or (outer and outer.recorded)
    if must_be_recorded and (found := _ANY_MODEL_PATH.search(path)):
        raise replay.stop(
            f"A request to {found[0]} was not sent: a replay cannot answer it from the recording. Put it in "
            "a @trajectory.tool, or in trajectory.model_call and use `call.replayed`."
        )


def _steps(httpx: ModuleType, args: Any, kwargs: Any) -> Steps | None:
    """The steps of a model call in a replay, or `None` for any other request."""
    request = args[0] if args else kwargs["request"]
    if request.method != "POST" or (replay := current_replay()) is None:
        return None
    path = request.url.path
    if kind := next((kind for kind in _APIS if kind.path.search(path)), None):
        with suppress(httpx.RequestNotRead, UnicodeError):
            body = parsed(request.content.decode())
            if isinstance(body, dict) and (kind.messages in body or "model" in body):
                return _model_call(httpx, request, kind(path, body), replay)
    _refuse_if_model(replay, path)
    return None


def _model_call(httpx: ModuleType, request: Any, api: ModelApi, replay: ReplayInterceptor) -> Steps:
    """A stop is given as a failed response, since a client would try again after an exception."""

    def response_with(reply: Reply) -> Any:
        status, headers, content = api.response(reply)
        return httpx.Response(status, headers=headers, content=content, request=request)

    try:
        outer, sent = open_call(), api.request()
        call = outer if outer and not outer.began_over_http else replay.begin_exchange(sent, over_http=True)
        reply = call.recorded or Reply(error=Error())
        with ExitStack() as stack:
            if call is not outer:
                stack.callback(lambda: replay.end_exchange(call, reply))
            span = None if call is outer or is_instrumented() else stack.enter_context(_span(sent))
            if call.recorded is not None:
                response = response_with(reply)
            else:
                try:
                    response = yield _sent_to(replay.options.model, httpx, request, api)
                except Exception as error:
                    reply = Reply(error=Error(type=type(error).__name__, message=error_message(error)))
                    raise
                reply = call.http_reply = api.reply_in(response.status_code, response.content)
            if span is not None:
                span.record(**reply.keywords())
                failure = reply.error
                span.__exit__(None, exception_of("APIError", failure.message, {}) if failure else None, None)
            replay.require_held(sent, reply)
        return response
    except ReplayStopped as stop:
        return response_with(Reply(error=Error(type="400", message=str(stop))))


def _span(exchange: Exchange) -> Any:
    """The replay must show the call even where the client's telemetry is off."""
    sent = exchange.input
    tools = [tool.model_dump() for tool in sent.tools]
    return model_call(
        exchange.model or "",
        messages=openai_messages(sent.messages),
        system_prompt=sent.system_prompt,
        tools=tools,
    )


def _sent_to(model: str | None, httpx: ModuleType, request: Any, api: ModelApi) -> Any:
    if model is None:
        return request
    path, body = api.with_model(model)
    headers = [(name, value) for name, value in request.headers.multi_items() if name != "content-length"]
    url = request.url.copy_with(path=path)
    return httpx.Request("POST", url, headers=headers, content=to_json(body), extensions=request.extensions)
