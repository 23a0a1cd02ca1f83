"""Runs an assistant's query in a process of its own, which is ended when it passes a limit.

DuckDB's own limits are not enough, since one call of a function such as `repeat` heeds neither.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec

import msgspec
import psutil

from otel_trajectory.errors import MissingExtra, TrajectoryError
from otel_trajectory.model.tables import TablePage, TableQuery

MAX_SECONDS = 20.0
QUERY_MEMORY, MAX_PROCESS_BYTES = "512MB", 2**30
_WATCH_SECONDS = 0.02
# All that Python needs to start. A token or a proxy's password in the rest could be read by the query.
_INHERITED = (
    "PATH",
    "HOME",
    "APPDATA",
    "SYSTEMROOT",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
)
_at_once = threading.Semaphore(2)


class SqlJob(msgspec.Struct):
    query: str
    page: int
    seconds: float


class SqlAnswer(msgspec.Struct):
    text: str = ""
    has_more: bool = False
    error: str | None = None


def confined_sql(read: Callable[[TableQuery], TablePage], query: str, page: int) -> SqlAnswer:
    """One page of a SELECT's rows, as JSON lines. Raises `TrajectoryError` if it fails or passes a limit."""
    if not (find_spec("duckdb") and find_spec("pyarrow")):  # only the worker imports them
        raise MissingExtra("SQL", "mcp")
    command = [sys.executable, "-P", "-m", "otel_trajectory.mcp_server.sql_worker"]
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    answer, finished = None, threading.Event()
    with _at_once, ThreadPoolExecutor(1) as watchers:
        worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
        )
        with suppress(BrokenPipeError), worker:
            passed_limit = watchers.submit(_watch, worker, finished)
            try:
                answer = _serve(worker, read, SqlJob(query, page, MAX_SECONDS))
            finally:
                finished.set()
                worker.kill()
    if answer is None:
        raise TrajectoryError(passed_limit.result() or "The query's process stopped unexpectedly.")
    if answer.error is not None:
        raise TrajectoryError(answer.error)
    return answer


def _serve(
    worker: subprocess.Popen[bytes], read: Callable[[TableQuery], TablePage], job: SqlJob
) -> SqlAnswer | None:
    """Give the worker its job and the pages that it asks for. `None` if it ended without an answer."""
    assert worker.stdin and worker.stdout
    message: SqlJob | TablePage = job
    while True:
        worker.stdin.write(msgspec.json.encode(message) + b"\n")
        worker.stdin.flush()
        if not (line := worker.stdout.readline()).endswith(b"\n"):
            return None
        kind, body = msgspec.json.decode(line)
        if kind == SqlAnswer.__name__:
            return msgspec.convert(body, SqlAnswer)
        message = read(msgspec.convert(body, TableQuery))


def _watch(worker: subprocess.Popen[bytes], finished: threading.Event) -> str | None:
    """End the worker if it passes a limit, and say which."""
    deadline = time.monotonic() + MAX_SECONDS
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(worker.pid)
        while not finished.wait(_WATCH_SECONDS):
            is_late = time.monotonic() > deadline
            if is_late or process.memory_info().rss > MAX_PROCESS_BYTES:
                worker.kill()
                limit = f"time, after {MAX_SECONDS:g} seconds" if is_late else "memory"
                return f"The query ran out of {limit}. Narrow it with filters or fewer columns."
    return None
