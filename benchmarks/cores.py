"""What a second core gains: `serve --workers 2`, `ingest` and `check`.

Beside the time by the clock is the gain that CPU time allows, which holds on a busy machine too: two cores
take half of all the CPU time, or that of the first process if it is more.
"""

import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import grpc
import psutil

from benchmarks import peers
from benchmarks.features import TRACE_EXPORT, chat_log, write_otlp_json
from benchmarks.receiver import WARM_UP_RUNS, load
from benchmarks.report import print_table
from benchmarks.servers import PROGRAM, Ours, start_on_cores
from benchmarks.traffic import requests, whole_runs

RUNS, SENDERS = 1000, 4
RUNS_IN_FILES = 2000  # a command's time includes its start, which no second core shortens


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    first_process_seconds: float


def serving(workers, bodies, over_grpc):
    with Ours(workers) as server, ThreadPoolExecutor(SENDERS) as senders:
        channel = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)])
        load(server, requests(whole_runs(range(WARM_UP_RUNS))), WARM_UP_RUNS)
        before, started, own = server.cpu_seconds(), time.perf_counter(), time.process_time()
        list(senders.map(channel.unary_unary(TRACE_EXPORT) if over_grpc else server.send, bodies))
        assert server.has_listed(WARM_UP_RUNS + RUNS)
        took, used = time.perf_counter() - started, server.cpu_seconds()
        if workers == len(psutil.Process().cpu_affinity()):  # the client had no core of its own
            took -= (time.process_time() - own) / workers
        channel.close()
    return Timing(took, sum(used) - sum(before), used[0] - before[0])


def command(cores, store, *arguments):
    environment, started = peers.environment(OTEL_TRAJECTORY_STORE=str(store)), time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = start_on_cores(cores, [PROGRAM, *arguments], env=environment, **quiet)
    while process.status() != psutil.STATUS_ZOMBIE:  # whose times can still be read
        time.sleep(0.01)
    took, used = time.perf_counter() - started, process.cpu_times()
    assert process.wait() in (0, 1)
    return Timing(took, sum(used[:4]), sum(used[:2]))


def timings():
    bodies = requests(whole_runs(range(WARM_UP_RUNS, WARM_UP_RUNS + RUNS)))
    for name, over_grpc in (("HTTP", False), ("gRPC", True)):
        yield f"`serve --workers 2`, {name}", *(serving(workers, bodies, over_grpc) for workers in (1, 2))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_otlp_json(telemetry := folder / "spans.jsonl", whole_runs(range(RUNS_IN_FILES)))
        (logs := folder / "logs").mkdir()
        for number in range(RUNS_IN_FILES):
            (logs / f"{number}.json").write_text(chat_log(number))
        for what, source in (("a file for each chat log", logs), ("one file of OTLP JSON", telemetry)):
            stores = {cores: folder / f"{source.stem} on {cores}" for cores in (1, 2)}
            yield f"`ingest`, {what}", *(command(*each, "ingest", source) for each in stores.items())
        yield "`check`", *(command(*each, "check") for each in stores.items())


def main(peers):
    rows = (
        [
            name,
            (one.seconds, two.seconds),
            one.seconds / two.seconds,
            (one.cpu_seconds, two.cpu_seconds),
            two.first_process_seconds,
            one.cpu_seconds / max(two.cpu_seconds / 2, two.first_process_seconds),
        ]
        for name, one, two in timings()
    )
    headings = ["Work", "Seconds", "Gain", "CPU, s", "The first process's", "Gain that CPU time allows"]
    print_table(f"One core / two: {RUNS:,} runs to a server, {RUNS_IN_FILES:,} to a command", headings, rows)
