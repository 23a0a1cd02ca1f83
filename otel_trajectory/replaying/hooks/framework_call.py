"""A tool call that a framework is about to make, and that a replay may answer in its place."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import get_current

from otel_trajectory import semconv
from otel_trajectory.host.generator_context import ContextBlock
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.recording.attempt import attempt_of, recorder_of
from otel_trajectory.recording.interception import ToolInvocation
from otel_trajectory.recording.scope import current_scope
from otel_trajectory.recording.spans import RecordedSpan
from otel_trajectory.recording.tool import span_of_langchain
from otel_trajectory.recording.tool_spec import spec_of
from otel_trajectory.recording.values import error_message, plain
from otel_trajectory.replaying.answers import ToolAnswer
from otel_trajectory.replaying.interceptor import current_replay
from otel_trajectory.settings import is_irreversible

Convert = Callable[[ToolAnswer], Any]


def is_instrumented() -> bool:
    """Whether another library's span is current, which is taken to record the call at hand."""
    scope = getattr(span_of_langchain() or trace.get_current_span(), "instrumentation_scope", None)
    return scope is not None and scope.name != semconv.SCOPE


def shown_text(answer: ToolAnswer) -> str:
    """The result as text, or for a failure what the model was told of it."""
    if answer.content is None and answer.error is not None:
        return error_message(answer.error)
    return answer.content if isinstance(answer.content, str) else text_or_empty(plain(answer.content))


class FrameworkCall:
    """`function` is the user's own, if it is known. One that `tool` has wrapped answers for itself."""

    def __init__(
        self, name: str, arguments: Any, call_id: str | None, function: Any = None, *, can_pause: bool = False
    ) -> None:
        self._replay = None if spec_of(function) else current_replay()
        self._name, self._arguments, self._call_id = name, arguments, call_id
        self._function, self._can_pause = function or _untyped, can_pause

    def answer(self, run: Callable[[], Any], convert: Convert = ToolAnswer.result) -> Any:
        """What `run` returns if the tool is to run, and otherwise what `convert` makes of the answer."""
        with self._answered() as answer:
            if answer is None:
                return run()
        return convert(answer)

    async def answer_async(
        self, run: Callable[[], Awaitable[Any]], convert: Convert = ToolAnswer.result
    ) -> Any:
        with self._answered() as answer:
            if answer is None:
                return await run()
        return convert(answer)

    @contextmanager
    def _answered(self) -> Iterator[ToolAnswer | None]:
        if self._replay is None:
            yield None
            return
        patterns = recorder_of(attempt_of(current_scope())).settings.irreversible_tools
        arguments = plain(self._arguments or {})
        call = ToolInvocation(
            self._name, arguments, self._function, "sync", is_irreversible(self._name, patterns)
        )
        with self._span_if_none(arguments) as span:
            answer = self._replay.answer_tool(call, can_pause=self._can_pause)
            if span is not None and answer is not None:
                span.set_json(semconv.TOOL_RESULT, plain(answer.content), tool=self._name)
                if answer.error is not None:
                    span.record_exception(answer.error)
                elif answer.failed:
                    span.fail(shown_text(answer))
            yield answer

    @contextmanager
    def _span_if_none(self, arguments: Any) -> Iterator[RecordedSpan | None]:
        """The replay must show the call even where the framework's telemetry is off."""
        if is_instrumented():
            yield None
            return
        scope, context = current_scope(), get_current()
        recorder = recorder_of(attempt_of(scope))
        name = recorder.redact_name(self._name)
        attributes = {semconv.OPERATION: "execute_tool", semconv.TOOL_NAME: name}
        span = RecordedSpan(recorder, f"execute_tool {name}", attributes, scope, context)
        span.set_name(semconv.TOOL_CALL_ID, self._call_id)
        span.set_json(semconv.TOOL_ARGUMENTS, arguments, tool=self._name)
        try:
            with ContextBlock(trace.set_span_in_context(span.span, context)):
                yield span
        except BaseException as error:
            span.record_exception(error)
            raise
        finally:
            span.end()


def _untyped(**arguments: Any) -> Any:
    """Stands for a function whose types are not known."""
