"""Flat spans, however they are spelled, and the platforms' exports give the run that their spans told."""

from datetime import UTC, datetime

import pytest

from support.imported_runs import run_of
from support.span_exports import ANSWER, EXPORTS, TASK
from support.span_files import START, TRACE, json_lines, otlp_request, otlp_span, read_all


@pytest.mark.parametrize("name", EXPORTS)
def test_each_spelling_gives_the_same_run(name):
    run = run_of(EXPORTS[name])
    assert (run.goal.task, run.answer, run.termination.reason) == (
        TASK["content"],
        ANSWER["content"],
        "goal_achieved",
    )
    first, tool, _ = run.steps
    assert (tool.action.arguments, tool.status, tool.error.message) == ({"order": "A-17"}, "failed", "Down.")
    assert (run.usage.input_tokens, run.usage.output_tokens) == (20, 4)
    assert first.started_at == datetime(2026, 1, 2, 9, 0, 4, tzinfo=UTC)


@pytest.mark.parametrize("name", ["langfuse", "mlflow"])
def test_a_traces_session_is_its_conversation_and_its_scores_are_labels(name):
    run = run_of(EXPORTS[name])
    assert run.conversation_id == "visit-1"
    assert [(label.name, label.good, label.comment) for label in run.feedback] == [("helpful", False, "No")]


def test_phoenixs_bare_otlp_spans_are_read():
    attributes = [{"key": "a", "value": {"string_value": "b", "int_value": None}}]
    span = {
        "name": "a",
        "trace_id": TRACE,
        "span_id": "0" * 15 + "1",
        "start_time_unix_nano": START,
        "attributes": attributes,
    }
    assert [each.attributes for each in read_all({"data": [span | {"status": None}]}).spans] == [{"a": "b"}]


def test_log_records_are_read_and_metrics_passed_over_among_spans():
    log = {
        "_body": "Hello",
        "_hrTime": [START // 10**9, 5],
        "attributes": {"a": 1},
        "instrumentationScope": {"name": "lib"},
    }
    batch = read_all(json_lines({"type": "metric", "dataPoints": []}, log, EXPORTS["javascript"][0]))
    assert [(each.body, each.time, each.scope) for each in batch.logs] == [("Hello", START + 5, "lib")]
    assert ([span.resource for span in batch.spans], batch.rejected) == ([{"service.name": "shop"}], [])


def test_a_span_with_no_time_costs_only_itself():
    first, *rest = EXPORTS["python console"]
    batch = read_all({"spans": [first | {"start_time": "soon"}, *rest]})
    assert (len(batch.spans), batch.rejected) == (3, ["line 1: A span was left out: it has no start time"])


@pytest.mark.parametrize(("status", "is_whole"), [("PARTIAL", False), ("COMPLETE", True)])
def test_a_trace_that_tempo_cut_short_has_a_gap(status, is_whole):
    run = run_of({"trace": otlp_request(otlp_span(1)), "status": status})
    assert ("incomplete_trace" not in [gap.kind for gap in run.gaps]) == is_whole


@pytest.mark.parametrize("name", ["messages", "data"])
def test_a_chat_log_with_members_like_a_spans_is_still_a_chat_log(name):
    log = {
        "name": "a",
        "context": "support",
        "span_id": "1",
        "start_time": "2026-01-02",
        name: [TASK, ANSWER],
    }
    assert run_of(log).answer == ANSWER["content"]
