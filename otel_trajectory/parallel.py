"""Shares work among processes, inside a `with use_cores():` block. Elsewhere all of it is done in place.

A worker is only a short cut. Whatever one cannot do, because it was killed, raised, logged a warning or was
given something that cannot be pickled, is done again in the calling process. So results, their order and
errors are those of one process, and a task must be harmless to repeat.

Workers are fresh interpreters that import only what their tasks name: nothing is forked, and the program's
main module is not run again. They exit when their parent does, however it ends. `concurrent.futures`
would run that module again, leave orphans, and lose the whole pool with one worker.
"""

from __future__ import annotations

import gc
import math
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from otel_trajectory.errors import logger

State = TypeVar("State")
Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_CORES = 16  # each worker takes about 100 MB, and the store has one writer at a time
# One more worker is started each time that this process has worked so long for want of a free one.
START_AFTER_SECONDS = 0.15
RESTART_AFTER_SECONDS = 1.0
_LONG_SECONDS = 1.0
_POLL_SECONDS = 0.01
_TASKS_PER_WORKER = 2  # so that it has the next at hand while this process is busy
_STATES_PER_WORKER = 4
_OBJECTS_PER_COLLECTION = 20_000
_PIPE_BYTES = 1024 * 1024
_WORKER_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _work; _work()"

patience = ContextVar("patience", default=0.0)
"""A thread whose work can wait sets this, to wait so many seconds for an idle worker before each task."""
_pool: _Pool | None = None


@contextmanager
def use_cores(workers: int | None = None, warm_up: Callable[[], object] | None = None) -> Iterator[None]:
    """Let every thread's `Job` use workers for the block.

    By default they are started as a job proves long, up to one for each further core, and the caller takes
    its share of the tasks. A server names a number: so many are kept running, and do all the tasks.
    Each first calls `warm_up`, and the block begins when they have.
    """
    global _pool
    if _pool is not None:
        yield
        return
    _pool = pool = _Pool(workers, warm_up and _pickled(warm_up))
    try:
        for _ in range(workers or 0):
            pool.start_worker()
        pool.wait_until_idle()
        yield
    finally:
        _pool = None
        pool.close()


def expect_work(seconds: float, make_state: Callable[[], object]) -> None:
    """If a job is known to be long, start a worker for it now, so that both processes import at once."""
    if _pool and seconds > _LONG_SECONDS and (recipe := _pickled(make_state)):
        _pool.note_work(seconds)
        _pool.prepare(recipe)


def has_workers() -> bool:
    return bool(_pool and _pool.size)


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return min(cores, MAX_CORES)


def collect_rarely() -> None:
    """Spare a process of our own most garbage collection. Call it again after slow imports.

    What they made stays for good, and a batch or a fold makes thousands of objects that are freed without it.
    """
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


class Job(Generic[State]):
    """Calls `function(state, item)`, here with `state` and in a worker with what `make_state()` gave it.

    Functions travel by name, so they are a module's or a class's own, or a `partial` of one. `make_state`
    should also do the slow imports, since a worker gets no task until it has returned. A worker keeps the
    state for any later job with an equal `make_state`. With `None` in its place, no worker is used.
    """

    def __init__(self, state: State, make_state: Callable[[], State] | None) -> None:
        self.state, self._make_state = state, make_state

    def map(
        self, function: Callable[[State, Item], Result], items: Iterable[Item], ahead: int = 0
    ) -> Iterator[Result]:
        """The results in order. A few items are taken ahead, and each should be 10 to 100 ms of work.

        A caller that stops for long between results keeps the workers busy with so many more `ahead`.
        """
        if (pool := _pool) is None or not pool.size or self._recipe is None:
            yield from (function(self.state, item) for item in items)
            return
        waiting: deque[Task[Result]] = deque()
        for task in self._tasks(function, items, pool, ahead):
            waiting.append(task)
            while waiting and (
                waiting[0].is_done() or len(waiting) > 2 * _TASKS_PER_WORKER * pool.size + ahead
            ):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def offer(self, function: Callable[[State, Item], Result], item: Item) -> Task[Result] | None:
        """Give the item to a worker that has nothing to do, if there is one."""
        task, pool = Task(function, self.state, item), _pool
        return task if pool and pool.send(self._recipe, task, 1) else None

    def _tasks(
        self, function: Callable[[State, Item], Result], items: Iterable[Item], pool: _Pool, ahead: int
    ) -> Iterator[Task[Result]]:
        """A task for each item, sent or done. An error, of `items` too, is raised only in its turn."""
        try:
            for item in items:
                task = Task(function, self.state, item)
                if not self._sent(task, pool, ahead):
                    started = time.thread_time()
                    task.outcome.set_result(function(self.state, item))
                    pool.note_work(time.thread_time() - started)
                yield task
        except Exception as error:
            task = Task(function, None, None)
            task.outcome.set_exception(error)
            yield task

    def _sent(self, task: Task[Any], pool: _Pool, ahead: int) -> bool:
        deadline = time.monotonic() + patience.get()
        while time.monotonic() < deadline:
            if pool.send(self._recipe, task, 1):
                return True
            time.sleep(_POLL_SECONDS)
        return pool.send(self._recipe, task, math.inf if pool.is_fixed else _TASKS_PER_WORKER, ahead)

    @cached_property
    def _recipe(self) -> bytes | None:
        return self._make_state and _pickled(self._make_state)


class Task(Generic[Result]):
    """One call. It has a worker's `reply`, or else its `outcome` in this process."""

    def __init__(self, function: Callable[[Any, Any], Result], state: Any, item: Any) -> None:
        self.function, self._state, self.item = function, state, item
        self.reply: Future[bytes | None] | None = None
        self.outcome: Future[Result] = Future()

    def is_done(self) -> bool:
        return (self.reply or self.outcome).done()

    def result(self) -> Result:
        if self.reply is None:
            return self.outcome.result()
        if (reply := self.reply.result()) is None:
            return self.function(self._state, self.item)
        result: Result = pickle.loads(reply)
        return result


class _Pool:
    def __init__(self, workers: int | None, warm_up: bytes | None) -> None:
        self._warm_up = warm_up
        self.is_fixed, self.size = workers is not None, usable_cores() - 1 if workers is None else workers
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._workers: list[_Worker] = []
        self._seconds_worked = 0.0

    def send(self, recipe: bytes | None, task: Task[Any], each: float, shared: int = 0) -> bool:
        """Give the task to the least busy worker, unless that has `each` tasks and its part of `shared`."""
        with self._lock:
            if recipe and (ready := [worker for worker in self._workers if worker.is_ready_for(recipe)]):
                worker = min(ready, key=lambda worker: (len(worker.owed), worker.used_at))
                has_room = len(worker.owed) < each + shared // len(ready)
                if has_room and (call := _pickled((task.function, task.item))):
                    task.reply = worker.send(recipe, call)
        return task.reply is not None

    def note_work(self, seconds: float) -> None:
        with self._lock:
            self._seconds_worked += seconds
            if self._seconds_worked > START_AFTER_SECONDS and len(self._workers) < self.size:
                self._seconds_worked = 0.0
                self.start_worker()

    def prepare(self, recipe: bytes) -> None:
        with self._lock:
            for worker in self._workers:
                worker.is_ready_for(recipe)

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            for worker in self._workers:
                worker.kill()

    def start_worker(self) -> None:
        with self._lock, suppress(OSError):  # at a limit on processes, the work is done here
            if not self._closed.is_set():
                self._workers.append(worker := _Worker(self._replace))
                if self._warm_up:
                    worker.send(self._warm_up, None)

    def wait_until_idle(self) -> None:
        wait([reply for worker in self._workers for reply in worker.owed.copy()])

    def _replace(self, worker: _Worker) -> None:
        if self.is_fixed and not self._closed.wait(RESTART_AFTER_SECONDS):
            logger.warning("A worker ended with status %s, and another takes its place.", worker.status)
            with self._lock:
                self._workers.remove(worker)
                self.start_worker()


class _Worker:
    """A worker as its parent sees it. It answers in order, with `None` for what it could not do."""

    def __init__(self, on_exit: Callable[[_Worker], None]) -> None:
        # In a session of its own, Ctrl-C reaches only the parent, which may still need it to finish.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=_PIPE_BYTES,
            start_new_session=True,
        )
        self.owed: deque[Future[bytes | None]] = deque()
        self.used_at = 0.0
        self.status: int | None = None
        self._states: dict[bytes, Future[bytes | None]] = {}
        self._sending = threading.Lock()
        self._ended = threading.Event()
        threading.Thread(
            target=self._listen, args=[on_exit], name="otel-trajectory-pool", daemon=True
        ).start()

    def is_ready_for(self, recipe: bytes) -> bool:
        """Whether it has made this state. The first to ask has it begin."""
        made = self._states.pop(recipe) if recipe in self._states else self.send(recipe, None)
        self._states[recipe] = made  # as the latest
        if len(self._states) > _STATES_PER_WORKER:
            del self._states[next(iter(self._states))]
        return self.status is None and made.done() and made.result() is not None

    def send(self, recipe: bytes, call: bytes | None) -> Future[bytes | None]:
        reply: Future[bytes | None] = Future()
        with self._sending, suppress(OSError):  # `_listen` answers for one that has died
            if self.status is None:
                self.owed.append(reply)
                self.used_at = time.monotonic()
                _write((recipe, call), self._process.stdin)
            else:
                reply.set_result(None)
        return reply

    def kill(self) -> None:
        self._process.kill()
        self._ended.wait()

    def _listen(self, on_exit: Callable[[_Worker], None]) -> None:
        for reply in _read(self._process.stdout):
            self.owed.popleft().set_result(reply)
        self._process.kill()
        with self._sending:
            with suppress(OSError), self._process:
                pass  # which closes its pipes
            self.status = self._process.wait()
            while self.owed:
                self.owed.popleft().set_result(None)
        self._ended.set()
        on_exit(self)


def _work() -> None:
    """The whole life of a worker."""
    tasks, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a user's function prints must not be taken for a reply
    inbox: queue.SimpleQueue[tuple[bytes, bytes | None]] = queue.SimpleQueue()
    logger.addFilter(lambda record: sys.exit())  # which gives the task up, so that the parent warns, and once

    def listen() -> None:
        for task in _read(tasks):
            inbox.put(task)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        (recipe, call), reply = inbox.get(), None
        with suppress(BaseException):
            state = _state_of(recipe)
            function, item = pickle.loads(call) if call else (None, None)
            reply = _pickled(function and function(state, item))
        with suppress(OSError):
            _write(reply, replies)


@lru_cache(_STATES_PER_WORKER)
def _state_of(recipe: bytes) -> Any:
    imported, state = len(sys.modules), pickle.loads(recipe)()
    if len(sys.modules) > imported:
        collect_rarely()
    return state


def _pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:  # an object's own `__reduce__` may raise anything
        return None


def _write(message: object, pipe: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _read(pipe: IO[bytes] | None) -> Iterator[Any]:
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while pipe:
            yield pickle.load(pipe)
