"""No tool runs for real unless it was asked to, and real runs beside a replay are left alone."""

import asyncio
import multiprocessing
import queue
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

import otel_trajectory as trajectory
from otel_trajectory.replaying.safety import NotRecorded, ReplayRefused, ReplayStopped
from support.recording import recording_to, run_python
from support.replaying import (
    TASK,
    find_order,
    pay_back,
    ran,
    record,
    replay_unchanged,
    support,
    support_in_a_run,
)
from support.scripted_runs import Script


@pytest.fixture
def recorded():
    return record(support)


@pytest.fixture
def old_worker():
    """A thread that began before the replay, and takes its jobs from a queue."""
    jobs = queue.SimpleQueue()

    def work():
        for future, job in iter(jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)

    def apply(function, arguments):
        jobs.put((future := Future(), lambda: function(*arguments)))
        return future.result()

    (thread := threading.Thread(target=work)).start()
    yield SimpleNamespace(apply=apply)
    jobs.put(None)
    thread.join()


def test_a_miss_stops_the_replay_and_shows_the_nearest_call(recorded):
    nearest = r'find_order\({"order_id":"B-2"}\).* step 1, find_order\({"order_id":"A-17"}\)'
    with pytest.raises(ReplayStopped, match=nearest), trajectory.replay(recorded) as replayed:
        support(TASK, "B-2")
    assert (ran, replayed.trajectory.termination.reason) == ([], "error")


def test_a_miss_stops_an_agent_that_swallows_errors_for_ever(recorded):
    with pytest.raises(ReplayStopped, match="B-2"), trajectory.replay(recorded):
        for _ in range(100):
            with suppress(Exception):
                find_order("B-2")
        ran.append("the end of the loop")
    assert ran == []


def test_a_miss_can_be_an_error_or_a_stub_instead(recorded):
    with trajectory.replay(recorded, on_miss="error") as replayed, pytest.raises(NotRecorded):
        pay_back("B-2")
    assert (replayed.misses, replayed.trajectory.steps[0].status) == (["pay_back"], "failed")
    with trajectory.replay(recorded, on_miss=lambda name, arguments: [name, arguments]):
        assert pay_back("B-2") == ["pay_back", {"order_id": "B-2"}]
    assert ran == []


def test_an_irreversible_tool_goes_live_only_by_its_own_name_and_never_for_a_recorded_call(recorded):
    with pytest.raises(ReplayStopped, match="pay_back"), trajectory.replay(recorded, live=["*", "pay_*"]):
        support(TASK, "B-2")
    assert ran == ["find_order"]
    with trajectory.replay(recorded, live=[pay_back]):
        pay_back("A-17")
        pay_back("B-2")
    assert ran == ["find_order", "pay_back"]


def test_a_tool_that_only_production_knew_to_be_irreversible_stays_so():
    with recording_to(irreversible_tools=["find_order"]):
        recorded = record(support)
    with pytest.raises(ReplayStopped), trajectory.replay(recorded, live="*"):
        find_order("B-2")


def test_a_tool_that_cannot_be_intercepted_is_refused_even_if_it_was_only_offered():
    recorded = record(support, tools=[find_order, pay_back, "close_account"])
    with (
        pytest.raises(ReplayRefused, match=r"close_account\. Put @trajectory\.tool"),
        trajectory.replay(recorded),
    ):
        ran.append("the agent")
    replay_unchanged(recorded, support, live=["close_account"])


def test_a_tool_named_like_an_answer_tool_is_refused_if_the_answer_came_in_text():
    script = Script(tools=["final_result"]).call("final_result", {"student": "Al"}, "A")
    with pytest.raises(trajectory.ReplayRefused, match="would run for real: final_result"):
        trajectory.replay(script.answer("Al has an A.")).require_safe()


def test_a_new_tool_that_is_not_wrapped_is_reported(recorded, recording):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "send_mail"}
    with pytest.raises(ReplayStopped, match="ran for real: send_mail"), trajectory.replay(recorded):
        recording.tracer.start_span("execute_tool send_mail", attributes=attributes).end()


def test_a_recording_without_content_is_refused_with_the_reason(recorded):
    with recording_to(keep_content=False):
        bare = record(support)
    for run, reason in [
        (bare, "content was not"),
        (recorded.model_copy(update={"sampled_out": True}), "sampled"),
    ]:
        with pytest.raises(ReplayRefused, match=reason), trajectory.replay(run):
            pass


@pytest.mark.parametrize("agent", [support, support_in_a_run])
def test_plain_threads_and_pools_are_in_the_replay_and_are_real_again_after_it(recorded, agent):
    def in_a_thread(task):
        thread = threading.Thread(target=agent, args=[task])
        thread.start()
        thread.join()

    start = threading.Thread.start
    replay_unchanged(recorded, in_a_thread)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            replay_unchanged(recorded, lambda task: pool.submit(agent, task).result())
        pool.submit(find_order, "A-17").result()
    assert (ran, threading.Thread.start) == (["find_order"], start)


def test_a_call_that_may_be_anybodys_is_neither_run_nor_answered(recorded, old_worker):
    with pytest.raises(ReplayStopped, match="carry"), trajectory.replay(recorded), suppress(Exception):
        old_worker.apply(pay_back, ["A-17"])
    assert ran == []
    replay_unchanged(recorded, lambda task: old_worker.apply(trajectory.carry(support), [task]))


def test_a_worker_that_opens_a_run_for_the_replayed_task_does_nothing_irreversible(recorded, old_worker):
    with pytest.raises(ReplayStopped, match="pay_back was not run"), trajectory.replay(recorded):
        old_worker.apply(support_in_a_run, [TASK])
    assert "pay_back" not in ran


def test_work_that_outlives_its_replay_does_not_go_live(recorded):
    async def late():
        return pay_back("A-17")

    async def main():
        async with trajectory.replay(recorded):
            task = asyncio.create_task(late())
        await task

    with pytest.raises(ReplayStopped, match="has ended"):
        asyncio.run(main())
    assert ran == []


def test_a_tool_does_not_run_in_a_process_pool(recorded):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with trajectory.replay(recorded), pytest.raises(ReplayStopped, match="another process"):
            pool.submit(trajectory.carry(pay_back), "A-17").result()
        assert pool.submit(pay_back, "A-17").result() == "Paid back A-17."


def test_real_runs_and_other_replays_go_on_beside_a_replay(recording):
    async def work(order_id):
        await asyncio.sleep(0)
        return support(TASK, order_id)

    async def real():
        async with trajectory.run("Refund order C-3"):
            return await work("C-3")

    async def replayed(source, order_id):
        async with trajectory.replay(source) as replay:
            await work(order_id)
        return bool(trajectory.diff(source, replay.trajectory))

    async def main():
        return await asyncio.gather(replayed(first, "A-17"), real(), replayed(second, "B-2"))

    first, second = record(support), record(lambda task: support(task, "B-2"))
    assert asyncio.run(main()) == [False, "Paid back C-3.", False]
    assert (ran, len(recording.runs())) == (["find_order", "pay_back"], 3)


def patchable():
    return threading.Thread.start, ThreadPoolExecutor.submit, ProcessPoolExecutor.submit


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_the_patches_are_undone_however_the_block_ends(recorded, error):
    before = patchable()
    with pytest.raises(error), trajectory.replay(recorded):
        assert patchable() != before
        raise error
    assert patchable() == before


def test_replays_may_end_in_the_order_that_they_began(recorded):
    before = patchable()
    first, second = trajectory.replay(recorded).__enter__(), trajectory.replay(recorded).__enter__()
    first.__exit__(None, None, None)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(pay_back, "A-17").result() == "Paid back A-17."
    second.__exit__(None, None, None)
    find_order("B-2")
    assert (ran, patchable()) == (["find_order"], before)


def test_threads_are_followed_after_another_library_took_its_own_patch_out_during_a_replay(recorded):
    start = threading.Thread.start
    threading.Thread.start = lambda thread: start(thread)
    with trajectory.replay(recorded):
        threading.Thread.start = start
    with trajectory.replay(recorded) as replayed:
        thread = threading.Thread(target=pay_back, args=["A-17"])
        thread.start()
        thread.join()
    assert (len(replayed.trajectory.steps), ran, threading.Thread.start) == (1, [], start)


def test_a_tool_that_is_wrapped_only_once_the_agent_starts_can_be_ignored():
    recorded = record(support)
    recorded.steps[0].action.name = "late_lookup"
    with pytest.raises(ReplayRefused, match="ignore"), trajectory.replay(recorded):
        pass
    with trajectory.replay(recorded, ignore="late_*"):
        late = trajectory.tool(lambda order_id: ran.append("late"), name="late_lookup")
        assert (late("A-17")["total"], ran) == (42, [])


def test_the_tools_of_a_sub_agent_behind_a_wrapped_tool_need_wrapping_only_if_it_is_entered():
    @trajectory.tool
    def ask_warehouse(question):
        with trajectory.run(question, tools=["count_shelves"]) as run:
            run.finish("Three.")
        return "Three."

    recorded = record(ask_warehouse)
    replay_unchanged(recorded, ask_warehouse)
    with (
        pytest.raises(ReplayRefused, match="count_shelves"),
        trajectory.replay(recorded, enter=ask_warehouse),
    ):
        pass


def test_with_nothing_installed_the_global_providers_are_left_for_the_application():
    program = """
        from opentelemetry import trace
        from otel_trajectory.host.sdk_patches import logs_api
        from opentelemetry.sdk.trace import TracerProvider
        from support.replaying import record, replay_unchanged, support
        def providers():
            return type(trace.get_tracer_provider()), type(logs_api.get_logger_provider())
        before, tracer = providers(), trace.get_tracer("library")
        recorded = record(lambda task: [tracer.start_span("work").end(), support(task)])
        replay_unchanged(recorded, support)
        print(providers() == before)
        trace.set_tracer_provider(own := TracerProvider())
        print(trace.get_tracer_provider() is own, tracer.start_span("work").resource is own.resource)
    """
    assert run_python(program).split() == ["True"] * 3


def test_an_async_replay_lets_other_tasks_run_while_the_store_is_waited_for(recorded, recording):
    async def main():
        turns, soon = [], asyncio.get_running_loop().call_soon
        soon(turns.append, "while entering")
        async with trajectory.replay(recorded):
            turns.append("block")
            soon(turns.append, "while leaving")
        return turns.copy()

    assert asyncio.run(main()) == ["while entering", "block", "while leaving"]


LOOK_ALIKES = ["transfer_to_savings", "transfer_back_to_checking", "final_results_upload", "wire_to_savings"]


def unwrapped(tracer, name):
    """An agent whose one tool is seen only by another library's instrumentation."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": '{"amount": 5}',
        "gen_ai.tool.call.result": "done",
    }

    def agent(task):
        with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes):
            ran.append(name)

    return agent


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_tool_that_is_only_named_like_a_frameworks_is_refused_or_reported(recorded, recording, name):
    agent = unwrapped(recording.tracer, name)
    offered = {"name": name, "description": "Move money between the customer's accounts."}
    for unsafe in record(agent), record(support, tools=[offered]):
        with pytest.raises(ReplayRefused, match=name), trajectory.replay(unsafe):
            agent(TASK)
    assert ran == []
    with pytest.raises(ReplayStopped, match=f"ran for real: {name}"), trajectory.replay(recorded):
        agent(TASK)


@pytest.mark.parametrize("order", [1, -1])
def test_a_tool_that_delegated_once_and_did_its_own_work_once_must_be_wrapped(recording, order):
    def delegating(task):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "settle_bill"}
        with (
            recording.tracer.start_as_current_span("settle_bill", attributes=attributes),
            trajectory.run("Ask"),
        ):
            pass

    trajectory.replay(record(delegating, tools=["settle_bill"])).require_safe()
    both = record(
        lambda task: [
            call(task) for call in (delegating, unwrapped(recording.tracer, "settle_bill"))[::order]
        ]
    )
    with pytest.raises(ReplayRefused, match="settle_bill"):
        trajectory.replay(both).require_safe()
