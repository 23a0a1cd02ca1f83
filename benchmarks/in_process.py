"""What recording costs the agent's own process, in CPU time a span and in time to start."""

import gzip
import json
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path

import otel_trajectory as trajectory
from benchmarks import peers
from benchmarks.report import print_table, seconds
from benchmarks.subjects import RUNS, WARM_UP_RUNS
from benchmarks.traffic import SPANS_PER_RUN
from benchmarks.workload import SHAPES
from otel_trajectory.otlp.protobuf import decode_protobuf

ROOT = Path(__file__).parents[1]
REPEATS = 3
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


def megabytes_after_a_run():
    program = (
        "import otel_trajectory as t; t.install()\n"
        "with t.run('Task'): t.tool(len)('text')\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    with tempfile.TemporaryDirectory() as folder:
        return (
            int(subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=peers.environment()))
            / 1024
        )


def least_figures(subjects):
    """By subject, all threads' time and the calling thread's, for each shape. Subjects take turns."""
    taken = defaultdict(list)
    for _, (_, subject, peer), shape in product(range(REPEATS), subjects, SHAPES.values()):
        taken[subject, shape].append(measure(subject, peer, shape))
    return {
        subject: [
            tuple(min(each[column] for each in taken[subject, shape]) for shape in SHAPES.values())
            for column in (0, 1)
        ]
        for _, subject, _ in subjects
    }


def target_rows(figures):
    def ratios(ours, theirs):
        return tuple(a / b for a, b in zip(ours, theirs, strict=True))

    if of_peers := [figures[subject][0] for _, subject, peer in SUBJECTS if peer and subject in figures]:
        best = tuple(map(min, zip(*of_peers, strict=True)))
        yield (
            "All threads, another library's spans, against the best peer",
            0.5,
            ratios(figures["ours"][0], best),
        )
        yield "The same for `tool` and `model_call`", 0.5, ratios(figures["our_api"][0], best)
    yield "Calling thread, against the bare SDK", 1.5, ratios(figures["ours"][1], figures["no_processor"][1])


def main(with_peers):
    subjects = [(name, subject, peer) for name, subject, peer in SUBJECTS if with_peers or not peer]
    figures = least_figures(subjects)
    print_table(
        f"In process, µs of CPU a span ({' / '.join(SHAPES)})",
        ["SDK", "All threads", "Calling thread"],
        ([name, *figures[subject]] for name, subject, _ in subjects),
    )
    print_table("In process, against the targets", ["Measure", "Target", "Measured"], target_rows(figures))
    # In a process of its own, since it installs the recorder.
    subprocess.run(
        [sys.executable, "-m", "benchmarks.run_latency"], cwd=ROOT, env=peers.environment(), check=True
    )
    print_table("From a cold start, whole process", ["Command", "ms"], start_up_rows())
    print_table("A recording process", ["Measure", "MB"], [["Memory after one run", megabytes_after_a_run()]])
