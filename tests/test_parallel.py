"""Work that is shared among processes gives what one process would, whatever becomes of the others."""

import logging
import os
import signal
import subprocess
import sys
import time
from itertools import count, islice

import psutil
import pytest

from otel_trajectory import parallel
from otel_trajectory.parallel import Job, use_cores

TASKS = """
import logging, os, signal

def make_state():
    return "there"

def where(state, item):
    return state, item, os.getpid()

def troubled(state, trouble):
    if trouble == "raise":
        raise ValueError(f"raised {state}")
    if trouble == "warn":
        logging.getLogger("otel_trajectory").warning("warned %s", state)
    if trouble == "print":
        print("printed", flush=True)
    if trouble == "die" and state == "there":
        os.kill(os.getpid(), signal.SIGKILL)
    return (lambda: state) if trouble == "unpicklable" else state
"""


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    (tmp_path / "pool_tasks.py").write_text(TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(parallel, "RESTART_AFTER_SECONDS", 0)
    yield __import__("pool_tasks")
    del sys.modules["pool_tasks"]


def workers_pid(job, tasks, other_than=None):
    deadline = time.monotonic() + 30
    while (pid := next(job.map(tasks.where, [0]))[2]) in (os.getpid(), other_than):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return pid


def test_a_short_job_starts_no_process_and_nor_does_any_outside_the_block(tasks, monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    job, before = Job("here", tasks.make_state), psutil.Process().children()
    with use_cores():
        assert {state for state, *_ in job.map(tasks.where, range(50))} == {"here"}
        assert psutil.Process().children() == before
    monkeypatch.setattr(parallel, "START_AFTER_SECONDS", -1)
    assert {state for state, *_ in job.map(tasks.where, range(50))} == {"here"}
    assert psutil.Process().children() == before


def test_a_long_job_is_shared_in_order_and_takes_few_items_ahead(tasks, monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    monkeypatch.setattr(parallel, "START_AFTER_SECONDS", -1)
    job, items = Job("here", tasks.make_state), count()
    with use_cores():
        pid = workers_pid(job, tasks)
        results = list(islice(job.map(tasks.where, items), 200))
    assert [item for _, item, _ in results] == list(range(200))
    assert ("there", pid) in {(state, by) for state, _, by in results}
    assert next(items) < 210
    assert not psutil.pid_exists(pid)


def test_what_a_worker_cannot_do_is_done_here_and_a_dead_one_is_replaced(tasks, caplog):
    job = Job("here", tasks.make_state)
    with use_cores(1), caplog.at_level(logging.WARNING):
        pid = workers_pid(job, tasks)
        results = job.map(tasks.troubled, ["print", "warn", lambda: 0, "unpicklable", "", "raise"])
        assert list(islice(results, 3)) == ["there", "here", "here"]
        assert (next(results)(), next(results)) == ("here", "there")
        with pytest.raises(ValueError, match="raised here"):
            next(results)
        assert caplog.messages == ["warned here"]
        assert list(Job("here", lambda: "there").map(tasks.troubled, [""])) == ["here"]

        assert list(job.map(tasks.troubled, ["die"])) == ["here"]
        workers_pid(job, tasks, other_than=pid)


def test_the_main_module_runs_once_and_a_killed_parent_leaves_no_worker(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "from otel_trajectory.parallel import use_cores\n"
        "with use_cores(2):\n    print('began', flush=True)\n    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, script], **pipes) as parent:
        assert parent.stdout.readline() == b"began\n"
        assert len(psutil.Process(parent.pid).children()) == 2
        parent.send_signal(signal.SIGKILL)
        assert parent.stdout.read() == b""  # which ends once the workers have let go of it
