"""The runs of this process, seen in memory, whether or not there is a store."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.recording.install import install_without_store, uninstall_without_store
from otel_trajectory.recording.runtime.queue import SpanQueue
from otel_trajectory.recording.runtime.recorder import Recorder, active_recorder

_lock = threading.RLock()


class Listener:
    def __init__(self, wants: Callable[[Span | Log], bool]) -> None:
        self._wants = wants
        self._heard = Batch([], [])
        self._recorder: Recorder | None = None

    def __call__(self, batch: Batch) -> None:
        self._heard.spans.extend(filter(self._wants, batch.spans))
        self._heard.logs.extend(filter(self._wants, batch.logs))

    def runs(self) -> list[Trajectory]:
        """Those heard so far, oldest first, redacted as the store would hold them."""
        _catch_up()
        recorder = self._recorder or active_recorder()
        settings = replace(recorder.settings, key=recorder.key and recorder.key.decode())
        return fold_batch(Batch(list(self._heard.spans), list(self._heard.logs)), settings)

    def settle(self) -> None:
        """Keep to the present key and settings, whatever is installed later."""
        self._recorder = active_recorder()


@contextmanager
def listening(wants: Callable[[Span | Log], bool] = lambda item: True) -> Iterator[Listener]:
    """Hear the spans that end in the block. If nothing is installed, nothing is written anywhere."""
    listener = Listener(wants)
    with _lock:
        _catch_up()
        if Recorder.active is None:
            install_without_store()
        SpanQueue.listeners.append(listener)
    try:
        yield listener
    finally:
        _catch_up()
        listener.settle()
        with _lock:
            SpanQueue.listeners.remove(listener)
            if not SpanQueue.listeners:
                uninstall_without_store()


def _catch_up() -> None:
    for recorder in list(Recorder.living):
        if (queue := recorder.started) is not None:
            queue.read_now()
