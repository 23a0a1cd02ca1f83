"""Public runs that were recorded without this library, each replayed against itself."""

from collections import defaultdict
from typing import Any

import pytest

import otel_trajectory as trajectory
from otel_trajectory.model.json_values import call_key, canonical_arguments, text_or_empty
from support.replaying import ran
from support.tau_bench import tau_bench_runs


def airline_tool(name, returns):
    def call(**arguments) -> returns:
        ran.append(name)

    return trajectory.tool(call, name=name)


def act_out(recorded, tools):
    """An agent that asks for what the recorded model asked for, and knows nothing of the results."""
    results = defaultdict(set)
    run = trajectory.current_run()
    for step in recorded.steps:
        if step.kind == "model":
            with trajectory.model_call("gpt-4o") as call:
                asked = call.replayed["tool_calls"]
            for request in asked:
                result = tools[request["name"]](**request["arguments"])
                results[request["name"], canonical_arguments(request["arguments"])].add(text_or_empty(result))
        elif step.kind == "user":
            run.user(step.message)
    return results


def gets_two_results(run):
    calls = [step for step in run.steps if step.kind == "tool"]
    keys = [call_key(call.action.name, call.action.arguments) for call in calls]
    return len(set(keys)) < len(
        {(key, repr(call.observation)) for key, call in zip(keys, calls, strict=True)}
    )


@pytest.mark.parametrize(("returns", "first"), [(Any, 0), (str, 4)])
def test_a_sample_replays_with_no_miss_no_real_call_and_no_difference(public_data, returns, first):
    runs = [run for run, _ in tau_bench_runs(public_data)]
    runs = [run for number, run in enumerate(runs) if number % 8 == first or gets_two_results(run)]
    names = {step.action.name for run in runs for step in run.steps if step.kind == "tool"}
    tools = {name: airline_tool(name, returns) for name in names}
    differing, with_two_results = {}, 0
    for recorded in runs:
        with trajectory.replay(recorded, model_replies=True) as replayed:
            results = act_out(recorded, tools)
        with_two_results += any(len(distinct) > 1 for distinct in results.values())
        if difference := trajectory.diff(recorded, replayed.trajectory):
            differing[recorded.run_id] = difference.steps[:1], difference.changes
    assert (len(runs), ran, differing, with_two_results) == (26, [], {}, 1)
