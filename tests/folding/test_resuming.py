import pytest

from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings
from support.messages import asks, result, says
from support.outlines import outline

TASK = says("user", "Refund A-17")
REQUEST = asks(("c1", "refund", {"order_id": "A-17"}))
THREAD = {"gen_ai.conversation.id": "thread-1"}


def pause(t):
    t.model(t.agent(attributes=THREAD), REQUEST, [TASK])


def resume(t, order="A-17", call_id="c1", thread=THREAD, task=TASK):
    agent, arguments = t.agent(attributes=thread), {"order_id": order}
    t.tool(agent, "refund", arguments, call_id=call_id)
    t.model(agent, "Done.", [task, asks((call_id, "refund", arguments)), result(call_id, "done")])


def outlines(t):
    return [outline(run) for run in fold_batch(Batch(t.spans), Settings())]


def test_a_trace_that_settles_the_pending_call_is_its_resume(t):
    pause(t)
    resume(t)
    assert outlines(t) == ["model refund model"]


def test_a_resume_may_spell_the_same_arguments_differently(t):
    t.model(t.agent(), asks(("c1", "refund", {"usd": 42})), [TASK])
    t.tool(t.agent(), "refund", {"usd": 42.0, "note": None}, call_id="c1")
    assert outlines(t) == ["model refund"]


def test_a_refusal_settles_the_call_too(t):
    pause(t)
    t.model(
        t.agent(attributes=THREAD), "I may not.", [TASK, REQUEST, result("c1", "The tool call was denied.")]
    )
    assert outlines(t) == ["model approval refund:not_run model"]


@pytest.mark.parametrize(
    "difference",
    [
        {"order": "B-2"},
        {"call_id": "c2"},
        {"thread": {"gen_ai.conversation.id": "thread-2"}},
        {"task": says("user", "Give me my money")},
    ],
)
def test_a_strangers_trace_is_not(t, difference):
    pause(t)
    resume(t, **difference)
    assert outlines(t) == ["model refund:not_run", "refund model"]


@pytest.mark.parametrize("order", [(resume, pause), (pause, pause, resume), (pause, resume, resume)])
def test_nothing_joins_out_of_order_or_when_another_trace_fits_as_well(t, order):
    for invoke in order:
        invoke(t)
    assert len(outlines(t)) == len(order)


def test_the_next_turn_of_a_conversation_is_a_new_run(t):
    pause(t)
    history = [TASK, REQUEST, result("c1", "skipped"), says("user", "Never mind")]
    t.model(t.agent(attributes=THREAD), "All right.", history)
    assert outlines(t) == ["model refund:not_run", "model"]
