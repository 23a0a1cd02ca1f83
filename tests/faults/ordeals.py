"""Programs that mistreat a store and check what is left: `python ordeals.py NAME KILLS`.

They fork their victims from one warm process, so that a kill lands in our code and not in Python's start-up.
"""

import itertools
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from pathlib import Path
from random import Random

import urllib3

import otel_trajectory as trajectory
from otel_trajectory.cli.main import main
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import encode_protobuf
from otel_trajectory.retention.prune import prune
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.sqlite import engine as sqlite
from support.sample_spans import recorded_run

KILLS = int(sys.argv[2])
STEPS = 3  # of a `recorded_run`
random = Random(12)
lifetimes = []


class Child:
    """Runs `work(say)` in a forked process. What it says reaches the parent even if it is then killed."""

    def __init__(self, work):
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                work(lambda word: os.write(writing, f"{word}\n".encode()))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        os.close(writing)
        self._pid, self._words = pid, os.fdopen(reading)

    def next_word(self):
        return self._words.readline().strip()

    def kill(self):
        os.kill(self._pid, signal.SIGKILL)

    def words_after_kill(self, within):
        time.sleep(random.uniform(0, within))
        self.kill()
        return self.words()

    def words(self):
        with self._words:
            said = self._words.read().split()
        assert os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]) in (0, -signal.SIGKILL)
        return said


def kill_midway(work):
    """Kill `work` at a random moment of its life. The first is let finish, to learn how long that is."""
    started, child = time.monotonic(), Child(lambda say: work())
    if lifetimes:
        child.words_after_kill(lifetimes[0])
    else:
        child.words()
        lifetimes.append(time.monotonic() - started)


def command(*arguments):
    main([str(argument) for argument in arguments], standalone_mode=False)


def store_runs(*runs):
    with closing(open_sink(load_settings())) as sink:
        sink.ingest(Batch([span for spans in runs for span in spans]))


def assert_whole(acknowledged):
    """The store opens, has each of these runs whole, and has no run with a step twice."""
    with trajectory.open_store() as store:
        steps = {row.run_id: row.steps for row in store.summaries()}
        assert {run_id: steps.get(run_id) for run_id in acknowledged} == dict.fromkeys(acknowledged, STEPS)
        assert max(steps.values(), default=0) <= STEPS
        assert sum(row.steps for row in store.stats()) == sum(steps.values())
        assert store.database._engine.query("PRAGMA quick_check") in ([("ok",)], [])


def record_runs(prefix, count, say):
    trajectory.install()
    for number in range(count):
        with trajectory.run("Count to three", run_id=f"{prefix}-{number}") as run:
            for step in range(STEPS):
                trajectory.tool(lambda n: n, name="count")(step)
            run.finish("Done.") if number % 2 else run.fail("Lost count.")
        assert trajectory.flush(timeout=120)
        say(f"{prefix}-{number}")


def killing_a_recorder():
    acknowledged = []
    for kill in range(KILLS):
        child = Child(lambda say, kill=kill: record_runs(kill, 10**6, say))
        acknowledged += [child.next_word()] if kill % 4 else []  # some die before their first write
        acknowledged += child.words_after_kill(0.05)
        assert_whole(acknowledged)


def killing_the_server():
    acknowledged, numbers, unanswered = [], itertools.count(), None
    for kill in range(KILLS):
        with socket.create_server(("127.0.0.1", 0)) as reserved:
            port = reserved.getsockname()[1]
        child = Child(lambda say, port=port: command("serve", "--no-grpc", "--port", port))
        with urllib3.HTTPConnectionPool("127.0.0.1", port, retries=False) as http:
            http.request(
                "GET", "/healthz", retries=urllib3.Retry(3000, backoff_factor=0.02, backoff_max=0.02)
            )
            killer = threading.Timer(random.uniform(0, 0.1), child.kill)
            if kill % 2:  # the others live to acknowledge a run, however busy the machine is
                killer.start()
            with suppress(urllib3.exceptions.HTTPError):
                while True:
                    run_id = f"run-{next(numbers)}"
                    unanswered = unanswered or (
                        run_id,
                        encode_protobuf(Batch(recorded_run(run_id)), "traces"),
                    )
                    headers = {"Content-Type": "application/x-protobuf"}
                    assert http.request("POST", "/v1/traces", unanswered[1], headers=headers).status == 200
                    acknowledged.append(unanswered[0])
                    unanswered = None
                    if killer.ident is None:
                        killer.start()
        killer.join()
        child.words()
        assert_whole(acknowledged)
    assert acknowledged


def killing_ingest():
    run_ids = []
    for kill in range(KILLS):
        run_ids += (fresh := [f"{kill}-{number}" for number in range(40)])
        file = Path(f"{kill}.pb")
        file.write_bytes(
            encode_protobuf(Batch([span for id_ in fresh for span in recorded_run(id_)]), "traces")
        )
        kill_midway(lambda file=file: command("ingest", file))
        assert_whole([])
    command("ingest", *Path().glob("*.pb"))
    assert_whole(run_ids)


def killing_prune():
    command("retention", "set", "--sample-successes", "0", "--grace", "0s", "--yes")
    run_ids, failures = [], []
    for kill in range(KILLS):
        run_ids += (successes := [f"{kill}-{number}" for number in range(10)])
        failures.append(f"failed-{kill}")
        store_runs(*map(recorded_run, successes), recorded_run(failures[-1], reason="error", answer="No."))
        kill_midway(lambda: command("prune", "--yes"))
        assert_whole(run_ids + failures)
    with trajectory.open_store() as store:
        prune(store)
        assert {row.run_id for row in store.summaries() if not row.sampled_out} == set(failures)


def killing_a_migration():
    store_runs(*map(recorded_run, run_ids := ["a", "b", "c"]))
    filler = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 100000) SELECT x FROM n"
    # It takes the records away and puts them back, so a half-applied one would show.
    script = (
        f"CREATE TABLE aside AS SELECT * FROM chunks; DELETE FROM chunks; CREATE TABLE slow AS {filler};"
        "INSERT INTO chunks SELECT * FROM aside; DROP TABLE aside; DROP TABLE slow"
    )
    for _ in range(KILLS):
        sqlite.MIGRATIONS += (lambda connection: list(map(connection.execute, script.split(";"))),)
        kill_midway(trajectory.open_store)
        with trajectory.open_store() as store:
            assert [len(store.get(run_id).steps) for run_id in run_ids] == [STEPS] * 3


def crowding_a_store():
    def until_done(work):
        def repeat(say):
            with trajectory.open_store() as store:
                while not Path("done").exists():
                    work(store)

        return Child(repeat)

    def read(store):
        assert all(len(store.get(row.run_id).steps) <= STEPS for row in store.page(limit=5))

    command("retention", "set", "--sample-successes", "0", "--grace", "0s", "--yes")
    others = [until_done(read), until_done(read), until_done(prune)]
    writers = [
        Child(lambda say, writer=writer: record_runs(writer, KILLS * 5 // 8, say)) for writer in range(8)
    ]
    acknowledged = [run_id for writer in writers for run_id in writer.words()]
    Path("done").touch()
    for other in others:
        other.words()
    assert len(acknowledged) == 8 * (KILLS * 5 // 8)
    assert_whole(acknowledged)


def warm_up():
    import otel_trajectory.recording.install
    import otel_trajectory.server.app  # noqa: F401

    trajectory.check(trajectory.fold(recorded_run("warm"))[0])


if __name__ == "__main__":
    warm_up()
    globals()[sys.argv[1]]()
