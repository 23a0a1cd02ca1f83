"""Making a context current without leaking it from a generator to the code that consumes it.

A generator shares its context variables with its consumer, and no hook runs at a `yield`. So one that we wrap
is stepped in variables of its own, and for a `with` block inside any other, frames are inspected.
"""

from __future__ import annotations

import contextvars
import inspect
import sys
import threading
import types
import weakref
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from opentelemetry.context import Context, attach, create_key, get_current

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

_BLOCK_KEY = create_key("trajectory-block")
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# These run a generator up to its `yield` so that what it set up stays in force for other code.
_FIXTURE_PACKAGES = ("contextlib", "_pytest", "pytest_asyncio", "dishka", "dependency_injector", "litestar")


generator_blocks: dict[types.FrameType, GeneratorBlock] = {}
"""The innermost block that each generator has open, by the generator's frame."""


class ContextBlock:
    """A context that is current from now until `leave`.

    OpenTelemetry's tokens fail when a block is left from another task or thread; this does not.
    """

    __slots__ = ("_enclosing", "_previous")

    def __init__(self, context: Context) -> None:
        self._previous: Context = get_current()
        while isinstance(self._previous, _GeneratorContext) and self._previous.is_stale:
            self._previous = self._previous.outside
        self._enclosing: Any = self._previous.get(_BLOCK_KEY)
        self._attach({**context.copy(), _BLOCK_KEY: self})

    @property
    def may_be_dropped(self) -> bool:
        """Whether it is in a suspended generator, and the task that entered it, if any, is over."""
        return False

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def leave(self) -> None:
        if self._is_current():
            attach(self._previous)

    def _attach(self, values: dict[str, object]) -> None:
        attach(Context(values))

    def _is_current(self) -> bool:
        """Whether the current context is this block's, or was made inside it."""
        block: Any = get_current().get(_BLOCK_KEY)
        while block is not None and block is not self:
            block = block._enclosing
        return block is self


class GeneratorBlock(ContextBlock):
    """The block of a `with` statement in a generator, which may `yield` inside it."""

    __slots__ = ("_shadowed", "_task", "context", "frame")

    def __init__(self, context: Context, frame: types.FrameType) -> None:
        self.frame: types.FrameType | None = frame
        """`None` once the block is left."""
        super().__init__(context)
        _, self._task = self.context.consumer
        self._shadowed = generator_blocks.get(frame)
        generator_blocks[frame] = self

    @property
    def may_be_dropped(self) -> bool:
        frame, task = self.frame, self._task and self._task()
        return frame is not None and frame.f_back is None and (task is None or task.done())

    def leave(self) -> None:
        current, own = get_current(), self.context
        # Another generator's context may be on top of ours, and that generator still needs it.
        is_covered = isinstance(current, _GeneratorContext) and current.block is not self
        can_restore = self._is_current() and not is_covered
        if can_restore:
            attach(current.outside if isinstance(current, _GeneratorContext) else self._previous)
        own.is_detached = can_restore and _thread_and_task() == own.consumer
        assert self.frame is not None
        if self._shadowed is not None and self._shadowed.frame is not None:
            generator_blocks[self.frame] = self._shadowed
        else:
            generator_blocks.pop(self.frame, None)
        self.frame = None
        del self.context  # it refers back to this block

    def _attach(self, values: dict[str, object]) -> None:
        self.context = _GeneratorContext(values, self._previous, self)
        attach(self.context)


def enter_block(context: Context, frame: types.FrameType) -> ContextBlock:
    """Make `context` current for a `with` statement that runs in `frame`."""
    return GeneratorBlock(context, frame) if _is_consumed_generator(frame) else ContextBlock(context)


def rejoin_generator() -> Context:
    """If the caller is inside a generator's block that was entered elsewhere, make that current here too.

    Starlette asks for each item of a stream with other context variables, as does `asyncio.wait_for`.
    """
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None:
        if (block := generator_blocks.get(frame)) is not None:
            if not block._is_current():
                attach(_GeneratorContext(dict.copy(block.context), get_current(), block))
            break
        frame = frame.f_back
    return get_current()


class _GeneratorContext(Context):
    """A context that its consumer does not see while the generator that made it is suspended."""

    def __init__(self, values: dict[str, object], outside: Context, block: GeneratorBlock) -> None:
        super().__init__(values)
        self.outside, self.block = outside, block
        self.consumer = _thread_and_task()
        self.is_detached = False
        """It has left its consumer's variables, so only tasks that were started inside it still have it."""

    @property
    def is_stale(self) -> bool:
        return self.block.frame is None and not self.is_detached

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
        frame = self.block.frame
        is_running = frame is not None and frame.f_back is not None
        return self.is_stale or (not is_running and _thread_and_task() == self.consumer)


def _is_consumed_generator(frame: types.FrameType) -> bool:
    """Whether `frame` is a generator's, other than a context manager's or a fixture's."""
    if not frame.f_code.co_flags & _GENERATOR or frame.f_back is None:
        return False
    driver = frame.f_back
    return driver.f_code.co_name not in ("__enter__", "__aenter__") and (
        driver.f_globals.get("__name__", "").partition(".")[0] not in _FIXTURE_PACKAGES
    )


def _thread_and_task() -> tuple[int, Any]:
    """The task is held weakly, as its traceback may be all that keeps a generator from being closed."""
    loop = running_loop()
    task = loop and sys.modules["asyncio"].current_task(loop)
    return threading.get_ident(), task and weakref.ref(task)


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
    """Await `awaitable`, with each step taken in `variables`."""
    return (yield from isolated(awaitable.__await__(), variables))  # type: ignore[no-any-return]


def first_step(iterator: Any) -> Awaitable[Any]:
    """Start an async generator unknown to the event loop, which would close it while its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return anext(iterator)  # type: ignore[no-any-return]
    finally:
        sys.set_asyncgen_hooks(*hooks)
