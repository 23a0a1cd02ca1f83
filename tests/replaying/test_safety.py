"""No tool runs for real unless it was asked to, and real runs beside a replay are left alone."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool

import pytest

import otel_trajectory as trajectory
from otel_trajectory.replaying.stops import NotRecorded, ReplayRefused, ReplayStopped
from support.recording import recording_to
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


@pytest.fixture
def recorded():
    return record(support)


@pytest.fixture
def old_worker():
    """A thread that began before the replay, and takes its jobs from a queue."""
    pool = ThreadPool(1)
    yield pool
    pool.close()
    pool.join()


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
