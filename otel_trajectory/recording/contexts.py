"""Making a context current without leaking it from a generator to the code that consumes it."""

from __future__ import annotations

import contextvars
import inspect
import sys
import threading
import types
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from opentelemetry.context import Context, attach, create_key, get_current

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

_BLOCK_KEY = create_key("trajectory-block")
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# These run a generator up to its `yield` so that what it set up stays in force for other code.
_SET_UP_BY = ("contextlib", "_pytest", "pytest_asyncio", "dishka", "dependency_injector", "litestar")


class Block:
    """A context that is current from now until `leave`, for a `with` statement that runs in `frame`.

    OpenTelemetry's tokens fail when a generator is closed from another task or thread; this does not.
    """

    __slots__ = ("_context", "_enclosing", "_previous")

    def __init__(self, context: Context, frame: types.FrameType | None = None) -> None:
        self._previous: Context = get_current()
        while isinstance(self._previous, _GeneratorContext) and self._previous.is_abandoned:
            self._previous = self._previous.outside
        self._enclosing: Any = self._previous.get(_BLOCK_KEY)
        values = {**context.copy(), _BLOCK_KEY: self}
        if frame is not None and _is_consumed_generator(frame):
            self._context: Context = _GeneratorContext(values, self._previous, frame)
        else:
            self._context = Context(values)
        attach(self._context)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def leave(self) -> None:
        current = get_current()
        block: Any = current.get(_BLOCK_KEY)
        while block is not None and block is not self:
            block = block._enclosing
        if isinstance(self._context, _GeneratorContext):
            if isinstance(current, _GeneratorContext) and current is not self._context:
                block = None  # a generator that was started later still needs its own
            self._context.finish(
                is_abandoned=block is not self or _thread_and_task() != self._context.consumer
            )
        if block is self:
            attach(self._previous)
        del self._context  # it refers back to this block


class _GeneratorContext(Context):
    """A context that its consumer does not see while the generator that made it is suspended.

    A generator shares its context variables with its consumer, and no hook runs at a `yield`.
    """

    def __init__(self, values: dict[str, object], outside: Context, frame: types.FrameType) -> None:
        super().__init__(values)
        self.outside = outside
        self.consumer = _thread_and_task()
        self.is_abandoned = False
        """It has finished, and could not be taken out of its consumer's variables."""
        self._frame: types.FrameType | None = frame

    def finish(self, is_abandoned: bool) -> None:
        self._frame, self.is_abandoned = None, is_abandoned

    def get(self, key: str, default: Any = None, /) -> Any:
        return dict.get(self._visible(), key, default)

    def copy(self) -> dict[str, object]:
        return dict.copy(self._visible())

    def _visible(self) -> Context:
        context: Context = self
        while isinstance(context, _GeneratorContext) and context._is_hidden():
            context = context.outside
        return context

    def _is_hidden(self) -> bool:
        is_running = self._frame is not None and self._frame.f_back is not None
        return self.is_abandoned or (not is_running and _thread_and_task() == self.consumer)


def _is_consumed_generator(frame: types.FrameType) -> bool:
    if not frame.f_code.co_flags & _GENERATOR or frame.f_back is None:
        return False
    driver = frame.f_back
    return driver.f_code.co_name not in ("__enter__", "__aenter__") and (
        driver.f_globals.get("__name__", "").partition(".")[0] not in _SET_UP_BY
    )


def _thread_and_task() -> tuple[int, object]:
    loop = running_loop()
    return threading.get_ident(), loop and sys.modules["asyncio"].current_task(loop)


def running_loop() -> AbstractEventLoop | None:
    """This thread's event loop. A program that has not imported asyncio is spared the import."""
    try:
        return sys.modules["asyncio"].get_running_loop()  # type: ignore[no-any-return]
    except (KeyError, AttributeError, RuntimeError):
        return None


def variables_with(context: Context) -> contextvars.Context:
    """A copy of the current context variables in which `context` is current."""
    variables = contextvars.copy_context()
    variables.run(attach, context)
    return variables


def isolated(
    items: Iterable[T],
    variables: contextvars.Context,
    yielded: Callable[[T], object] = lambda item: None,
    resumed: Callable[[], object] = lambda: None,
) -> Generator[T, Any, Any]:
    """As `yield from items`, with each step taken in `variables`, whichever thread asks for it."""
    iterator: Any = variables.run(iter, items)
    step, arguments = iterator.__next__, tuple[Any, ...]()
    while True:
        try:
            item = variables.run(step, *arguments)
        except StopIteration as stop:
            return stop.value
        yielded(item)
        try:
            sent = yield item
        except GeneratorExit:
            if hasattr(iterator, "close"):
                variables.run(iterator.close)
            raise
        except BaseException as error:
            if not hasattr(iterator, "throw"):
                raise
            step, arguments = iterator.throw, (error,)
        else:
            step, arguments = (iterator.__next__, ()) if sent is None else (iterator.send, (sent,))
        resumed()


@types.coroutine
def await_in(variables: contextvars.Context, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    return (yield from isolated(awaitable.__await__(), variables))  # type: ignore[no-any-return]
