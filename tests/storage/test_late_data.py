"""Spans that arrive late, or from a wrong clock, give the run that they would have given on time."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import Policy
from otel_trajectory.retention.prune import expired_on_arrival, prune
from support.engines import sqlite_only
from support.messages import says
from support.outcomes import DAY, attempt, sub_run
from support.spans import new_trace

YEAR = 365 * DAY
FAILURE = ("TimeoutError", "whisper")


def in_seconds(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def states(store):
    listed = {row.run_id: row.cause or row.termination for row in store.page()}
    assert all((store.get(id_).termination is None) == (state == "running") for id_, state in listed.items())
    return listed


@sqlite_only
def test_the_grace_runs_from_arrival_and_never_while_the_root_is_owed(store, send):
    trace = new_trace(start=time.time() - DAY)
    root = trace.agent(raises=FAILURE)
    child = trace.model(root, "Here is the draft.", [says("user", "Draft it.")])
    send([child], attempt("whole"))
    store.set_retention_policy(Policy(sample_successes=0))
    assert prune(store) == {}
    assert prune(store, now=in_seconds(YEAR)) == {"whole": "sampled out"}
    send([root])
    run = store.get(trace.trace_id)
    assert (run.termination.reason, run.goal.task) == ("error", "Draft it.")


def test_late_spans_correct_a_sampled_out_run_once_and_bring_no_content(store, send):
    def spans_of(run_id):
        trace = new_trace(run_id=run_id)
        outer = trace.agent(name="workflow", raises=FAILURE, attributes={"gen_ai.usage.input_tokens": 400})
        agent = trace.agent(outer)
        late = trace.model(agent, "whisper", [says("user", "whisper")], tokens=(300, 30))
        answer = trace.model(agent, "Done.", [says("user", "Draft it.")])
        return [answer, agent], [late], [outer]

    (early, *late), on_time = spans_of("late"), spans_of("on time")
    send(early)
    store.set_retention_policy(Policy(sample_successes=0, grace=0))
    assert prune(store) == {"late": "sampled out"}

    send(*on_time, *late, early, *late)

    run, expected = store.get("late"), store.get("on time")
    assert (run.termination.reason, run.usage) == ("error", expected.usage)
    assert (run.sampled_out, len(run.attempts), run.usage.input_tokens) == (True, 1, 400)
    assert "whisper" not in repr(store.records("late"))
    assert states(store)["late"] == states(store)["on time"]


@sqlite_only
def test_a_sub_run_that_fails_late_makes_a_sampled_out_run_count_as_a_failure(store, send):
    spans = attempt("4471", doing=sub_run("error"))
    late = [span for span in spans if "trajectory.subrun.id" in span.attributes]
    send([span for span in spans if span not in late])
    store.set_retention_policy(Policy(sample_successes=0, grace=0))
    assert prune(store)
    send(late)
    run = store.get("4471")
    assert (run.termination.reason, run.steps[-1].kind, run.steps[-1].status) == (
        "goal_achieved",
        "delegation",
        "failed",
    )
    store.set_retention_policy(Policy(keep_successes=0))
    assert prune(store) == {}


@pytest.mark.parametrize(
    ("open_database", "behind"),
    [*(("sqlite", behind) for behind in (1200, YEAR, -5 * DAY, -70 * YEAR)), ("clickhouse", -70 * YEAR)],
    indirect=["open_database"],
)
def test_a_senders_clock_neither_kills_a_live_run_nor_decides_how_long_one_is_kept(
    store, behind, monkeypatch
):
    live = Pipeline(store, live=True)
    live.ingest(Batch(attempt("going", None, age=behind) + attempt("failed", "error", age=behind)))
    store.set_retention_policy(Policy(keep_failures=10 * DAY))
    assert prune(store) == {}
    assert states(store) == {"going": "running", "failed": "error"}

    later = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    monkeypatch.setattr(time, "time", lambda: later / 1e9)
    assert states(store)["going"] == "abandoned"
    assert prune(store, now=in_seconds(9 * DAY)) == {}
    assert prune(store, now=in_seconds(11 * DAY)) == {"going": "expired", "failed": "expired"}


@sqlite_only
def test_a_file_keeps_its_own_times_unless_they_are_in_the_future(store, send):
    send(attempt("old", age=YEAR), attempt("crashed", None, age=1200), attempt("future", age=-YEAR))
    store.set_retention_policy(Policy(keep_successes=10 * DAY, sample_successes=0.999999))
    assert states(store)["crashed"] == "abandoned"
    assert expired_on_arrival(store, time.time() - 60) == ["old"]
    assert expired_on_arrival(store, time.time() + 60) == []
    assert prune(store, now=in_seconds(11 * DAY)) == {"old": "expired", "future": "expired"}
