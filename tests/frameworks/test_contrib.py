"""With OpenTelemetry's contrib packages: zero-code start, instrumented threads and an instrumented client."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

import otel_trajectory as trajectory
from support.agents import kinds, stop, stored
from support.recording import run_python
from support.scripted_openai import ScriptedOpenAI, says

UNCHANGED_AGENT = """
from pydantic_ai import Agent
Agent.instrument_all()
Agent("openai-chat:gpt-4o").run_sync("Say hello")
"""
NO_EXPORTERS = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}


@pytest.mark.parametrize("autostart", [True, False])
def test_one_variable_switches_recording_on_and_being_installed_does_not(autostart, store_folder):
    variables = NO_EXPORTERS | ({"OTEL_TRAJECTORY_AUTOSTART": "true"} if autostart else {})
    command = [
        Path(sys.executable).with_name("opentelemetry-instrument"),
        sys.executable,
        "-c",
        UNCHANGED_AGENT,
    ]
    with ScriptedOpenAI([says("Hello.")]) as api:
        subprocess.run(command, env=os.environ | api.environment | variables, check=True)

    assert store_folder.exists() == autostart
    with trajectory.open_store() as store:
        runs = [(run.goal.task, run.answer, stop(run)) for run in store.find()]
    assert runs == [("Say hello", "Hello.", ("goal_achieved", None))] * autostart


def test_the_threading_instrumentor_carries_a_run_and_an_instrumented_client_sends_only_its_ids():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers["baggage"])
            self.send_response_only(204)
            self.end_headers()

    program = """
        import requests
        from concurrent.futures import ThreadPoolExecutor
        from opentelemetry.instrumentation.requests import RequestsInstrumentor
        from opentelemetry.instrumentation.threading import ThreadingInstrumentor
        trajectory.install()
        RequestsInstrumentor().instrument()
        ThreadingInstrumentor().instrument()
        fetch = trajectory.tool(lambda url: requests.get(url).status_code)
        with trajectory.run("Secret task", run_id="4471"), ThreadPoolExecutor() as pool:
            pool.submit(fetch, sys.argv[1]).result()
    """
    received = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.timeout = 120
        (serving := Thread(target=server.handle_request)).start()
        run_python(
            program, f"http://127.0.0.1:{server.server_port}", env=os.environ | {"no_proxy": "127.0.0.1"}
        )
        serving.join()

    assert kinds(stored("4471")) == ["tool"]
    assert [entry.partition("=")[0] for entry in received[0].split(",")] == [
        "run.id",
        "trajectory.attempt.id",
    ]
