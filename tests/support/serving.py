"""A real `otel-trajectory serve` process on free loopback ports."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

COMMAND = Path(sys.executable).with_name("otel-trajectory")


class Server:
    def __init__(self, process, log_file):
        self.process = process
        self._log_file = log_file
        addresses = {}
        for line in process.stdout:
            name, address = line.rsplit(maxsplit=1)
            addresses[name] = address
            if name == "OTLP/gRPC":
                break
        else:
            raise AssertionError(f"The server did not start:\n{self.log()}")
        self.url = addresses["OTLP/HTTP"]
        self.port = int(self.url.rpartition(":")[2])
        self.grpc_address = addresses["OTLP/gRPC"]

    def log(self):
        """All that it has written to standard error."""
        return self._log_file.read_text("utf-8")

    def events(self, name):
        entries = [json.loads(line) for line in self.log().splitlines() if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == name]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        return self.process.wait(timeout=60)


@contextmanager
def serving(store, *arguments, port=0, environment=None, **settings):
    """Serve `store` for the block. Keywords are settings, and no `OTEL_*` variable is inherited."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    variables |= {f"OTEL_TRAJECTORY_{name.upper()}": str(value) for name, value in settings.items()}
    variables |= {"OTEL_TRAJECTORY_STRICT": "1", **(environment or {})}
    command = [COMMAND, "serve", "--store", store, "--port", str(port), *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        log_file = Path(folder, "server.log")
        with (
            log_file.open("wb") as log,
            subprocess.Popen(
                command, env=variables, stdout=subprocess.PIPE, stderr=log, text=True
            ) as process,
        ):
            try:
                yield Server(process, log_file)
            finally:
                process.kill()
