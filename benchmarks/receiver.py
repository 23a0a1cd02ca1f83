"""Receivers side by side: the clock stops when every run can be listed and read."""

import statistics
import tarfile
import time
from itertools import cycle
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.dialects import CORPUS
from benchmarks.report import folder_bytes, print_table, seconds
from benchmarks.servers import Jaeger, Mlflow, Ours, Phoenix
from benchmarks.traffic import SPANS_PER_RUN, interleaved_runs, requests, whole_runs
from benchmarks.workload import SHAPES
from otel_trajectory.ingest.spooling import joined
from otel_trajectory.otlp.json import decode_json

WARM_UP_RUNS = 12
# The peers get fewer only because they would otherwise take many minutes. A smaller store favours them.
RUNS = {Ours: 1000, Jaeger: 400, Mlflow: 200, Phoenix: 100}
RECORDED_SPANS = 20_000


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


def recorded_requests(spans):
    """At least so many spans of real frameworks, and how many runs they make.

    They are the test corpus's runs of one trace and no log records, repeated under fresh ids. Runs that
    pause are left out, since their copies could not be told apart when resumed.
    """
    with tarfile.open(CORPUS) as archive:
        files = (m for m in archive if m.name.endswith(".otlp.jsonl") and "interrupt" not in m.name)
        cases = [joined(map(decode_json, archive.extractfile(m).read().splitlines())) for m in files]
    cases = [c.spans for c in cases if not c.logs and len({span.trace_id for span in c.spans}) == 1]
    cases = [case for case in cases if not any(span.links for span in case)]
    copies, random = [], Random(0)
    for runs, case in enumerate(cycle(cases), 1):
        trace_id = random.randbytes(16).hex()
        copies += [replace(span, trace_id=trace_id) for span in case]
        if len(copies) >= spans:
            return requests(copies), len(copies), runs
    raise ValueError("The corpus is empty")


def until_listed_and_checked(bodies, spans, runs):
    """Spans a second until every run is listed, and on another server until the rules have run."""
    for is_checked in (False, True):
        with Ours() as server:
            load(server, requests(whole_runs(range(WARM_UP_RUNS))), WARM_UP_RUNS)
            server.run_rules()
            started = time.perf_counter()
            for body in bodies:
                server.send(body)
            if is_checked:
                server.run_rules()
            assert len(list(server.listed())) == WARM_UP_RUNS + runs
            yield spans / (time.perf_counter() - started)


def rules_rows(peers, runs=500):
    numbers = range(WARM_UP_RUNS, WARM_UP_RUNS + runs)
    for shape, whole_history in SHAPES.items():
        listed, checked = until_listed_and_checked(
            requests(whole_runs(numbers, whole_history)), runs * SPANS_PER_RUN, runs
        )
        yield f"{Ours.name}, {shape}", listed, checked, listed / checked
    bodies, spans, runs = recorded_requests(RECORDED_SPANS)
    listed, checked = until_listed_and_checked(bodies, spans, runs)
    yield f"{Ours.name}, recorded frameworks", listed, checked, listed / checked
    if peers:
        with Jaeger() as server:
            yield (
                "Jaeger, recorded frameworks",
                spans / seconds(lambda: list(map(server.send, bodies))),
                "",
                "",
            )


def main(peers):
    cases = [(Ours.name, Ours, whole_runs), (f"{Ours.name}, 200 runs interleaved", Ours, interleaved_runs)]
    cases += [(kind.name, kind, whole_runs) for kind in (Jaeger, Mlflow, Phoenix) if peers]
    print_table(
        f"Receivers on one core ({' / '.join(SHAPES)})",
        ["Server", "Spans/s", "Disk a run, KB", "Memory, MB", "Start, s", "Find a run, ms"],
        (
            [name, *zip(*(measure(kind, arrange, shape) for shape in SHAPES.values()), strict=True)]
            for name, kind, arrange in cases
        ),
    )
    headings = ["Spans", "Spans/s until listed", "Until the rules have run", "Cost with the rules"]
    print_table("The same with the rules, and on real frameworks' spans", headings, rules_rows(peers))
