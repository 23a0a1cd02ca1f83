"""Agents that die in an outage: `python outage_rounds.py FOLDER URL SERVER_PID ABSENT_URL`.

Each round is forked from this warm process. It prints what the rounds did, as JSON, for a test to hold the
stores to.
"""

import asyncio
import json
import os
import resource
import signal
import sqlite3
import sys
import time
from contextlib import closing, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from random import Random

import otel_trajectory as trajectory
from otel_trajectory.folding.prices import load_prices
from otel_trajectory.recording.runtime import waiting

ROUNDS = 300
FAULTS = ("locked", "full", "hung", "down", "none")
DEATHS = ("exit", "os._exit", "SIGKILL", "SIGKILL in the tool", "SIGKILL at any time")


def fork(work, *arguments):
    """The id of a child that does `work(say, ...)` and exits as a script does, and what it says."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        work(lambda word: os.write(writing, f"{word}\n".encode()), *arguments)
        sys.exit()
    os.close(writing)
    return pid, os.fdopen(reading)


def agent(say, store, run_id, fault, death, is_async):
    if fault == "full":  # the database is past this size, and the spool's files are not
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000, 3_000))
    trajectory.install(store)

    def refund(order):
        say("refunded")
        if death == "SIGKILL in the tool":
            os.kill(os.getpid(), signal.SIGKILL)
        return "Refunded"

    def ended():
        say("ended")
        if death == "os._exit":
            os._exit(0)
        if death != "exit":
            os.kill(os.getpid(), signal.SIGKILL)

    def ask(*messages):
        with trajectory.model_call("gpt-4o", messages=messages) as call:
            call.record("Yes", input_tokens=9, output_tokens=1)

    @trajectory.tool(name="refund", irreversible=True)
    async def refund_async(order):
        return refund(order)

    async def main():
        async with trajectory.run("Refund", run_id=run_id) as run:
            ask("Refund"), run.finish(await refund_async(run_id)), ask("Refund", "Refunded")
        ended()

    if is_async:
        return asyncio.run(main())
    with trajectory.run("Refund", run_id=run_id) as run:
        (
            ask("Refund"),
            run.finish(trajectory.tool(refund, irreversible=True)(run_id)),
            ask("Refund", "Refunded"),
        )
    return ended()


def lock(say, folder):
    with closing(sqlite3.connect(Path(folder, "trajectories.sqlite3"), isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        say("locked"), signal.pause()


def undoing(undo):
    """As a context manager, but a child that leaves it by exiting undoes nothing."""

    @contextmanager
    def block():
        yield
        undo()

    return block()


def failing(fault, folder, server):
    if fault == "locked":
        pid, words = fork(lock, folder)
        with words:
            assert words.readline()
        return undoing(lambda: (os.kill(pid, signal.SIGKILL), os.waitpid(pid, 0)))
    if fault == "hung":
        os.kill(server, signal.SIGSTOP)
        return undoing(lambda: os.kill(server, signal.SIGCONT))
    return nullcontext()


def main(folder, url, server, absent_url):
    waiting.PROMPT_SECONDS = waiting.EXIT_SILENCE_SECONDS = 0.1
    for module in ("recording.runtime.queue", "exporters.forwarder", "store.remote", "redaction.spans"):
        import_module(f"otel_trajectory.{module}")
    load_prices(), trajectory.run, trajectory.tool, trajectory.model_call, import_module("filelock")
    with trajectory.open_store(folder) as store:
        store.append([]), store.generation()
    random, rounds = Random(16), []
    for number in range(ROUNDS):
        fault, death = FAULTS[number % len(FAULTS)], random.choice(DEATHS)
        store = {"hung": url, "down": absent_url, "none": random.choice([folder, url])}.get(fault, folder)
        is_async, lifetime = random.random() < 0.5, random.uniform(0, 0.3)
        with failing(fault, folder, int(server)):
            pid, words = fork(agent, store, f"run-{number}", fault, death, is_async)
            if death == "SIGKILL at any time":
                time.sleep(lifetime), os.kill(pid, signal.SIGKILL)
            with words:
                said = words.read().split()
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        rounds.append({"id": f"run-{number}", "store": store, "fault": fault, "death": death})
        rounds[-1] |= {"said": said, "status": status}
    print(json.dumps(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
