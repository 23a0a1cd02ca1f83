"""`model_call`: for a model client that has no instrumentation of its own."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from types import FrameType, TracebackType
from typing import Any, Self

from opentelemetry import trace
from opentelemetry.context import get_current
from opentelemetry.trace import SpanKind

from otel_trajectory import semconv
from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.values import amount, count
from otel_trajectory.dialects.writer import genai_message
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.host.generator_context import ContextBlock, enter_block
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import Message
from otel_trajectory.recording.attempt import attempt_of, recorder_of
from otel_trajectory.recording.interception import Interceptor, ModelInvocation
from otel_trajectory.recording.runtime.recorder import recorders
from otel_trajectory.recording.scope import Scope, current_interceptor, current_scope
from otel_trajectory.recording.spans import MessageEncoder, RecordedSpan
from otel_trajectory.recording.values import plain, plain_text

_boundary = ErrorBoundary("recording a model call")


def model_call(
    model: str,
    *,
    provider: str | None = None,
    messages: object = None,
    system_prompt: str | None = None,
    tools: Iterable[Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> ModelCall:
    """One call of a model, for `with` or `async with`.

    `messages` may be in any provider's shape. `parameters` are settings such as `temperature`.

    In a replay with recorded replies, the block's `replayed` is the reply, as keywords of `record`, and is
    already recorded: return it and do not call the model. Otherwise `replayed` is `None`.
    """
    return ModelCall(model, provider, messages, system_prompt, tools or (), parameters)


class ModelCall:
    """The block that `model_call` returns. It times the call and records its failure."""

    def __init__(
        self,
        model: str,
        provider: str | None,
        messages: object,
        system_prompt: str | None,
        tools: Iterable[Any],
        parameters: Mapping[str, Any] | None,
    ) -> None:
        self.replayed: Mapping[str, Any] | None = None
        """In a replay, the recorded reply as keywords of `record`: use it and skip the call."""
        self._model, self._provider, self._parameters = model, provider, parameters
        self._prompt = system_prompt, messages, tuple(tools)
        self._span: RecordedSpan | None = None
        self._has_ended = False
        self._interceptor: Interceptor | None = None
        self._block: ContextBlock | None = None
        self._reply: Message | None = None
        self._finish_reason: str | None = None

    def record(
        self,
        message: object = None,
        *,
        reasoning: str | None = None,
        tool_calls: Iterable[Any] | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_input_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost_usd: float | None = None,
        model: str | None = None,
        response_id: str | None = None,
        finish_reason: str | None = None,
    ) -> None:
        """Record the reply. It may be called again, and what is given replaces what was.

        `message` is text, or the provider's own message with its calls. Each of `tool_calls` has a `name`,
        `arguments` and perhaps an `id`. Input tokens include cached ones, and output tokens reasoning.
        """
        if (span := self._span) is None:
            if self._has_ended:
                recorders.current.warn_once("otel-trajectory ignores `record` after its `model_call` block.")
            return
        with _boundary:
            if message is not None or reasoning is not None or tool_calls is not None:
                self._add_to_reply(message, reasoning, tool_calls)
            for key, tokens in (
                (semconv.INPUT_TOKENS, input_tokens),
                (semconv.OUTPUT_TOKENS, output_tokens),
                (semconv.CACHED_INPUT_TOKENS, cached_input_tokens),
                (semconv.CACHE_WRITE_TOKENS, cache_write_tokens),
                (semconv.REASONING_TOKENS, reasoning_tokens),
            ):
                if tokens is not None:
                    span.set(key, count(plain(tokens)))
            if cost_usd is not None:
                span.set(semconv.COST_USD, amount(plain(cost_usd)))
            span.set_name(semconv.RESPONSE_MODEL, model)
            span.set_name(semconv.RESPONSE_ID, response_id)
            if finish_reason is not None:
                self._finish_reason = span.recorder.redact_name(plain_text(finish_reason))

    def __enter__(self) -> Self:
        return self._enter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._block is not None:
            self._block.leave()
        span, self._span, self._block = self._span, None, None
        if span is not None:
            self._has_ended = True
            with _boundary:
                try:
                    self._write_reply(span)
                    if error is not None:
                        span.record_exception(error)
                finally:
                    span.end()
        interceptor, self._interceptor = self._interceptor, None
        if interceptor is not None:
            interceptor.end_model_call(self._reply, error)

    async def __aenter__(self) -> Self:
        return self._enter(sys._getframe(1))

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def _enter(self, frame: FrameType) -> Self:
        scope = current_scope(trust_baggage=recorders.current.settings.trust_baggage)
        with _boundary:
            self._open(scope, frame)
        if (interceptor := current_interceptor(scope)) is not None:
            try:
                call = ModelInvocation(self._model, *self._prompt, self._parameters)
                self.replayed = interceptor.begin_model_call(call)
            except BaseException as error:
                self.__exit__(None, error, None)
                raise
            self._interceptor = interceptor
            self.record(**self.replayed or {})
        return self

    def _open(self, scope: Scope | None, frame: FrameType) -> None:
        attempt = attempt_of(scope)
        recorder = recorder_of(attempt)
        if scope is None and not recorder.has_consumer:
            return
        model = recorder.redact_name(plain_text(self._model))
        provider = self._provider and recorder.redact_name(plain_text(self._provider))
        attributes = {semconv.OPERATION: "chat", semconv.REQUEST_MODEL: model, semconv.PROVIDER: provider}
        context = get_current()
        self._span = span = RecordedSpan(
            recorder, f"chat {model}", attributes, scope, context, kind=SpanKind.CLIENT
        )
        self._block = enter_block(trace.set_span_in_context(span.span, context), frame)
        span.set_prompt(*self._prompt, attempt.message_encoder if attempt else MessageEncoder())
        if self._parameters is not None:
            span.set_parameters(self._parameters)

    def _add_to_reply(self, message: object, reasoning: str | None, tool_calls: Iterable[Any] | None) -> None:
        earlier = self._reply or Message("assistant")
        copy = plain(message)
        if isinstance(copy, str) or copy is None:
            given = Message("assistant", copy)
        else:
            is_message = isinstance(copy, dict) and not {"role", "content", "parts"}.isdisjoint(copy)
            body = copy if is_message else {"content": copy if isinstance(copy, list) else to_json(copy)}
            given = read_reply([body | {"role": "assistant"}]) or earlier
        asked = (
            read_reply([{"role": "assistant", "tool_calls": plain(list(tool_calls))}]) if tool_calls else None
        )
        self._reply = Message(
            "assistant",
            given.text or earlier.text,
            plain_text(reasoning) if reasoning else given.reasoning or earlier.reasoning,
            asked.calls if asked else given.calls or earlier.calls,
        )

    def _write_reply(self, span: RecordedSpan) -> None:
        if self._finish_reason is not None:
            span.set(semconv.FINISH_REASONS, (self._finish_reason,))
        if (reply := self._reply) is not None:
            reason = self._finish_reason or ("tool_call" if reply.calls else "stop")
            span.set_encoded(
                semconv.OUTPUT_MESSAGES,
                to_json([genai_message(span.shown_message(reply)) | {"finish_reason": reason}]),
            )
