"""A shop whose tools note each time that they really run, and a way to record an agent with no store."""

import json

import pytest

import otel_trajectory as trajectory
from otel_trajectory.model.trajectory import Label
from otel_trajectory.replaying.evalset import evalset_lines
from otel_trajectory.testing import capture, load_cases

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
    assert not difference, (difference.steps, difference.changes)
    assert (ran, replayed.misses, replayed.trajectory.replay_of) == ([], [], recorded.run_id)
    return returned


def case_from(recorded, path, *lines, verdicts=None):
    """The run as the one case of an eval set at `path`, with these lines added to it."""
    judge = trajectory.check if verdicts is None else lambda run: verdicts
    added = "".join(json.dumps({"case": recorded.run_id} | line) + "\n" for line in lines)
    path.write_bytes(b"".join(evalset_lines([recorded], judge, None, pytest.fail)) + added.encode())
    return load_cases(path)[0]


def labelled_wrong(recorded, step=None, comment=None):
    step = step and recorded.step(step).id
    recorded.feedback.append(Label(name="outcome", value="wrong", good=False, step=step, comment=comment))
    return recorded
