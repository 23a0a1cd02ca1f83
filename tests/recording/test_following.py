"""A run follows its work into threads and pools, and does not keep the workers that outlive it."""

import asyncio
import json
import os
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from opentelemetry import trace

import otel_trajectory as trajectory
from support.agents import kinds, lookup_order, refund, stored
from support.forking import run_python

ORDERS = ["A-1", "A-2", "A-3"]


def in_threads(work):
    threads = [threading.Thread(target=work, args=[order]) for order in ORDERS]
    for thread in threads:
        thread.start(), thread.join()


def in_an_executor(work):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, ORDERS))


def in_a_thread_pool(work):
    with ThreadPool(2) as pool:
        pool.apply(func=work, args=ORDERS[:1]), pool.map(work, ORDERS[1:2]), list(pool.imap(work, ORDERS[2:]))


def in_a_loops_executor(work):
    async def main():
        await asyncio.gather(*(asyncio.get_running_loop().run_in_executor(None, work, o) for o in ORDERS))

    asyncio.run(main())


def orders_in(run):
    return sorted(step.action.arguments["order_id"] for step in run.steps)


@pytest.mark.parametrize("hand_on", [in_threads, in_an_executor, in_a_thread_pool, in_a_loops_executor])
def test_work_that_is_handed_on_is_in_the_run_and_its_budget(recording, hand_on):
    with trajectory.run("Refund", budget=trajectory.Budget(steps=3)) as run:
        hand_on(refund)
        with pytest.raises(trajectory.BudgetExhausted):
            run.check_budget()

    assert [orders_in(run) for run in recording.runs()] == [ORDERS]


def test_a_shared_pool_puts_each_job_in_the_run_that_submitted_it(recording):
    with ThreadPoolExecutor(1) as pool:
        with trajectory.run("First") as first:
            pool.submit(lookup_order, "A-1").result()
            with trajectory.run("Second", run_id="second"):
                pool.submit(lookup_order, "A-2").result()
        assert pool.submit(lambda: (trajectory.current_run(), trace.get_current_span())).result() == (
            None,
            trace.INVALID_SPAN,
        )

    assert (orders_in(recording.get(first)), orders_in(recording.get("second"))) == (["A-1"], ["A-2"])


@pytest.mark.parametrize(
    ("is_daemon", "is_another_open", "kept"),
    [(False, False, True), (False, True, False), (True, False, False)],
)
def test_a_thread_that_outlives_its_run_stays_in_it_unless_it_may_serve_others(
    recording, caplog, is_daemon, is_another_open, kept
):
    jobs = queue.Queue()
    worker = threading.Thread(target=lambda: lookup_order(jobs.get()), daemon=is_daemon)
    with trajectory.run("First") as first:
        worker.start()
    if is_another_open:
        with trajectory.run("Second") as second:
            jobs.put("A-1"), worker.join()
        assert recording.get(second).steps == []
    else:
        jobs.put("A-1"), worker.join()

    assert kinds(recording.get(first)) == ["tool"] * kept
    assert ("carry()" in caplog.text) == is_another_open


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pools_jobs_are_in_the_run_even_if_the_pool_is_then_terminated(tmp_path, method):
    run_python(
        """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        from support.agents import lookup_order
        trajectory.install(sys.argv[2])
        context = multiprocessing.get_context(sys.argv[1])
        with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
            with trajectory.run("Task", run_id="4471"):
                pool.map(lookup_order, ["A-1", "A-2"]), executor.submit(lookup_order, "A-3").result()
        """,
        method,
        tmp_path / "named in code",
        quiet=False,
    )

    assert orders_in(stored("4471", store=tmp_path / "named in code")) == ORDERS


def test_a_carrier_is_upper_case_in_an_environment_and_lower_case_elsewhere(recording, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", "of the shell"), monkeypatch.setenv("TRACESTATE", "shell=1")
    with trajectory.run("Task", run_id="4471"):
        carrier = trajectory.inject()
        environment = os.environ | carrier
    with trajectory.run("Sub-task", parent=environment):
        pass

    assert (environment["TRACEPARENT"], environment["BAGGAGE"]) == (
        carrier["traceparent"],
        carrier["baggage"],
    )
    assert not {"traceparent", "TRACESTATE"} & environment.keys() and "PATH" in environment
    assert sorted({"accept": "*"} | carrier) == ["accept", "baggage", "traceparent"]
    assert json.loads(json.dumps(carrier)) == carrier and type(pickle.loads(pickle.dumps(carrier))) is dict
    assert kinds(recording.get("4471")) == ["delegation"]


def test_a_carrier_reaches_a_child_in_upper_case_however_it_was_merged(recording):
    command = [sys.executable, "-c", "import os; print(os.environ['TRACEPARENT'], os.environ['BAGGAGE'])"]
    with trajectory.run("Task"):
        carrier = trajectory.inject()
        seen = subprocess.check_output(
            command, env={**os.environ, "TRACEPARENT": "old", **carrier}, text=True
        )

    assert seen.split() == [carrier["traceparent"], carrier["baggage"]]


@pytest.mark.parametrize(("tool", "gaps"), [(refund, ["tool_outside_run"]), (lookup_order, [])])
def test_an_irreversible_call_that_no_run_claims_is_a_gap_on_those_that_are_open(recording, tool, gaps):
    jobs = queue.Queue()
    worker = threading.Thread(target=lambda: [tool(jobs.get()) for _ in ORDERS])
    worker.start()
    with trajectory.run("Task") as run:
        list(map(jobs.put, ORDERS)), worker.join()

    assert [gap.kind for gap in recording.get(run).gaps] == gaps
