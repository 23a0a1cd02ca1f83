"""Real gunicorn, uvicorn and Celery workers, each through an outage of its store and then SIGTERM."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest
from celery import Celery

from support.agents import kinds, stop, stored
from support.recording import eventually
from support.serving import serving
from support.stack import KEY, free_addresses

GUNICORN = "gunicorn hosted_agent:wsgi --bind {host}:{port} --workers 2 --graceful-timeout 2 --worker-class "
HOSTS = {
    **{
        f"{kind}{more}": GUNICORN + kind + more
        for kind in ("sync", "gthread", "gevent")
        for more in ("", " --preload")
    },
    "uvicorn": "uvicorn hosted_agent:asgi --host {host} --port {port} --workers 2 --lifespan off",
    "celery": "celery --app hosted_agent.app worker --concurrency 2 --max-tasks-per-child 2",
}


@contextmanager
def hosting(name, folder):
    """The host's process, and a function that gives it a job without waiting."""
    host, port = free_addresses(1)[0].split(":")
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "HOME": str(folder)}
    with ExitStack() as stack:
        if name == "celery":
            (broker := folder / "broker").mkdir()
            variables |= {"BROKER_FOLDER": str(broker), "C_FORCE_ROOT": "1"}
            app = stack.enter_context(Celery(broker="filesystem://", set_as_current=False))
            folders = ("data_folder_in", "data_folder_out", "control_folder")
            app.conf.broker_transport_options = dict.fromkeys(folders, str(broker))

        def give(job):
            if name == "celery":
                return app.send_task("job", [job])
            with suppress(ConnectionRefusedError):
                connection = stack.enter_context(socket.create_connection((host, port)))
                return connection.send(f"GET /{job} HTTP/1.0\r\n\r\n".encode())

        command = [sys.executable, "-m", *HOSTS[name].format(host=host, port=port).split()]
        with subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True) as process:
            try:
                yield process, give
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("outage", ["locked", "down"])
@pytest.mark.parametrize("host", HOSTS)
def test_a_host_works_through_an_outage_and_sigterm_interrupts_its_run(
    tmp_path, store_folder, monkeypatch, host, outage
):
    def do(job, until="done"):
        eventually(lambda: give(job)), eventually((tmp_path / f"{job}.{until}").exists)

    def serve():
        return stack.enter_context(serving(store_folder, key=KEY, port=address.partition(":")[2]))

    [address], jobs = free_addresses(1), [f"job-{number}" for number in range(6)]
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", KEY)
    with ExitStack() as stack:
        if outage == "down":
            server = serve()
            monkeypatch.setenv("OTEL_TRAJECTORY_STORE", f"http://{address}")
        process, give = stack.enter_context(hosting(host, tmp_path))
        do(jobs[0]), eventually(lambda: stored(jobs[0]))
        with closing(
            sqlite3.connect(store_folder / "trajectories.sqlite3", isolation_level=None)
        ) as database:
            server.kill() if outage == "down" else database.execute("BEGIN IMMEDIATE")
            for job in jobs[1:-1]:
                do(job)
        if outage == "down":
            serve()
        do(jobs[-1]), do("endless", until="working")
        eventually(lambda: all(stop(stored(job)) for job in jobs) and stored("endless"))
        # Celery's own process does not pass SIGTERM on, so a supervisor sends it to the whole group.
        os.killpg(process.pid, signal.SIGTERM) if host == "celery" else process.terminate()
        eventually(lambda: stop(stored("endless")))
        runs, endless = [stored(job) for job in jobs], stored("endless")

    assert [(kinds(run), stop(run), len(run.attempts)) for run in runs] == [
        (["tool"], ("goal_achieved", None), 1)
    ] * 6
    assert (kinds(endless), endless.termination.reason) == (["tool"], "interrupted")


def test_under_gevent_a_locked_store_stops_no_greenlet_and_greenlets_are_in_their_run(tmp_path):
    program = """
        import gevent.monkey; gevent.monkey.patch_all()
        import os, sqlite3, time
        import otel_trajectory as trajectory
        trajectory.install(exporters=["jsonl:out.jsonl"])
        def job(name):
            with trajectory.run("Refund", run_id=name) as run:
                run.finish(gevent.spawn(trajectory.tool(lambda: 1, name="refund", irreversible=True)).get())
        job("before")
        database = sqlite3.connect(os.environ["OTEL_TRAJECTORY_STORE"] + "/trajectories.sqlite3")
        database.execute("BEGIN IMMEDIATE")
        during, longest = gevent.spawn(job, "during"), 0
        for _ in range(60):
            began = time.monotonic()
            gevent.sleep(0.05)
            longest = max(longest, time.monotonic() - began)
        during.get(timeout=2), database.close(), job("after"), print(longest)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    longest = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, timeout=120).stdout

    assert float(longest) < 2.5  # SQLite waits 5 seconds for a lock
    assert [kinds(stored(name)) for name in ("before", "during", "after")] == [["tool"]] * 3
    assert '"during"' in (tmp_path / "out.jsonl").read_text()


def test_gevent_may_patch_a_process_that_is_already_recording(tmp_path):
    program = """
        import otel_trajectory as trajectory
        trajectory.install()
        refund = trajectory.tool(lambda: 1, name="refund", irreversible=True)
        with trajectory.run("Refund", run_id="across"):
            refund()
            import gevent.monkey; gevent.monkey.patch_all()
            refund()
        trajectory.install(buffer_bytes=10**8)  # which ends the first threads
        with trajectory.run("Refund", run_id="after"):
            gevent.spawn(refund).get()
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    ended = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True, timeout=120)

    assert "Traceback" not in ended.stderr
    assert [kinds(stored(name)) for name in ("across", "after")] == [["tool"] * 2, ["tool"]]
