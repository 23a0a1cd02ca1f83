"""How long a replay of many calls takes, and the diff with its recording."""

import time

import otel_trajectory as trajectory
from benchmarks.report import print_table
from otel_trajectory.testing import capture

CALLS = 5000
PROMPT = "You look up orders for a shop's customers. Be brief."


@trajectory.tool
def lookup(number: int) -> dict:
    return {"order": number, "state": "sent"}


def ask(messages, reply):
    with trajectory.model_call("gpt-4o", messages=messages, system_prompt=PROMPT, tools=[lookup]) as call:
        if not call.replayed:
            call.record(reply, input_tokens=900, output_tokens=40)


def tool_calls(calls):
    for number in range(calls):
        lookup(number)


def model_calls(calls):
    for number in range(calls):
        ask([{"role": "user", "content": f"Where is order {number}?"}], f"Order {number} was sent.")


def both_in_turn(calls):
    for number in range(calls // 2):
        asked = {"role": "assistant", "tool_calls": [{"name": "lookup", "arguments": {"number": number}}]}
        ask([{"role": "user", "content": f"Where is order {number}?"}], asked)
        lookup(number)


def conversation(calls):
    history = []
    for number in range(calls):
        history.append({"role": "user", "content": f"Where is order {number}?"})
        ask(history, reply := f"Order {number} was sent.")
        history.append({"role": "assistant", "content": reply})


AGENTS = {
    f"{CALLS:,} tool calls": (tool_calls, CALLS),
    f"{CALLS:,} model calls": (model_calls, CALLS),
    f"{CALLS:,} calls of both, in turn": (both_in_turn, CALLS),
    f"{CALLS // 10:,} model calls, each with the whole history": (conversation, CALLS // 10),
}


def timings(agent, calls):
    started = time.process_time()
    with capture() as captured, trajectory.run("Look them all up"):
        agent(calls)
    recorded, recorded_at = captured.trajectory, time.process_time()
    with trajectory.replay(recorded, model_replies=True) as replayed:
        agent(calls)
    replayed_at = time.process_time()
    assert not trajectory.diff(recorded, replayed.trajectory)
    return recorded_at - started, replayed_at - recorded_at, time.process_time() - replayed_at


def main(peers=False):
    timings(both_in_turn, 10)  # which imports everything
    print_table(
        "Replay, with the model's replies recorded, in CPU seconds of all threads",
        ["Agent", "Recording and folding it", "Replaying it", "The diff, with the checks"],
        ([name, *map(min, timings(*each), timings(*each))] for name, each in AGENTS.items()),
    )


if __name__ == "__main__":
    main()
