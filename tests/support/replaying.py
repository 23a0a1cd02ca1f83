"""A shop whose tools note each time that they really run, and a way to record an agent with no store."""

import pytest

import otel_trajectory as trajectory
from otel_trajectory.testing import capture

TASK = "Refund order A-17"
ran = []


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


@trajectory.tool
def find_order(order_id: str) -> dict:
    ran.append("find_order")
    return {"order_id": order_id, "total": 42}


@trajectory.tool(irreversible=True)
def pay_back(order_id: str) -> str:
    ran.append("pay_back")
    return f"Paid back {order_id}."


def support(task, order_id="A-17"):
    """It opens no run of its own."""
    find_order(order_id)
    answer = pay_back(order_id)
    trajectory.current_run().finish(answer)
    return answer


def support_in_a_run(task):
    with trajectory.run(task, run_id="4471", agent="support"):
        return support(task)


def record(agent, task=TASK, *, own_run=False, **goal):
    with capture() as captured:
        if own_run:
            agent(task)
        else:
            with trajectory.run(task, **goal):
                agent(task)
    ran.clear()
    return captured.trajectory


def replay_unchanged(recorded, agent, **options):
    """Replay, assert that nothing ran and nothing differs, and return what the agent did."""
    with trajectory.replay(recorded, **options) as replayed:
        returned = agent(recorded.goal.task)
    difference = trajectory.diff(recorded, replayed.trajectory)
    assert not difference, difference
    assert (ran, replayed.misses, replayed.trajectory.replay_of) == ([], [], recorded.run_id)
    return returned
