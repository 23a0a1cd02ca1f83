"""A streamed run stays open to its last chunk, and a generator leaks nothing to its consumer."""

import asyncio
import gc
import itertools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from opentelemetry import baggage, trace

import otel_trajectory as trajectory
from support.agents import kinds, lookup_order, stop, stored
from support.recording import eventually, recording_to

CANCELLED = ("interrupted", "cancelled")
TOOL_OF_A_FRAMEWORK = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}


def chunks():
    for number in range(3):
        lookup_order(f"A-{number}")
        yield f"{number}\n"
    trajectory.current_run().finish("Done")


async def async_chunks():
    for chunk in chunks():
        await asyncio.sleep(0)
        yield chunk


def with_block(make=chunks):
    with trajectory.run("Task", run_id="4471"):
        yield from make()


async def async_with_block(make=async_chunks):
    async with trajectory.run("Task", run_id="4471"):
        async for chunk in make():
            yield chunk


def streamed_after_the_block(make):
    with trajectory.run("Task", run_id="4471") as run:
        return run.stream(make())


def forms(make, block):
    return {
        "decorated": lambda: trajectory.run("Task", run_id="4471")(make)(),
        "stream": lambda: trajectory.run("Task", run_id="4471").stream(make()),
        "stream from a block": lambda: streamed_after_the_block(make),
        "block inside": block,
    }


SYNC, ASYNC = forms(chunks, with_block), forms(async_chunks, async_with_block)


def assert_outside_any_run():
    assert trajectory.current_run() is None
    assert not baggage.get_all()
    assert not trace.get_current_span().get_span_context().is_valid


def assert_ended_once(recording, caplog, steps, ending):
    recorded = recording.get("4471")
    assert (kinds(recorded), stop(recorded)) == (["tool"] * steps, ending)
    assert [span.name for span in recording.spans].count("invoke_agent") == 1
    assert not caplog.records


@pytest.mark.parametrize("leaves_early", [False, True])
@pytest.mark.parametrize("form", SYNC)
def test_a_generator_holds_its_run_and_keeps_it_from_its_consumer(recording, caplog, form, leaves_early):
    for _ in SYNC[form]():
        assert_outside_any_run()
        assert stop(stored("4471")) is None
        if leaves_early:
            break

    assert_outside_any_run()
    assert_ended_once(recording, caplog, *(1, CANCELLED) if leaves_early else (3, ("goal_achieved", None)))


@pytest.mark.parametrize("leaves_early", [False, True])
@pytest.mark.parametrize("form", ASYNC)
def test_so_does_an_async_generator(recording, caplog, form, leaves_early):
    async def consume():
        async for _ in ASYNC[form]():
            assert_outside_any_run()
            if leaves_early:
                break
        assert_outside_any_run()
        async with trajectory.run("Next") as following:
            assert following.run_id != "4471"
        assert_outside_any_run()
        await asyncio.to_thread(eventually, lambda: stop(stored("4471")))

    asyncio.run(consume())

    recorded = recording.get("4471")
    assert (len(recorded.steps), stop(recorded)) == (
        (1, CANCELLED) if leaves_early else (3, ("goal_achieved", None))
    )
    assert [span.name for span in recording.spans].count("invoke_agent") == 2
    assert not caplog.records


def test_generators_that_take_turns_keep_their_own_runs(recording):
    def steps(run_id, count):
        with trajectory.run("Task", run_id=run_id):
            for _ in range(count):
                yield lookup_order(run_id)

    list(itertools.zip_longest(steps("short", 1), steps("long", 3)))

    assert_outside_any_run()
    assert [len(recording.get(run_id).steps) for run_id in ("short", "long")] == [1, 3]


def test_a_consumer_may_leave_any_number_of_generators_and_its_tasks_see_none_of_them(recording):
    async def reply():
        with trajectory.model_call("gpt-4o"):
            yield

    async def consume():
        for _ in range(1_500):
            await anext(stream := reply())
            await asyncio.create_task(stream.aclose())
        await asyncio.to_thread(assert_outside_any_run)

    asyncio.run(consume())


def test_a_stream_that_the_loop_shuts_down_ends_once(recording, caplog):
    async def consume():
        await anext(stream)

    stream = ASYNC["decorated"]()
    asyncio.run(consume())

    assert_ended_once(recording, caplog, 1, CANCELLED)


@pytest.mark.parametrize("make", [chunks, async_chunks])
def test_a_stream_that_nobody_starts_leaves_its_run_interrupted(recording, caplog, make):
    streamed_after_the_block(make)
    gc.collect()

    assert_ended_once(recording, caplog, 0, CANCELLED)


def test_a_stream_that_is_used_up_or_left_inside_the_block_does_not_end_the_run(recording):
    with trajectory.run("Task") as run:
        next(run.stream(chunks()))
        assert list(run.stream([1, 2])) == [1, 2]
        lookup_order("after")
        run.finish()

    assert (kinds(recording.get(run)), stop(recording.get(run))) == (
        ["tool", "tool"],
        ("goal_achieved", None),
    )


def test_a_generator_that_is_a_context_manager_does_share_its_run(recording):
    @contextmanager
    def job():
        with trajectory.run("Task") as run:
            yield run

    @asynccontextmanager
    async def async_job():
        async with trajectory.run("Task") as run:
            yield run

    async def main():
        async with async_job() as run:
            assert trajectory.current_run() is run

    with job() as run:
        assert trajectory.current_run() is run
    asyncio.run(main())


def test_a_cancelled_task_leaves_its_run_interrupted(recording, caplog):
    async def work(working):
        async with trajectory.run("Task", run_id="4471"):
            working.set()
            await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(work(working := asyncio.Event()))
        await working.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert_ended_once(recording, caplog, 0, CANCELLED)


def test_a_block_follows_its_generator_to_whichever_thread_asks_for_the_next_item(recording, caplog):
    def reply():
        with trajectory.run("Task", run_id="4471") as run:
            yield
            with trajectory.model_call("gpt-4o"):
                yield
            recording.tracer.start_span("execute_tool", attributes=TOOL_OF_A_FRAMEWORK).end()
            yield
            assert trajectory.current_run() is run
            yield from chunks()

    generator = reply()
    with ExitStack() as stack:
        for pool in itertools.cycle([stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)]):
            item = pool.submit(next, generator, "end").result()
            pool.submit(assert_outside_any_run).result()
            if item == "end":
                break

    assert [kinds(run) for run in recording.runs()] == [["model", "tool", "tool", "tool", "tool"]]
    assert not caplog.records


def test_a_block_follows_its_async_generator_from_task_to_task(recording, caplog):
    async def consume():
        generator = async_with_block()
        while await asyncio.ensure_future(anext(generator, None)):
            assert_outside_any_run()

    asyncio.run(consume())
    assert_ended_once(recording, caplog, 3, ("goal_achieved", None))


def test_a_generator_that_only_a_failed_task_holds_can_still_be_collected(recording, caplog):
    async def consume():
        async for _ in (_generator := async_with_block()):
            raise ConnectionResetError

    async def main():
        await asyncio.gather(consume(), return_exceptions=True)
        while stop(recording.get("4471")) is None:
            gc.collect()
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(main(), 60))
    assert_ended_once(recording, caplog, 1, CANCELLED)


def endless():
    while True:
        yield "chunk\n" * 1_000


async def async_endless():
    for chunk in endless():
        await asyncio.sleep(0)
        yield chunk


async def async_stalled():
    yield "chunk\n"
    await asyncio.Event().wait()


SILENCE = 0.2
ABANDONED = ("error", "abandoned")


def stop_now():
    """How the run reads to someone who waits only `SILENCE` seconds for a sign of life."""
    return stop(stored("4471", abandoned_after=SILENCE))


@pytest.fixture
def impatient():
    with recording_to(abandoned_after=SILENCE) as recording:
        yield recording


@pytest.mark.parametrize("form", SYNC)
def test_a_stalled_stream_reads_as_abandoned_until_its_consumer_comes_back(impatient, caplog, form):
    next(stream := SYNC[form]())
    eventually(lambda: stop_now() == ABANDONED)

    assert list(stream) == ["1\n", "2\n"]
    assert_ended_once(impatient, caplog, 3, ("goal_achieved", None))
    assert (stop_now(), impatient.get("4471").gaps) == (("goal_achieved", None), [])


def test_a_stream_that_is_never_started_reads_as_abandoned_too(impatient):
    stream = streamed_after_the_block(chunks)
    eventually(lambda: stop_now() == ABANDONED)
    assert len(list(stream)) == 3


def test_heartbeats_go_on_while_a_stream_is_read_or_its_block_is_open(impatient):
    def heartbeats():
        return [span.name for span in impatient.spans].count("heartbeat")

    with trajectory.run("Task") as run:
        next(stream := run.stream(itertools.count()))
        eventually(lambda: heartbeats() >= 4)
    enough, deadline = heartbeats() + 4, time.monotonic() + 60
    while heartbeats() < enough:
        assert next(stream) and time.monotonic() < deadline
    stream.close()


@pytest.fixture
def client():
    app = FastAPI()

    @app.get("/block/{source}")
    def chat_in_a_block(source: str):
        block = async_with_block if source.startswith("async") else with_block
        return StreamingResponse(block(globals()[source]))

    @app.get("/{source}")
    async def chat(source: str):
        async with trajectory.run("Task", run_id="4471") as run:
            return StreamingResponse(run.stream(globals()[source]()))

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("source", ["chunks", "async_chunks", "block/chunks"])
def test_a_fastapi_response_keeps_its_run_open_to_the_last_chunk(recording, caplog, client, source):
    assert client.get(f"/{source}").text == "0\n1\n2\n"
    assert_ended_once(recording, caplog, 3, ("goal_achieved", None))


@pytest.mark.parametrize(
    "source", ["endless", "async_endless", "async_stalled", "block/endless", "block/async_endless"]
)
def test_a_client_that_disconnects_leaves_the_run_abandoned_then_interrupted(
    impatient, caplog, client, source
):
    collections = []
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # an idle server may not collect for a long time
    gc.callbacks.append(lambda phase, info: collections.append(phase))
    try:
        with client.stream("GET", f"/{source}") as response:
            next(response.iter_lines())
        eventually(lambda: stop_now() in (ABANDONED, CANCELLED))
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)

    def is_collected():
        gc.collect()
        return stop_now() == CANCELLED

    assert collections == []
    eventually(is_collected)
    assert_ended_once(impatient, caplog, 0, CANCELLED)
