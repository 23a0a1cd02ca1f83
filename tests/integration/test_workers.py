"""`serve --workers` under load from real senders, while its workers, or the server itself, are killed."""

import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from otel_trajectory import open_store
from support.clickhouse_front import ClickHouseFront
from support.sample_spans import recorded_run, tool_run
from support.server_calls import encoded, grpc_call, metrics, read, send, wait_until
from support.serving import serving
from support.stack import KEY

PROSE = "The parcel is on its way. " * 400  # so that each request is worth handing to a worker


@pytest.fixture(params=["sqlite", "clickhouse"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "served"
    else:
        with ClickHouseFront(tmp_path / "clickhouse") as front:
            yield front.url


def workers_of(server):
    return psutil.Process(server.process.pid).children()


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


@contextmanager
def under_load(server, deliver_run):
    """Four senders deliver runs for the block, and never retry. Gives the ids of the runs delivered."""
    numbers, delivered, is_over = itertools.count(), [], False

    def load(deliver):
        while not is_over:
            deliver_run(lambda spans: deliver(server, spans), run_id := f"run-{next(numbers)}")
            delivered.append(run_id)

    with ThreadPoolExecutor(4) as pool:
        loads = [
            pool.submit(load, how) for how in [send, lambda to, spans: grpc_call(to, encoded(spans))] * 2
        ]
        try:
            yield delivered
        finally:
            is_over = True
    assert [finished.exception() for finished in loads] == [None] * 4


def test_killed_workers_are_replaced_and_no_run_is_lost_doubled_or_miscounted(store):
    def deliver_run(deliver, run_id):
        deliver(tool_run(run_id, calls=10, returned=PROSE))

    with serving(store, "--workers", 2, key=KEY) as server:
        with under_load(server, deliver_run) as delivered:
            for _ in range(3):
                wait_until(lambda: workers_of(server))
                [victim] = workers_of(server)
                idle = cpu_seconds(victim)
                wait_until(lambda victim=victim, idle=idle: cpu_seconds(victim) > idle + 0.1)
                victim.send_signal(signal.SIGKILL)
                victim.wait(60)
        wait_until(lambda: len(workers_of(server)) == 1)

        [totals] = read(server, "/api/stats")
        assert (totals["runs"], totals["steps"]) == (len(delivered), 10 * len(delivered))
        assert metrics(server)['accepted_total{signal="traces"}'] == len(tool_run("", 10)) * len(delivered)

        def counted():
            return sum(n for name, n in metrics(server).items() if name.startswith("trajectory_runs_total"))

        wait_until(lambda: counted() >= len(delivered))
        assert counted() == len(delivered)
        assert server.log().count("another takes its place") == 3
        assert "Traceback" not in server.log()


def test_a_name_is_remembered_between_batches_and_each_run_is_exported_once(store_folder, tmp_path):
    def deliver_run(deliver, run_id):
        results = [
            {"customer_name": "Ottoline Brackwater", "note": PROSE},
            f"{PROSE} Ask Ottoline Brackwater.",
        ]
        spans = recorded_run(run_id, results=results, answer="I have asked Ottoline Brackwater.")
        for start in range(0, len(spans), 3):
            deliver(spans[start : start + 3])

    exported = tmp_path / "runs.jsonl"
    with serving(store_folder, "--workers", 3, exporters=f"jsonl:{exported}") as server:
        workers = workers_of(server)
        idle = sum(map(cpu_seconds, workers))
        with under_load(server, deliver_run) as delivered:
            wait_until(lambda: sum(map(cpu_seconds, workers)) > idle + 0.2)
        wait_until(lambda: exported.exists() and exported.read_text().count("\n") >= len(delivered))
        assert server.stop() == 0

    assert sorted(json.loads(line)["run_id"] for line in exported.read_text().splitlines()) == sorted(
        delivered
    )
    with open_store(store_folder) as kept:
        assert not any("Brackwater" in run.model_dump_json() for run in kept.find())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_the_server_ends_its_workers_do(store_folder, stop):
    with serving(store_folder, "--workers", 3) as server:
        workers = workers_of(server)
        send(server, tool_run("last"))
        server.process.send_signal(stop)

        assert server.process.wait(timeout=60) == (-stop if stop == signal.SIGKILL else 0)
        wait_until(lambda: not any(map(is_alive, workers)))
        assert len(workers) == 2
        assert "Traceback" not in server.log()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
