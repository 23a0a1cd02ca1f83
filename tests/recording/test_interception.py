"""The hook that a replay uses: it answers for tools and models, and its runs never touch the real ones."""

import asyncio
from contextlib import contextmanager

import pytest

import otel_trajectory as trajectory
from otel_trajectory.recording.interception import LIVE, Interceptor, active_interceptor
from support.agents import kinds, lookup_order


class Answering(Interceptor):
    def __init__(self):
        super().__init__("4471")
        self.calls = []

    def tool(self, call):
        self.calls.append((call.name, call.arguments, call.form))
        if call.name == "failing":
            raise KeyError("recorded")
        return LIVE if call.name == "lookup_order" else ["recorded"]

    def begin_model_call(self, call):
        return {"message": "recorded", "input_tokens": 7}


@contextmanager
def answering():
    token = active_interceptor.set(hook := Answering())
    try:
        yield hook
    finally:
        active_interceptor.reset(token)


def test_it_answers_for_each_form_of_tool_and_for_models(recording):
    def plain(a):
        raise AssertionError

    async def awaited(a):
        raise AssertionError

    def items(a):
        raise AssertionError
        yield

    async def async_items(a):
        raise AssertionError
        yield

    async def both():
        return [await trajectory.tool(awaited)(2), [item async for item in trajectory.tool(async_items)(3)]]

    with answering() as hook, trajectory.run("Task") as run:
        answers = [trajectory.tool(plain)(0), list(trajectory.tool(items)(1)), *asyncio.run(both())]
        assert lookup_order("A-17")["state"] == "sent"
        with pytest.raises(KeyError):
            trajectory.tool(name="failing")(plain)(4)
        with trajectory.model_call("gpt-4o") as call:
            assert call.replayed["message"] == "recorded"

    assert answers == [["recorded"]] * 4
    assert [form for _, _, form in hook.calls[:4]] == ["sync", "generator", "async", "async_generator"]
    recorded = recording.get(run)
    assert [step.status for step in recorded.steps] == ["ok"] * 5 + ["failed", "ok"]
    assert (recorded.replay_of, recorded.usage.input_tokens, hook.run_ids) == ("4471", 7, [run.run_id])


def test_a_replayed_pause_and_resume_share_a_fresh_id_and_leave_the_real_run_alone(recording):
    with trajectory.run("Real", run_id="4471") as real, answering() as hook:
        with trajectory.run("Task", run_id="4471") as run:
            carrier = run.pause()
        with trajectory.attach("4471") as outside:
            outside.approval("refund", "granted")
        with trajectory.run(resume=carrier), trajectory.run("Sub"):
            pass
        with trajectory.run("Not a sub-run of the real one"):
            pass

    assert (kinds(recording.get(real)), len(recording.get(real).attempts), len(hook.run_ids)) == ([], 1, 2)
    replayed = recording.get(hook.run_ids[0])
    assert (kinds(replayed), len(replayed.attempts)) == (["approval", "delegation"], 2)
