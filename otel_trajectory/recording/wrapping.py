"""Recording around a function's work, in a wrapper of the same form: plain, async or generator."""

from __future__ import annotations

import functools
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import CoroutineType
from typing import Any, Literal, TypeVar, cast

from opentelemetry.context import Context

from otel_trajectory.recording.host.generator_context import Block, await_in, isolated, variables_with
from otel_trajectory.recording.runtime.waiting import WaitSteps, complete, complete_async

F = TypeVar("F", bound=Callable[..., Any])
Form = Literal["sync", "async", "generator", "async_generator"]


class Activity(ABC):
    """One call of a wrapped function."""

    @property
    @abstractmethod
    def context(self) -> Context:
        """What is current during the work. It is asked for after `opening`."""

    @abstractmethod
    def opening(self) -> WaitSteps: ...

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
    def closing(self, result: object, error: BaseException | None) -> WaitSteps: ...


Begin = Callable[..., Activity]


def form_of(function: Callable[..., Any]) -> Form:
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


def wrapper_of(form: Form, begin: Begin) -> Callable[..., Any]:
    return _WRAPPERS[form](begin)


def _sync(begin: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        activity = begin(*args, **kwargs)
        try:
            complete(activity.opening())
            with Block(activity.context):
                result = activity.perform()
        except BaseException as error:
            complete(activity.closing(None, error))
            raise
        # An async function behind a plain decorator. `isinstance` would run the code of a lazy proxy.
        if type(result) is CoroutineType:
            return _finish_awaiting(activity, lambda: result)
        complete(activity.closing(result, None))
        return result

    return wrapper


def _async(begin: Begin) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        activity = begin(*args, **kwargs)
        return await _finish_awaiting(activity, activity.perform, activity.opening())

    return wrapper


async def _finish_awaiting(
    activity: Activity, perform: Callable[[], Awaitable[Any]], opening: WaitSteps | None = None
) -> Any:
    try:
        if opening is not None:
            await complete_async(opening)
        with Block(activity.context):
            result = await perform()
    except BaseException as error:
        await complete_async(activity.closing(None, error))
        raise
    await complete_async(activity.closing(result, None))
    return result


def _generator(begin: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        activity = begin(*args, **kwargs)
        try:
            complete(activity.opening())
            variables = variables_with(activity.context)
            result = yield from isolated(
                variables.run(activity.perform), variables, activity.yielded, activity.resumed
            )
        except BaseException as error:
            complete(activity.closing(None, error))
            raise
        complete(activity.closing(result, None))
        return result

    return wrapper


def _async_generator(begin: Begin) -> Callable[..., Any]:
    # Written out, as asynchronous generators have no `yield from`.
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        activity = begin(*args, **kwargs)
        try:
            await complete_async(activity.opening())
            variables = variables_with(activity.context)
            iterator = variables.run(lambda: aiter(activity.perform()))
            step = _first_step(iterator)
            while True:
                item = await await_in(variables, step)
                activity.yielded(item)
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
                activity.resumed()
        except StopAsyncIteration:
            await complete_async(activity.closing(None, None))
        except BaseException as error:
            await complete_async(activity.closing(None, error))
            raise

    return wrapper


def _first_step(iterator: Any) -> Awaitable[Any]:
    """Start a generator unknown to the event loop, which would otherwise close it while its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return cast("Awaitable[Any]", anext(iterator))
    finally:
        sys.set_asyncgen_hooks(*hooks)


_WRAPPERS: dict[Form, Callable[[Begin], Callable[..., Any]]] = {
    "sync": _sync,
    "async": _async,
    "generator": _generator,
    "async_generator": _async_generator,
}
