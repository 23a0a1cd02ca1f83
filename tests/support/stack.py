"""A real Collector and a real Jaeger, built from the Go modules in tests/integration, on loopback ports."""

import hashlib
import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import httpx
from filelock import FileLock

from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.jaeger import decode_jaeger
from otel_trajectory.otlp.protobuf import encode_protobuf

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "collector-config"
MODULES = ROOT / "tests" / "integration"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-trajectory"
PACKAGES = {"collector": ".", "jaeger": "github.com/jaegertracing/jaeger/cmd/jaeger"}
KEY = "the key that a test fleet shares"
NO_OWN_METRICS = {"telemetry": {"metrics": {"level": "none"}}}


@cache
def program(name):
    """The binary, which is built again whenever a file of its module changes."""
    module = MODULES / name
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(module.iterdir()))).hexdigest()
    binary = CACHE / f"{name}-{digest[:16]}"
    with FileLock(CACHE / f"{name}.lock"):
        if not binary.exists():
            draft = binary.with_suffix(".new")
            subprocess.run(["go", "build", "-o", draft, PACKAGES[name]], cwd=module, check=True)
            draft.replace(binary)
    return binary


def eventually(look, seconds=90):
    """The first true value that `look` returns."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"still {found!r} after {seconds} seconds"
        time.sleep(0.1)
    return found


def free_addresses(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]


def send(url, spans, token=None):
    headers = {"content-type": "application/x-protobuf"} | (
        {"authorization": f"Bearer {token}"} if token else {}
    )
    body = encode_protobuf(Batch(spans), "traces")
    return httpx.post(f"{url}/v1/traces", content=body, headers=headers, timeout=60, trust_env=False)


@contextmanager
def running(name, folder, configs, overlay, variables):
    """Run a Collector or Jaeger with these configs and, merged over them, `overlay`."""
    overlay_file, log = folder / f"{name}.yaml", folder / f"{name}.log"
    overlay_file.write_text(json.dumps(overlay))
    command = [program(name), *(f"--config={path}" for path in (*configs, overlay_file))]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=variables, stdout=output, stderr=output) as process,
    ):
        try:
            eventually(lambda: process.poll() is not None or "Everything is ready" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.kill()


@contextmanager
def collector(config, folder, overlay=None, **variables):
    """A shipped config, given its addresses through its own variables."""
    http, grpc = free_addresses(2)
    overlay = overlay or {}
    overlay = overlay | {"service": overlay.get("service", {}) | NO_OWN_METRICS}
    variables |= {"COLLECTOR_HTTP": http, "COLLECTOR_GRPC": grpc, "COLLECTOR_QUEUE": str(folder / "queue")}
    with running("collector", folder, [CONFIGS / config], overlay, variables) as process:
        yield SimpleNamespace(url=f"http://{http}", grpc_url=f"http://{grpc}", process=process)


class Jaeger:
    def __init__(self, url, otlp_url):
        self.url, self.otlp_url = url, otlp_url

    def search(self, service, tags=None):
        """The spans of every trace that a search in Jaeger's UI would find."""
        query = {"service": service, "tags": json.dumps(tags or {}), "limit": 10_000, "start": 1}
        reply = httpx.get(f"{self.url}/api/traces", params=query, timeout=60, trust_env=False)
        return decode_jaeger(reply.raise_for_status().content).spans


def jaeger_setup(backend, otlp, query, query_grpc):
    """The config and the variables for a Jaeger that listens at these addresses and calls no other."""
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "kept"}},
        "extensions": {
            "jaeger_storage": {"backends": {"kept": backend}},
            "jaeger_query": {
                "storage": {"traces": "kept"},
                "http": {"endpoint": query},
                "grpc": {"endpoint": query_grpc},
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            **NO_OWN_METRICS,
        },
    }
    # Jaeger traces its own queries, and by default sends those spans to port 4317.
    silent = {"OTEL_TRACES_SAMPLER": "always_off", "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{query_grpc}"}
    return config, silent


@contextmanager
def jaeger(folder):
    otlp, query, query_grpc = free_addresses(3)
    config, silent = jaeger_setup({"memory": {"max_traces": 100_000}}, otlp, query, query_grpc)
    with running("jaeger", folder, [], config, silent):
        yield Jaeger(f"http://{query}", f"http://{otlp}")
