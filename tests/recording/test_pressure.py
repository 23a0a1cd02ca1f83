"""Bursts and failing stores: the agent carries on, content goes before structure, and a loss is a gap."""

import asyncio
import gc
import shutil
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider

import otel_trajectory as trajectory
from otel_trajectory import semconv
from otel_trajectory.recording.runtime import recorder, waiting
from otel_trajectory.recording.runtime.recorder import recorders
from support.agents import CHAT, ask, kinds, lookup_order, refund, stop, stored
from support.forking import run_python
from support.recording import eventually, recording_to
from support.recording import run_python as run_with_pipes  # the limit on files would stop its output


def test_a_burst_of_50_000_spans_loses_none():
    run_python("""
        from opentelemetry import trace
        from support.agents import CHAT
        trajectory.install()
        tracer = trace.get_tracer("framework")
        with trajectory.run("Burst", run_id="4471"):
            for _ in range(50_000):
                tracer.start_span("chat", attributes=CHAT).end()
    """)

    with trajectory.open_store() as store:
        assert [record.kind for record in store.records("4471")].count("model") == 50_000


# The kernel's limit on file size fails a write as a full disk does, the spool's too, and can be lifted again.
FULL_DISK = """
        import logging, random, resource
        from support.agents import *
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        trajectory.install(buffer_bytes=int(sys.argv[1]))
        with trajectory.run("Warm up"): pass
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)

        @trajectory.tool
        def read(page):
            return " ".join(random.choices(["some", "long", "page"], k=2_000))

        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        with trajectory.run("Read it all", run_id="4471") as run:
            for page in range(100):
                read(page)
                run.check_budget()
            run.finish(refund("A-17"))
        assert not trajectory.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert trajectory.flush()
    """


@pytest.mark.parametrize(
    ("buffer_bytes", "gaps"),
    [(10_000_000, set()), (400_000, {"content_shed"}), (50_000, {"content_shed", "spans_lost"})],
)
def test_while_the_disk_is_full_content_goes_first_then_steps_and_each_loss_is_a_gap(buffer_bytes, gaps):
    said = run_with_pipes(FULL_DISK, buffer_bytes).splitlines()

    run = stored("4471")
    assert (run.goal.task, run.answer) == ("Read it all", "Refunded A-17")
    assert {gap.kind for gap in run.gaps} & {"content_shed", "spans_lost"} == gaps
    assert (len(run.steps) == 101) == ("spans_lost" not in gaps)
    assert all(step.observation and step.observation.content for step in run.steps) == (not gaps)
    assert len(said) == 2 + bool(gaps) and "cannot write" in said[0] and "in memory only" in said[1]


def test_a_read_only_folder_costs_the_agent_nothing(store_folder, tmp_path):
    store_folder.mkdir(mode=0o500)
    said = run_python(
        """
        import logging
        from support.agents import *
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        if os.getuid() == 0:  # root may write anywhere; another user may not be able to read our modules
            trajectory.install(sys.argv[1])
            with trajectory.run("Load the modules", run_id="first"): refund("A-17")
            trajectory.flush()
            os.seteuid(65534)
        trajectory.install(os.environ["OTEL_TRAJECTORY_STORE"] + "/")
        with trajectory.run("Task", run_id="4471"):
            print(refund("A-17"))
    """,
        tmp_path / "elsewhere",
    ).splitlines()

    assert "Refunded A-17" in said
    assert sum("cannot write" in line for line in said) == 1
    assert not any(store_folder.iterdir())


def test_a_store_that_cannot_be_made_yet_gets_everything_once_it_can(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(waiting, "RETRY_SECONDS", 0.05)
    (in_the_way := tmp_path / "parent").touch()
    with recording_to(store=in_the_way / "store"):
        with trajectory.run("Task", run_id="4471"):
            refund("ada@example.com")
        in_the_way.unlink()

        eventually(lambda: kinds(stored("4471", store=in_the_way / "store")) == ["tool"])
    assert len(caplog.records) == 1
    with trajectory.open_store(in_the_way / "store") as store:
        assert store.get("4471").steps[0].action.arguments == {
            "order_id": store.redactor.text("ada@example.com")
        }


def test_a_deleted_store_is_made_again_with_pseudonyms_that_can_be_searched(recording, store_folder):
    with trajectory.run("Before"):
        pass
    shutil.rmtree(store_folder)
    with trajectory.run("Mail ada@example.com") as run:
        ask()

    assert [kinds(run) for run in recording.runs()] == [["model"]]
    with trajectory.open_store() as store:
        assert recording.get(run).goal.task == store.redactor.text("Mail ada@example.com")


@pytest.fixture
def hung(monkeypatch):
    """A writer that is stuck until the test ends, and the time that each wait for it was allowed."""
    released, waits, real_wait = threading.Event(), [], waiting.wait
    monkeypatch.setattr(waiting, "MAX_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(waiting, "MAX_AWAIT_SECONDS", 0.2)
    monkeypatch.setattr(waiting, "MAX_DETECTING_SECONDS", 0.2)

    def wait(future, timeout):
        if not real_wait(future, timeout):
            waits.append(timeout)

    monkeypatch.setattr(waiting, "wait", wait)
    with recording_to(patient=False, slow_detectors=[lambda text: released.wait() and []]) as recording:
        try:
            yield waits
        finally:
            released.set()
        assert all(stop(run) for run in recording.runs())


def test_a_detector_that_hangs_delays_the_agent_once_and_budgets_still_hold(hung):
    with trajectory.run("First"):
        eventually(lambda: recorders.active.queue.writer.is_stalled)
    assert hung and max(hung) <= 0.2

    assert list(recorders.active.until_stored()) == []
    with trajectory.run("Second", budget=trajectory.Budget(steps=2)) as run:
        refund("A-17"), lookup_order("A-17")
        with pytest.raises(trajectory.BudgetExhausted):
            run.check_budget()


def test_async_forms_never_block_the_event_loop(hung):
    @trajectory.tool(irreversible=True)
    async def pay():
        return "paid"

    async def agent():
        async with trajectory.run("Task", run_id="4471"):
            return await pay()

    assert asyncio.run(agent()) == "paid"
    assert hung == []


def test_spans_that_never_end_are_forgotten(monkeypatch):
    monkeypatch.setattr(recorder, "EXTRAS_PER_GENERATION", 10)
    with recording_to(TracerProvider(shutdown_on_exit=False)) as recording, trajectory.run("Task") as run:
        oldest = recording.tracer.start_span("chat", attributes=CHAT)
        span_ids = [recording.tracer.start_span("leaked").context.span_id for _ in range(100)]
        assert sum(recorders.active.extras.pop(span_id) is not None for span_id in span_ids) <= 20
        oldest.end()

        assert kinds(recording.get(run)) == ["model"]


def test_a_span_that_never_ends_does_not_keep_its_finished_run_in_memory():
    with recording_to(TracerProvider(shutdown_on_exit=False)) as recording:
        with trajectory.run("Task"):
            span_id = recording.tracer.start_span("leaked").context.span_id
        extras = recorders.active.extras.pop(span_id)
        assert trajectory.flush()
        gc.collect()
        assert (semconv.RUN_ID in extras.attributes, extras.meter) == (True, None)


def test_a_fault_in_recording_is_logged_once_and_never_reaches_the_agent(recording, monkeypatch, caplog):
    monkeypatch.delenv("OTEL_TRAJECTORY_STRICT")
    with trajectory.run("Task", attributes="not a mapping", budget="not a budget") as run:
        for _ in range(2):
            run.cache_hit("orders", as_of=1e99)
            run.check_budget()
        assert lookup_order("A-17")["state"] == "sent"
        run.finish()

    recorded = recording.get(run)
    assert (recorded.goal.task, stop(recorded)) == ("Task", ("goal_achieved", None))
    assert len(caplog.messages) == len(set(caplog.messages)) > 0
