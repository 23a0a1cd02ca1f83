"""Our server and the peers', started on loopback with their defaults and driven the same way."""

import json
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import urllib3

from benchmarks import peers
from benchmarks.traffic import RESOURCE, SPANS_PER_RUN

PROGRAM = Path(sys.executable).with_name("otel-trajectory")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def connections(port):
    return urllib3.HTTPConnectionPool("127.0.0.1", port, retries=False, timeout=600, maxsize=8)


def start_on_cores(count, command, **options):
    """Start a process that has only so many cores from its first moment, when it counts them."""
    own = psutil.Process()
    cores = own.cpu_affinity()
    own.cpu_affinity(cores[-count:])
    try:
        return psutil.Popen(command, **options)
    finally:
        own.cpu_affinity(cores)


class Server:
    """All of a server's processes are held to so many cores, and the client is not."""

    name, health, headers, cores = "", "/healthz", (), 1

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.folder, self.port = Path(self._folder.name), free_port()
        self.http = self.otlp = connections(self.port)
        command, variables = self.command()
        self._log = tempfile.TemporaryFile()
        started = time.perf_counter()
        self.process = start_on_cores(
            self.cores,
            command,
            cwd=self.folder,
            env=peers.environment(**variables),
            stdout=self._log,
            stderr=self._log,
        )
        while not self._is_up():
            if self.process.poll() is not None:
                self._log.seek(0)
                raise RuntimeError(self._log.read().decode()[-2000:])
            time.sleep(0.01)
        self.start_seconds = time.perf_counter() - started
        return self

    def __exit__(self, *exception):
        self.stop()
        self._log.close()
        self._folder.cleanup()

    def stop(self):
        if self.process.poll() is None:
            family = self._family()
            self.process.terminate()
            for process in psutil.wait_procs(family, timeout=30)[1]:
                process.kill()

    def send(self, body, content_type="application/x-protobuf"):
        headers = {"Content-Type": content_type, **dict(self.headers)}
        while (reply := self.otlp.request("POST", "/v1/traces", body=body, headers=headers)).status in (
            429,
            503,
        ):
            time.sleep(0.2)
        assert reply.status == 200, reply.data

    def call(self, path, fields=None, body=None):
        reply = self.http.request("POST" if body else "GET", path, fields=fields, json=body)
        assert reply.status == 200, reply.data
        return reply.json()

    def megabytes(self):
        return sum(process.memory_info().rss for process in self._family()) / 1e6

    def cpu_seconds(self):
        """Those of each of its processes, the first one first."""
        return [sum(process.cpu_times()[:2]) for process in self._family()]

    def _family(self):
        return [self.process, *self.process.children(recursive=True)]

    def _is_up(self):
        with suppress(urllib3.exceptions.HTTPError):
            return self.http.request("GET", self.health).status == 200


class Ours(Server):
    name = "otel-trajectory"

    def __init__(self, workers=1):
        self.cores = workers

    def command(self):
        self.grpc_port = free_port()
        options = ["--port", self.port, "--grpc-port", self.grpc_port, "--workers", self.cores]
        return [PROGRAM, "serve", *map(str, options)], {}

    def listed(self):
        page = {"next": ""}
        while page["next"] is not None:
            yield from (page := self.call("/api/runs", {"limit": 1000, "after": page["next"]}))["runs"]

    def has_listed(self, runs):
        return sum(run["steps"] for run in self.listed()) >= runs * (SPANS_PER_RUN - 1)

    def run_rules(self):
        self.call("/api/stats")

    def spans_of(self, run_id):
        return len(self.call(f"/api/runs/{run_id}")["steps"]) + 1


class Jaeger(Server):
    """On Badger, with no batch processor, so that it stores before it answers."""

    name, health = "Jaeger", "/api/services"

    def command(self):
        from tests.support import stack  # it needs the `dev` extra, and Go to build Jaeger

        self.otlp = connections(free_port())
        badger = {"directories": {"keys": "keys", "values": "values"}, "ephemeral": False}
        addresses = (f"127.0.0.1:{port}" for port in (self.otlp.port, self.port, free_port()))
        config, variables = stack.jaeger_setup({"badger": badger}, *addresses)
        (self.folder / "config.yaml").write_text(json.dumps(config))
        return [stack.program("jaeger"), "--config=config.yaml"], variables

    def _is_up(self):
        with suppress(urllib3.exceptions.HTTPError):
            return super()._is_up() and self.otlp.request("GET", "/")

    def has_listed(self, runs):
        return True

    def spans_of(self, run_id):
        search = {"service": RESOURCE["service.name"], "tags": json.dumps({"run.id": run_id})}
        [trace] = self.call("/api/traces", search)["data"]
        return len(trace["spans"])


class Mlflow(Server):
    name, health, headers = "MLflow", "/health", (("x-mlflow-experiment-id", "0"),)

    def command(self):
        program = peers.programs("mlflow") / "mlflow"
        store = f"sqlite:///{self.folder}/mlflow.db"
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        return [program, "server", *address, "--workers", "1", "--backend-store-uri", store], {}

    def has_listed(self, runs):
        return True  # it stores before it answers

    def spans_of(self, run_id):
        location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}
        search = {"locations": [location], "filter": f"span.attributes.`run.id` LIKE '%{run_id}%'"}
        [found] = self.call("/api/3.0/mlflow/traces/search", body=search)["traces"]
        return len(self.call("/api/3.0/mlflow/traces/get", {"trace_id": found["trace_id"]})["trace"]["spans"])


class Phoenix(Server):
    name = "Phoenix"

    def command(self):
        ports = {"PHOENIX_PORT": str(self.port), "PHOENIX_GRPC_PORT": str(free_port())}
        return [peers.programs("phoenix") / "phoenix", "serve"], ports | {
            "PHOENIX_WORKING_DIR": str(self.folder)
        }

    def has_listed(self, runs):
        counts = self.call("/graphql", body={"query": "{ projects { edges { node { recordCount } } } }"})
        return (
            sum(edge["node"]["recordCount"] for edge in counts["data"]["projects"]["edges"])
            >= runs * SPANS_PER_RUN
        )

    def spans_of(self, run_id):
        return len(self.call("/v1/projects/default/spans", {"attribute": f"run.id:{run_id}"})["data"])
