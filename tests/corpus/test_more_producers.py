"""More frameworks and instrumentations, each recorded running the same scenarios against a scripted model."""

import pytest

from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.otlp.protobuf import decode_protobuf
from otel_trajectory.settings import Settings
from support.corpus import archived

SCENARIOS = {
    "basic": ("model check_stock check_stock model quote_shipping model", "goal_achieved"),
    "tool_error": ("model quote_shipping:failed model quote_shipping model", "goal_achieved"),
    "delegation": (
        "model check_stock model shipping_agent model quote_shipping model model",
        "goal_achieved",
    ),
    "handoff": (
        "model check_stock model transfer_to_shipping_agent model quote_shipping model",
        "goal_achieved",
    ),
    "llm_error": ("model check_stock model:failed", "error"),
    "pause": ("model check_stock model place_order:not_run", "interrupted"),
    "resume": ("model check_stock model place_order model", "goal_achieved"),
    "deny": ("model check_stock model denied place_order:not_run model", "goal_achieved"),
}
# The telemetry of these does not hold what the scenario did: the paused call, or what a resume settles.
UNTOLD = {"mastra/pause", "agno-openllmetry/resume", "langgraph-openlit/resume", "langgraph-openlit/deny"}
# At their limit these have the model sum up, and nothing in their spans tells that from an answer.
SUMS_UP = {"microsoft-agent-framework", "semantic-kernel"}
RECORDINGS = {path.removesuffix(".pb"): data for path, data in archived("more_producers").items()}


def only_run(name):
    [run] = fold_batch(decode_protobuf(RECORDINGS[name], "traces"), Settings())
    return run


def word(step):
    if step.kind == "approval":
        return step.decision
    name = "model" if step.kind == "model" else step.action.name.rpartition("-")[2]
    return name if step.status == "ok" else f"{name}:{step.status}"


@pytest.mark.parametrize("name", sorted(n for n in RECORDINGS.keys() - UNTOLD if "max_steps" not in n))
def test_the_run_is_the_scenario(name):
    scenario = name.partition("/")[2]
    run = only_run(name)
    assert (" ".join(map(word, run.walk())), run.termination.reason) == SCENARIOS[scenario]
    assert run.goal.task == f"TASK-{scenario} please"
    assert sum(step.kind == "delegation" for step in run.walk()) == (scenario in ("delegation", "handoff"))
    assert run.usage.input_tokens == 100 * sum(word(step) == "model" for step in run.walk())
    answer = "SUBFINAL" if scenario == "handoff" else "FINAL"
    assert run.answer == (answer if run.termination.reason == "goal_achieved" else None)


@pytest.mark.parametrize(
    "name", sorted(n for n in RECORDINGS if "max_steps" in n and n.partition("/")[0] not in SUMS_UP)
)
def test_a_run_that_reached_its_limit_is_never_a_success(name):
    assert only_run(name).termination.reason in ("budget_exhausted", "unknown")
