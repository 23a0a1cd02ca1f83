"""Our server and the peers', started on loopback with their defaults and driven the same way."""

import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import urllib3

from benchmarks import peers
from benchmarks.traffic import SPANS_PER_RUN


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Server:
    """All of a server's processes are held to one core, and the client is not."""

    name, health, headers = "", "/healthz", ()

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.folder, self.port = Path(self._folder.name), free_port()
        self.http = urllib3.HTTPConnectionPool("127.0.0.1", self.port, retries=False, timeout=600)
        command, variables = self.command()
        cores, self._log = psutil.Process().cpu_affinity(), tempfile.TemporaryFile()
        started = time.perf_counter()
        self.process = psutil.Popen(
            command, cwd=self.folder, env=peers.environment(**variables), stdout=self._log, stderr=self._log
        )
        self.process.cpu_affinity(cores[-1:])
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
        while (reply := self.http.request("POST", "/v1/traces", body=body, headers=headers)).status in (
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

    def _family(self):
        return [self.process, *self.process.children(recursive=True)]

    def _is_up(self):
        with suppress(urllib3.exceptions.HTTPError):
            return self.http.request("GET", self.health).status == 200


class Ours(Server):
    name = "otel-trajectory"

    def command(self):
        self.grpc_port = free_port()
        program = Path(sys.executable).with_name("otel-trajectory")
        return [program, "serve", "--port", str(self.port), "--grpc-port", str(self.grpc_port)], {}

    def has_listed(self, runs):
        return sum(row["steps"] for row in self.call("/api/stats")) >= runs * (SPANS_PER_RUN - 1)

    def spans_of(self, run_id):
        return len(self.call(f"/api/runs/{run_id}")["steps"]) + 1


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
