"""Recording onto a provider of the test's own, with nothing left behind.

from support.recording import recording  # a fixture; `recording_to(...)` is the same with settings

def test_it(recording):
    with trajectory.run("task") as run: ...
    recording.get(run), recording.spans, recording.tracer
"""

import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_trajectory as trajectory
from otel_trajectory.host.sdk_patches import logs_sdk
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.recorder import recorders

# The real caps would let a busy machine fail tests that read a run as soon as its block exits.
PATIENT_SECONDS = 60.0
PRELUDE = f"""
import asyncio, json, os, signal, sys, threading, time
import otel_trajectory as trajectory
from otel_trajectory.recording.runtime import recorder, waiting
waiting.MAX_WAIT_SECONDS = waiting.MAX_AWAIT_SECONDS = recorder.SIGTERM_SECONDS = {PATIENT_SECONDS}
waiting.PROMPT_SECONDS = waiting.EXIT_SILENCE_SECONDS = {PATIENT_SECONDS}
"""


class Recording:
    def __init__(self, provider, settings, exports=True):
        self.provider = provider
        self.logger_provider = logs_sdk.LoggerProvider(shutdown_on_exit=False)
        self.tracer = provider.get_tracer("another-library")
        self.exporter = InMemorySpanExporter()
        if exports:
            provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self._settings = {name: settings[name] for name in ("store", "key", "token") if name in settings}

    @property
    def spans(self):
        """What the application's own exporter got."""
        return self.exporter.get_finished_spans()

    def get(self, run):
        """The stored trajectory of a `Run` or a run id."""
        assert trajectory.flush(PATIENT_SECONDS)
        with trajectory.open_store(**self._settings) as store:
            return store.get(getattr(run, "run_id", run))

    def runs(self):
        """Every stored trajectory, oldest first."""
        assert trajectory.flush(PATIENT_SECONDS)
        with trajectory.open_store(**self._settings) as store:
            return list(store.find())[::-1]


@contextmanager
def recording_to(provider=None, *, patient=True, exports=True, **settings):
    """Install onto `provider`, or a fresh one, and the test's store. The global provider is untouched."""
    recording = Recording(provider or TracerProvider(shutdown_on_exit=False), settings, exports)
    with pytest.MonkeyPatch.context() as patch:
        if patient:
            for limit in ("MAX_WAIT_SECONDS", "MAX_AWAIT_SECONDS", "PROMPT_SECONDS", "MAX_DETECTING_SECONDS"):
                patch.setattr(waiting, limit, PATIENT_SECONDS)
        trajectory.install(provider=recording.provider, logger_provider=recording.logger_provider, **settings)
        try:
            yield recording
        finally:
            uninstall()


def uninstall():
    for recorder in list(recorders.living):
        recorder.retire()


@pytest.fixture
def recording():
    with recording_to() as installed:
        yield installed


def eventually(is_so, seconds=PATIENT_SECONDS):
    """Wait for a condition, which may be about a run that is not stored yet."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(trajectory.RunNotFound):
            if is_so():
                return
        assert time.monotonic() < deadline, "it did not come to be so"
        time.sleep(0.02)


def start_python(program, *arguments, **options):
    """A real process, with `trajectory` and the usual modules imported, and pipes for all three streams."""
    source = (
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}){PRELUDE}{textwrap.dedent(program)}"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, "-c", source, *map(str, arguments)], text=True, **pipes, **options
    )


def run_python(program, *arguments, status=0, quiet=True, **options):
    """Run a process to its end, and return what it printed."""
    with start_python(program, *arguments, **options) as process:
        try:
            output, errors = process.communicate(timeout=180)
        finally:
            process.kill()
    assert process.returncode == status, errors
    assert not (quiet and errors), errors
    return output.strip()
