"""`run_python` without Python's start-up: each program is forked from a process that has loaded the recorder.

The child has its own streams, folder and environment, and leaves as a script does, through its exit hooks.
Use `support.recording.run_python` where importing is itself the point.
"""

import atexit
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from functools import cache
from pathlib import Path

from support.recording import PRELUDE

SERVER = """
def next_program():
    import gc, json, os, signal, sys
    import filelock, support.agents
    from otel_trajectory.exporters import forwarder, otlp
    from otel_trajectory.folding import fold, prices
    from otel_trajectory.recording.runtime import queue
    from otel_trajectory.redaction import records
    prices.load_prices()
    gc.freeze()
    for line in sys.stdin:
        request = json.loads(line)
        if not (pid := os.fork()):
            break
        signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
        signal.alarm(180)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        signal.alarm(0)
    else:
        sys.exit()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for descriptor, path in enumerate([os.devnull, *request["streams"]]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    os.chdir(request["cwd"]), os.environ.clear(), os.environ.update(request["env"])
    sys.argv[1:] = request["arguments"]
    sys.path_importer_cache.clear()
    return request["source"]

exec(next_program())
"""


def source_of(program):
    return (
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}){PRELUDE}{textwrap.dedent(program)}"
    )


@cache
def server():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", source_of(SERVER)], env=environment, text=True, **pipes)
    atexit.register(process.communicate)
    return process


def run_python(program, *arguments, status=0, quiet=True, cwd=".", env=None):
    """Run a process to its end, and return what it printed."""
    with tempfile.NamedTemporaryFile("r") as output, tempfile.NamedTemporaryFile("r") as errors:
        request = {
            "source": source_of(program),
            "arguments": list(map(str, arguments)),
            "streams": [output.name, errors.name],
            "cwd": str(Path(cwd).absolute()),
            "env": dict(env or os.environ),
        }
        print(json.dumps(request), file=server().stdin, flush=True)
        exit_status, said = int(server().stdout.readline()), errors.read()
        assert exit_status == status, said
        assert not (quiet and said), said
        return output.read().strip()
