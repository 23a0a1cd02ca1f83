"""What cannot reach its store waits on disk, within bounds, until some process delivers it."""

import gzip
import json
import os
import sqlite3
import stat
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from traceback import walk_stack

import pytest
import zstandard
from google.rpc.status_pb2 import Status
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import otel_trajectory as trajectory
from otel_trajectory.ingest import spooling
from otel_trajectory.ingest.spool import Spool, read_entry
from otel_trajectory.ingest.spooling import SpooledRuns, deliver_spools
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.settings import load_settings
from support.agents import foreign_call, kinds, lookup_order, refund, stop, stored
from support.forking import run_python
from support.recording import eventually, recording_to
from support.scripted_http import scripted_server
from support.stack import free_addresses

KEY = "a key that is long enough"
EMAIL = "ana@example.com"


def spool_of(**settings):
    return Spool(load_settings(**settings))


def text_in(spool):
    return b"".join(
        zstandard.decompress(part) for path in spool.waiting() for part in read_entry(path) if part
    )


@pytest.fixture
def hasty(monkeypatch):
    for limit in ("PROMPT_SECONDS", "RETRY_SECONDS", "EXIT_SILENCE_SECONDS"):
        monkeypatch.setattr(waiting, limit, 0.05)


@pytest.fixture
def down(hasty):
    """The settings of a server that is not there."""
    return {"store": f"http://{free_addresses(1)[0]}", "key": KEY, "token": "the-token-to-write"}


def refund_run(run_id="4471", order=EMAIL):
    with trajectory.run("Refund", run_id=run_id) as run:
        lookup_order(order)
        run.finish(refund(order))


def is_sending():
    frames = (frame for top in sys._current_frames().values() for frame, _ in walk_stack(top))
    return any(frame.f_globals["__name__"].endswith("runtime.sender") for frame in frames)


def deliver_as_its_server(down):
    eventually(lambda: not is_sending())
    with trajectory.open_store(key=KEY) as store:
        deliver_spools(store, port=int(down["store"].rpartition(":")[2]))


@contextmanager
def locked(folder):
    with closing(sqlite3.connect(folder / "trajectories.sqlite3", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def test_a_healthy_store_leaves_no_spool(recording):
    refund_run()
    assert not spool_of().folder.parent.exists()


def test_under_a_lock_a_start_is_spooled_before_its_tool_runs_and_is_delivered_once(hasty, store_folder):
    @trajectory.tool(irreversible=True)
    def pay():
        return b"tool_start" in text_in(spool_of())

    with recording_to(patient=False) as recording:
        refund_run("before"), trajectory.flush()
        with locked(store_folder), trajectory.run("Pay", run_id="4471") as run:
            assert pay()
            for reply in ("One", "Two"):
                foreign_call(recording.tracer, reply)
            run.label("score", 1)
        eventually(lambda: not spool_of().waiting())

    run = stored("4471")
    assert (kinds(run), stop(run), run.labels) == (
        ["tool", "model", "model"],
        ("goal_achieved", None),
        {"score": 1},
    )


def test_the_spool_is_redacted_and_private_and_a_local_server_delivers_it(down):
    with recording_to(patient=False, **down):
        refund_run()
        assert not trajectory.flush()

    spool = spool_of(**down)
    assert b"[email:" in text_in(spool) and EMAIL.encode() not in text_in(spool)
    everything = [spool.folder.parent, *spool.folder.parent.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in everything} == {0o700, 0o600}
    deliver_as_its_server(down)
    assert (kinds(stored("4471")), stored("4471").gaps, spool.waiting()) == (["tool", "tool"], [], [])


def test_a_store_has_one_spool_however_it_is_named(tmp_path):
    urls = ["http://Host:4318", "http://user:password@host:4318/", "http://host:4318/v1/traces"]
    assert len({spool_of(store=url).folder for url in urls}) == 1
    assert spool_of(store=tmp_path / "a" / ".." / "b").folder == spool_of(store=tmp_path / "b").folder
    assert spool_of(store=urls[0]).folder != spool_of(store="http://host:4319").folder


def test_by_default_it_is_in_the_users_state_folder_or_else_a_temporary_one(tmp_path, monkeypatch):
    monkeypatch.delenv("OTEL_TRAJECTORY_SPOOL"), monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert spool_of().folder.is_relative_to(tmp_path)

    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    os.chown(tmp_path, 65534, 65534) if os.geteuid() == 0 else tmp_path.chmod(0o500)
    assert spool_of().folder.is_relative_to(tmp_path / "temporary")

    monkeypatch.delenv("HOME"), monkeypatch.setattr(os, "getuid", lambda: 54321)  # a user with no home at all
    assert spool_of().folder.is_relative_to(tmp_path / "temporary")


def test_a_process_that_only_installs_delivers_under_the_key_of_a_store_that_could_not_be_made(tmp_path):
    (in_the_way := tmp_path / "parent").touch()
    with recording_to(store=in_the_way / "store"):
        refund_run()
    in_the_way.unlink()
    run_python("trajectory.install(sys.argv[1])", in_the_way / "store")

    with trajectory.open_store(in_the_way / "store") as store:
        assert store.get("4471").answer == store.redactor.text(f"Refunded {EMAIL}")


def test_a_budget_counts_the_attempts_that_were_still_in_the_spool(store_folder):
    store_folder.touch()
    with recording_to():
        refund_run()
    store_folder.unlink()
    retry = trajectory.run("Refund", run_id="4471", budget=trajectory.Budget(steps=2))
    with recording_to(), pytest.raises(trajectory.BudgetExhausted), retry:
        retry.check_budget()


def age(spool):
    for path in spool.waiting():
        os.utime(path, (0, 0))


def damage(spool):
    eventually(lambda: not is_sending())  # or it may read a file that is half written
    for path in spool.waiting():
        path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize("spoil", [age, damage])
def test_what_is_too_old_or_damaged_leaves_its_starts_its_end_a_gap_and_a_log_line(down, caplog, spoil):
    with recording_to(patient=False, **down):
        refund_run()
    spoil(spool_of(**down)), caplog.clear()
    deliver_as_its_server(down)

    run = stored("4471")
    assert ([step.action.name for step in run.steps], stop(run)) == (["refund"], ("goal_achieved", None))
    assert "spans_lost" in [gap.kind for gap in run.gaps] and "gave up steps" in caplog.text


@pytest.mark.parametrize("refuses", [b"", b"lookup_order"], ids=["everything", "one step"])
def test_a_refusal_costs_steps_only_if_the_server_takes_the_rest(hasty, refuses):
    def reply(request):
        is_refused = request.body and refuses in gzip.decompress(request.body)
        return (500, {}, Status(message="It broke.").SerializeToString()) if is_refused else (200, {}, b"")

    with scripted_server(reply) as server, recording_to(patient=False, store=server.url, key=KEY):
        with trajectory.run("Refund"):
            lookup_order("A-17")
        assert trajectory.flush() == bool(refuses)

    assert (b"lookup_order" in text_in(spool_of(store=server.url))) == (not refuses)
    assert any(b"spans_lost" in gzip.decompress(request.body) for request in server.requests)


def test_past_its_size_steps_become_a_gap_and_it_stays_within_the_bound(down, caplog):
    with recording_to(patient=False, spool_bytes=400_000, **down):
        for number in range(8):
            with trajectory.run("Read", run_id=number):
                trajectory.tool(lambda: " ".join(os.urandom(4).hex() for _ in range(12_000)), name="read")()
    assert sum(path.stat().st_size for path in spool_of(**down).waiting()) < 400_000
    deliver_as_its_server(down)

    outcomes = [(len(run.steps), "spans_lost" in str(run.gaps)) for run in map(stored, range(8))]
    assert set(outcomes) == {(1, False), (0, True)} and "SPOOL_BYTES" in caplog.text


def test_with_no_spool_a_loss_at_exit_is_logged_once_the_store_has_been_silent(down, caplog, monkeypatch):
    monkeypatch.setattr(waiting, "EXIT_SILENCE_SECONDS", 0.5)  # longer than the pause between two tries
    monkeypatch.setattr(waiting, "MAX_EXIT_DELIVERY_SECONDS", 3600)
    with recording_to(patient=False, spool_bytes=0, **down):
        refund_run()
    assert "neither stored nor spooled" in caplog.text and not spool_of(**down).folder.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_file_is_not_delivered(down):
    with recording_to(patient=False, **down):
        refund_run()
    for path in spool_of(**down).waiting():
        os.chown(path, 65534, 65534)
    deliver_as_its_server(down)

    with pytest.raises(trajectory.RunNotFound):
        stored("4471")


def test_purging_takes_out_the_named_and_the_matching_runs_and_no_other(down):
    with recording_to(patient=False, **down):
        with trajectory.run("Kept", run_id="kept") as kept:
            lookup_order("A-1")  # in one file with the next run's start
            refund_run("named", "A-2"), refund_run("matching", "Zebedee")
        kept.label("score", 1), trajectory.label("named", "score", 2)
    spooled, arguments = (
        SpooledRuns(load_settings(key=KEY)),
        (["named"], lambda records: "Zebedee" in repr(records)),
    )

    assert SpooledRuns(load_settings(key="the key of another store")).find(*arguments) == []
    assert spooled.purge(spooled.find(*arguments)) == ["matching", "named"]
    assert not any(text in text_in(spool_of(**down)) for text in (b"Zebedee", b"A-2", b"named", b"matching"))
    deliver_as_its_server(down)
    assert (kinds(stored("kept")), stored("kept").labels) == (["tool"], {"score": 1})


def test_a_purge_reads_only_what_is_new_and_finds_a_run_by_a_damaged_entrys_outline(down, monkeypatch):
    with recording_to(patient=False, **down):
        refund_run("kept")
    spooled, earlier = SpooledRuns(load_settings(key=KEY)), spool_of(**down).waiting()
    assert spooled.find(["late"]) == []
    with recording_to(patient=False, **down):
        refund_run("late")
    damage(spool_of(**down))
    read = []
    monkeypatch.setattr(spooling, "read_entry", lambda path: read.append(path) or read_entry(path))

    assert spooled.purge(["late"]) == ["late"]
    assert spool_of(**down).waiting() == earlier and not set(read) & set(earlier)


def test_doctor_says_what_waits_even_while_the_store_is_down(down, cli, monkeypatch):
    with recording_to(patient=False, **down):
        refund_run()

    assert down["store"] in cli("doctor").stderr
    said = cli("doctor", "--json", "--store", down["store"], exit_code=2)
    [problem] = map(json.loads, said.stdout.splitlines())
    assert (problem["problem"], problem["examples"]) == ("spooled", ["4471"])
    assert str(spool_of(**down).folder) in problem["message"]


@pytest.mark.parametrize("command", [("doctor", "--deliver"), ("list",)])
def test_a_command_delivers_a_folders_spool(store_folder, cli, command):
    store_folder.touch()
    with recording_to():
        refund_run()
    store_folder.unlink()
    assert "1 run (4471)" in " ".join(cli("doctor").stdout.split())

    cli(*command)
    assert (kinds(stored("4471")), spool_of().waiting()) == (["tool", "tool"], [])


def test_the_exporter_that_is_wired_by_hand_spools_too(store_folder):
    store_folder.touch()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(trajectory.TrajectorySpanExporter()))
    foreign_call(provider.get_tracer("library"), "During")
    store_folder.unlink()
    foreign_call(provider.get_tracer("library"), "After")
    provider.shutdown()

    with trajectory.open_store() as store:
        assert sorted(run.answer for run in store.find()) == ["After", "During"]


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads Linux's count of memory")
@pytest.mark.parametrize("spool_bytes", [0, 10**9])
def test_in_an_outage_memory_stays_within_twice_the_buffer_in_any_script(down, spool_bytes):
    grown = run_python(
        """
        trajectory.install(sys.argv[1], key="k" * 32, buffer_bytes=16 << 20, spool_bytes=sys.argv[2])
        kilobytes = lambda name: int(open("/proc/self/status").read().split(name)[1].split()[0])
        fetch = trajectory.tool(lambda number: f"{number}" + "订单已经发货，请查收。" * 2_000, name="fetch")
        with trajectory.run("Warm up"): fetch(0)
        before = kilobytes("VmRSS:")
        with trajectory.run("Fetch"):
            for number in range(800): fetch(number)
        print(kilobytes("VmHWM:") - before, flush=True), os._exit(0)
        """,
        down["store"],
        spool_bytes,
        quiet=False,
    )
    assert int(grown) < 32 * 1024
