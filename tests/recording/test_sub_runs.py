"""Which run a call opens, wherever the code runs, and that runs never mix."""

import asyncio
import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import baggage, context, propagate
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from starlette.datastructures import Headers

import otel_trajectory as trajectory
from otel_trajectory import semconv
from support.agents import CALL_COST, ask, foreign_call, kinds, stop
from support.forking import run_python
from support.recording import recording_to


def shipping_agent(parent=None):
    with trajectory.run("Check the carrier", agent="shipping", parent=parent) as run:
        ask()
        run.fail("Carrier is down")


def in_a_thread():
    thread = threading.Thread(target=trajectory.carry(shipping_agent))
    thread.start()
    thread.join()


def in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(trajectory.carry(shipping_agent)).result()


def in_a_task():
    async def main():
        await asyncio.create_task(asyncio.to_thread(shipping_agent))

    asyncio.run(main())


def in_a_subprocess():
    program = """
        from support.agents import ask
        trajectory.install()
        with trajectory.run("Check the carrier", agent="shipping", parent=json.loads(sys.argv[1])) as run:
            ask()
            run.fail("Carrier is down")
    """
    run_python(program, json.dumps(trajectory.inject()))


def behind_http():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            shipping_agent(parent=self.headers)
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(1) as pool:
        pool.submit(server.handle_request)
        request = urllib.request.Request(
            f"http://127.0.0.1:{server.server_port}", headers=trajectory.inject()
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def assert_shipping_failed_under_its_step(recorded):
    (step,) = recorded.steps
    assert (step.kind, step.action.name) == ("delegation", "ask_shipping")
    assert (step.run.agent, step.run.run_id, kinds(step.run)) == ("shipping", recorded.run_id, ["model"])
    assert (stop(step.run), step.run.termination.message) == (("error", None), "Carrier is down")
    assert recorded.usage.cost_usd == pytest.approx(CALL_COST)
    assert (stop(recorded), len(recorded.attempts)) == (("goal_achieved", None), 1)


@pytest.mark.parametrize(
    "delegate", [shipping_agent, in_a_thread, in_a_pool, in_a_task, in_a_subprocess, behind_http]
)
def test_a_sub_agent_sits_under_the_step_that_started_it(recording, delegate):
    with trajectory.run("Refund") as run:
        trajectory.tool(name="ask_shipping")(delegate)()
        run.finish()

    assert_shipping_failed_under_its_step(recording.get(run))


def test_a_sub_agent_from_a_queue_may_run_in_its_own_trace_after_its_parent_has_ended(recording):
    queue = []
    with trajectory.run("Refund") as run:
        trajectory.tool(name="ask_shipping")(lambda: queue.append(trajectory.inject()))()
        run.finish()
    with recording.tracer.start_as_current_span("process message"):
        shipping_agent(parent=queue.pop())

    assert_shipping_failed_under_its_step(recording.get(run))


def test_a_task_made_in_a_run_is_its_sub_run_even_if_it_begins_after_the_block(recording):
    async def later():
        shipping_agent()

    async def main():
        with trajectory.run("Refund") as run:
            task = trajectory.tool(name="ask_shipping")(lambda: asyncio.create_task(later()))()
            run.finish()
        await task
        return run

    assert_shipping_failed_under_its_step(recording.get(asyncio.run(main())))


def test_a_worker_first_started_inside_a_run_does_not_put_later_runs_in_it(recording):
    async def worker(jobs):
        async with trajectory.run(await jobs.get()) as run:
            ask()
        return run

    async def main():
        jobs = asyncio.Queue()
        async with trajectory.run("First") as first:
            task = asyncio.create_task(worker(jobs))
        await asyncio.sleep(0)
        jobs.put_nowait("Second")
        return first, await task

    first, second = map(recording.get, asyncio.run(main()))
    assert (kinds(first), kinds(second), second.started_by_run) == ([], ["model"], first.run_id)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_is_carried_into_too(method, tmp_path):
    (tmp_path / "work.py").write_text(
        "import otel_trajectory as trajectory\n"
        "def work(task):\n"
        "    trajectory.install()\n"
        "    with trajectory.run(task): pass\n"
    )
    program = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        from work import work
        trajectory.install()
        with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
            with trajectory.run("Parent", run_id="parent"):
                pool.submit(trajectory.carry(work), "Carried").result()
            pool.submit(work, "Later").result()
    """
    run_python(program, method, cwd=tmp_path, quiet=False)

    with trajectory.open_store() as store:
        assert sorted(run.goal.task for run in store.find()) == ["Later", "Parent"]
        assert [step.run.goal.task for step in store.get("parent").steps] == ["Carried"]


@pytest.mark.parametrize("work", ["lookup_order", "trajectory.carry(call_of_a_framework)"])
def test_a_pool_that_kills_its_workers_when_the_results_are_in_loses_no_step(work):
    program = f"""
        import multiprocessing
        from opentelemetry import trace
        from support.agents import lookup_order
        def call_of_a_framework(name):
            attributes = {{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}}
            trace.get_tracer("a-framework").start_span("execute_tool", attributes=attributes).end()
        trajectory.install()
        with trajectory.run("Task", run_id="4471"), multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map({work}, ["a", "b", "c"])
    """
    run_python(program, quiet=False)

    with trajectory.open_store() as store:
        assert kinds(store.get("4471")) == ["tool"] * 3


def test_a_named_run_inside_another_is_top_level_and_linked(recording):
    with trajectory.run("Outer") as outer, trajectory.run("Inner", run_id="inner"):
        foreign_call(recording.tracer)

    inner = recording.get("inner")
    assert (kinds(recording.get(outer)), kinds(inner), inner.started_by_run) == ([], ["model"], outer.run_id)
    inner_span, outer_span = recording.spans[-2:]
    assert [link.context.span_id for link in inner_span.links] == [outer_span.context.span_id]


def test_a_hundred_runs_in_one_event_loop_never_mix(recording):
    @trajectory.tool
    async def echo(number):
        await asyncio.sleep(0)
        foreign_call(recording.tracer, f"Reply {number}")

    async def sub_agent(number):
        async with trajectory.run(f"Sub {number}"):
            await echo(number)

    async def agent(number):
        async with trajectory.run(f"Task {number}") as run:
            await asyncio.gather(echo(number), sub_agent(number))
            trajectory.current_run().finish(f"Answer {number}")
        return run

    async def main():
        return await asyncio.gather(*map(agent, range(100)))

    asyncio.run(main())

    runs = recording.runs()
    assert len(runs) == 100
    for run in runs:
        number = int(run.goal.task.split()[1])
        assert run.answer == f"Answer {number}"
        assert [step.action.arguments for step in run.walk() if getattr(step, "action", None)] == [
            {"number": number}
        ] * 2
        assert [step.message for step in run.walk() if step.kind == "model"] == [f"Reply {number}"] * 2


class CopyBaggage(SpanProcessor):
    def on_start(self, span, parent_context=None):
        span.set_attributes(dict(baggage.get_all(parent_context)))


def serve_a_caller(recording, header):
    token = context.attach(propagate.extract({"baggage": header}))
    try:
        foreign_call(recording.tracer)
        with trajectory.run("Caller's task") as run:
            return run
    finally:
        context.detach(token)


@pytest.mark.parametrize("copies_baggage", [False, True])
def test_a_strangers_baggage_cannot_write_into_a_run(copies_baggage):
    provider = TracerProvider(shutdown_on_exit=False)
    if copies_baggage:
        provider.add_span_processor(CopyBaggage())
    with recording_to(provider) as recording:
        with trajectory.run("Mine", run_id="4471"):
            pass
        theirs = serve_a_caller(recording, "run.id=4471")

        assert theirs.run_id != "4471"
        assert recording.get("4471").steps == []


def test_trusted_baggage_joins_its_run_if_its_ids_are_sound():
    with recording_to(trust_baggage=True) as recording:
        with trajectory.run("Mine", run_id="4471"):
            header = trajectory.inject()["baggage"]
        serve_a_caller(recording, header)
        unsound = [serve_a_caller(recording, f"run.id={id_}").run_id for id_ in ("x" * 201, "a%0Ab")]

        assert kinds(recording.get("4471")) == ["model", "delegation"]
        assert [len(run_id) for run_id in unsound] == [32, 32]


def test_only_opaque_ids_leave_in_baggage(recording):
    headers = {}
    with (
        trajectory.run("Secret task", agent="secret", attributes={"secret": 1}),
        trajectory.run("Secret too"),
    ):
        propagate.inject(headers)
        carrier = trajectory.inject()

    assert headers == carrier
    entries = dict(entry.split("=") for entry in headers["baggage"].split(","))
    assert set(entries) == {semconv.RUN_ID, semconv.ATTEMPT_ID, semconv.SUBRUN_ID}
    assert all(int(value, 16) for value in entries.values())


def test_baggage_may_be_long_have_properties_and_come_in_several_headers(recording):
    lines = ["padding=" + "x" * 9_000, "tenant=acme, run.id = 4471 ;source=gateway", "region=eu"]
    headers = Headers(raw=[(b"baggage", line.encode()) for line in lines])
    assert trajectory.run("Child", parent=headers).run_id == "4471"


@pytest.mark.parametrize("run_id", ["a b+c", " padded ", "订单,17;=%"])
def test_any_id_survives_a_carrier_whatever_the_case_of_its_names(recording, run_id):
    with trajectory.run("Parent", run_id=run_id):
        environment = {name.upper(): value for name, value in trajectory.inject().items()}

    assert trajectory.run("Child", parent=environment).run_id == run_id
