"""What recording costs the agent's own process, in CPU time a span and in time to start."""

import gzip
import json
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import otel_trajectory as trajectory
from benchmarks import peers
from benchmarks.report import print_table, seconds
from benchmarks.subjects import RUNS, WARM_UP_RUNS
from benchmarks.traffic import SPANS_PER_RUN
from benchmarks.workload import SHAPES
from otel_trajectory.otlp.protobuf import decode_protobuf

ROOT = Path(__file__).parents[1]
REPEATS = 2
SUBJECTS = [
    ("SDK with no processor", "no_processor", None),
    ("BatchSpanProcessor + OTLP/HTTP", "batch_otlp", None),
    ("otel-trajectory, another library's spans", "ours", None),
    ("otel-trajectory, `tool` and `model_call`", "our_api", None),
    ("The same, and BatchSpanProcessor + OTLP/HTTP too", "our_api_and_otlp", None),
    ("mlflow-tracing", "mlflow_tracing", "mlflow-tracing"),
    ("Langfuse", "langfuse", "langfuse"),
    ("Logfire", "logfire", "logfire"),
]


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def measure(subject, peer, whole_history):
    python = peers.programs(peer) / "python" if peer else sys.executable
    with ThreadingHTTPServer(("127.0.0.1", 0), Sink) as sink, tempfile.TemporaryDirectory() as folder:
        sink.bodies, url = [], f"http://127.0.0.1:{sink.server_port}"
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        environment = peers.environment(
            PYTHONPATH=str(ROOT),
            LANGFUSE_HOST=url,
            MLFLOW_TRACKING_URI=url,
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{url}/v1/traces",
            OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
        )
        command = [python, "-m", "benchmarks.subjects", subject, url, str(whole_history)]
        figures = json.loads(subprocess.check_output(command, cwd=folder, env=environment).splitlines()[-1])
        sink.shutdown()
        with trajectory.open_store(Path(folder, ".trajectories")) as store:
            kept = sum(row.steps + row.runs for row in store.stats())
    kept += sum(len(decode_protobuf(body, "traces").spans) for body in sink.bodies)
    assert subject == "no_processor" or kept >= (RUNS + WARM_UP_RUNS) * SPANS_PER_RUN, (subject, kept)
    return figures


def start_up_rows():
    program = Path(sys.executable).with_name("otel-trajectory")
    commands = {
        "`import opentelemetry.sdk.trace`": [sys.executable, "-c", "import opentelemetry.sdk.trace"],
        "`import otel_trajectory` and `install()`": [
            sys.executable,
            "-c",
            "import otel_trajectory as t; t.install()",
        ],
        "`otel-trajectory list`": [program, "list"],
    }
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "env": peers.environment(OTEL_TRAJECTORY_STORE=folder),
            "check": True,
            "capture_output": True,
        }
        for command in ([program, "demo"], [program, "list"]):
            subprocess.run(command, **options)
        for name, command in commands.items():
            yield name, 1e3 * min(seconds(lambda c=command: subprocess.run(c, **options)) for _ in range(15))


def main(peers):
    def best(subject, peer):
        shapes = (min(measure(subject, peer, shape) for _ in range(REPEATS)) for shape in SHAPES.values())
        return zip(*shapes, strict=True)

    print_table(
        f"In process, µs of CPU a span ({' / '.join(SHAPES)})",
        ["SDK", "All threads", "Calling thread"],
        ([name, *best(subject, peer)] for name, subject, peer in SUBJECTS if peers or not peer),
    )
    print_table("From a cold start, whole process", ["Command", "ms"], start_up_rows())
