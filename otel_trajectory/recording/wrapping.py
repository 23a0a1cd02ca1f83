"""Recording around a function's work, in a wrapper of the same form: plain, async or generator."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import CoroutineType
from typing import Any, TypeVar, cast

from opentelemetry.context import Context

from otel_trajectory.host.generator_context import (
    ContextBlock,
    await_in,
    first_step,
    isolated,
    variables_with,
)
from otel_trajectory.recording.interception import FunctionForm
from otel_trajectory.recording.runtime.waiting import WaitSteps, complete, complete_async

F = TypeVar("F", bound=Callable[..., Any])


class WrappedCall(ABC):
    """The recording of one call of a wrapped function. The wrapper opens it, performs it and closes it."""

    @property
    @abstractmethod
    def context(self) -> Context:
        """The context that is current during the work. It is asked for after `open`."""

    @abstractmethod
    def open(self) -> WaitSteps: ...

    @abstractmethod
    def perform(self) -> Any:
        """Call the function, and return whatever that gives: a result, a coroutine or a generator."""

    @abstractmethod
    def yielded(self, item: object) -> None:
        """A generator is about to give `item` to its consumer."""

    def resumed(self) -> None:
        """The consumer has come back."""
        return

    @abstractmethod
    def close(self, result: object, error: BaseException | None) -> WaitSteps: ...


Begin = Callable[..., WrappedCall]


def form_of(function: Callable[..., Any]) -> FunctionForm:
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return "async"
        if inspect.isasyncgenfunction(candidate):
            return "async_generator"
        if inspect.isgeneratorfunction(candidate):
            return "generator"
    return "sync"


def wrap(function: F, begin: Begin) -> F:
    """A function with `function`'s form, name and signature. `begin` is given each call's arguments."""
    return cast("F", functools.wraps(function)(wrapper_of(form_of(function), begin)))


def wrapper_of(form: FunctionForm, begin: Begin) -> Callable[..., Any]:
    return _WRAPPERS[form](begin)


def _sync(begin: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(*args, **kwargs)
        try:
            complete(call.open())
            with ContextBlock(call.context):
                result = call.perform()
        except BaseException as error:
            complete(call.close(None, error))
            raise
        # An async function behind a plain decorator. `isinstance` would run the code of a lazy proxy.
        if type(result) is CoroutineType:
            return _finish_awaiting(call, lambda: result)
        complete(call.close(result, None))
        return result

    return wrapper


def _async(begin: Begin) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(*args, **kwargs)
        return await _finish_awaiting(call, call.perform, call.open())

    return wrapper


async def _finish_awaiting(
    call: WrappedCall, perform: Callable[[], Awaitable[Any]], opening: WaitSteps | None = None
) -> Any:
    try:
        if opening is not None:
            await complete_async(opening)
        with ContextBlock(call.context):
            result = await perform()
    except BaseException as error:
        await complete_async(call.close(None, error))
        raise
    await complete_async(call.close(result, None))
    return result


def _generator(begin: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call = begin(*args, **kwargs)
        try:
            complete(call.open())
            variables = variables_with(call.context)
            result = yield from isolated(variables.run(call.perform), variables, call.yielded, call.resumed)
        except BaseException as error:
            complete(call.close(None, error))
            raise
        complete(call.close(result, None))
        return result

    return wrapper


def _async_generator(begin: Begin) -> Callable[..., Any]:
    # Written out, as asynchronous generators have no `yield from`.
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = begin(*args, **kwargs)
        try:
            await complete_async(call.open())
            variables = variables_with(call.context)
            iterator = variables.run(lambda: aiter(call.perform()))
            step = first_step(iterator)
            while True:
                item = await await_in(variables, step)
                call.yielded(item)
                try:
                    sent = yield item
                except BaseException as thrown:
                    if isinstance(thrown, GeneratorExit) or not hasattr(iterator, "athrow"):
                        if hasattr(iterator, "aclose"):
                            await await_in(variables, iterator.aclose())
                        raise
                    step = iterator.athrow(thrown)
                else:
                    step = anext(iterator) if sent is None else iterator.asend(sent)
                call.resumed()
        except StopAsyncIteration:
            await complete_async(call.close(None, None))
        except BaseException as error:
            await complete_async(call.close(None, error))
            raise

    return wrapper


_WRAPPERS: dict[FunctionForm, Callable[[Begin], Callable[..., Any]]] = {
    "sync": _sync,
    "async": _async,
    "generator": _generator,
    "async_generator": _async_generator,
}
