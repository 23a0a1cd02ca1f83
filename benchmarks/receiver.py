"""Receivers side by side: the clock stops when every run can be listed and read."""

import statistics
import time
from typing import NamedTuple

from benchmarks.report import folder_bytes, print_table, seconds
from benchmarks.servers import Mlflow, Ours, Phoenix
from benchmarks.traffic import SPANS_PER_RUN, interleaved_runs, requests, whole_runs
from benchmarks.workload import SHAPES

WARM_UP_RUNS = 12
# The peers get fewer only because they would otherwise take many minutes. A smaller store favours them.
RUNS = {Ours: 1000, Mlflow: 200, Phoenix: 100}


class Result(NamedTuple):
    spans_per_second: float
    kilobytes_per_run: float
    megabytes: float
    start_seconds: float
    find_milliseconds: float


def load(server, bodies, runs_after):
    for body in bodies:
        server.send(body)
    while not server.has_listed(runs_after):
        time.sleep(0.25)


def find(server, number):
    assert server.spans_of(f"run-{number}") == SPANS_PER_RUN


def measure(kind, arrange, whole_history):
    runs = RUNS[kind]
    bodies = requests(arrange(range(WARM_UP_RUNS, WARM_UP_RUNS + runs), whole_history))
    with kind() as server:
        empty = folder_bytes(server.folder)
        load(server, requests(whole_runs(range(WARM_UP_RUNS), whole_history)), WARM_UP_RUNS)
        took = seconds(lambda: load(server, bodies, WARM_UP_RUNS + runs))
        megabytes = server.megabytes()
        last = WARM_UP_RUNS + runs - 1
        finds = [seconds(lambda number=number: find(server, number)) for number in range(last, last - 5, -1)]
        server.stop()
        disk = (folder_bytes(server.folder) - min(empty, 2**20)) / (runs + WARM_UP_RUNS)
        to_find = statistics.median(finds)
        return Result(runs * SPANS_PER_RUN / took, disk / 1e3, megabytes, server.start_seconds, to_find * 1e3)


def main(peers):
    cases = [(Ours.name, Ours, whole_runs), (f"{Ours.name}, 200 runs interleaved", Ours, interleaved_runs)]
    cases += [(kind.name, kind, whole_runs) for kind in (Mlflow, Phoenix) if peers]
    print_table(
        f"Receivers on one core ({' / '.join(SHAPES)})",
        ["Server", "Spans/s", "Disk a run, KB", "Memory, MB", "Start, s", "Find a run, ms"],
        (
            [name, *zip(*(measure(kind, arrange, shape) for shape in SHAPES.values()), strict=True)]
            for name, kind, arrange in cases
        ),
    )
