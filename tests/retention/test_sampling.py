import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import otel_trajectory as trajectory
from otel_trajectory import semconv
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import Policy, as_sampled, stub_of
from otel_trajectory.retention.prune import prune
from support.outcomes import DAY, MUST_KEEP, attempt, sub_run
from support.recording import recording_to
from support.store_files import everything_in

NO_SUCCESSES = Policy(sample_successes=0, grace=0)


def totals(store):
    return {
        by: store.stats(by) for by in (None, "tool", "model", "day", "tenant", "label.outcome", "failure")
    }


def test_of_many_mixed_runs_every_one_that_matters_is_whole_and_the_totals_stand(store, ingest):
    kinds = [*MUST_KEEP, "labelled", "held"]
    special = {f"run-{n}": kinds[n // 5 % len(kinds)] for n in range(0, 400, 5)}
    plain = [f"run-{n}" for n in range(400) if n % 5]
    ingest(*(MUST_KEEP.get(kind, attempt)(run_id) for run_id, kind in special.items()))
    ingest(*(attempt(run_id, tenant=run_id[-1]) for run_id in plain))
    for run_id, kind in special.items():
        if kind == "labelled":
            store.label(run_id, {"outcome": "fail"})
        elif kind == "held":
            store.hold(run_id)
    before, whole = totals(store), {run_id: store.get(run_id) for run_id in special}
    store.set_retention_policy(Policy(sample_successes=0.05, grace=0))

    done = prune(store)

    assert done == {
        run_id: "sampled out" for run_id in plain if not Policy(sample_successes=0.05).in_sample(run_id)
    }
    assert 0 < len(done) < len(plain)
    assert 400 < sum(Policy(sample_successes=0.05).in_sample(f"run-{n}") for n in range(10_000)) < 600
    assert {run_id: store.get(run_id) for run_id in special} == whole
    assert {summary.run_id for summary in store.summaries() if summary.sampled_out} == done.keys()
    assert totals(store) == before
    assert before[None][0].runs == 400
    assert before[None][0].cost_usd > 0


@pytest.mark.parametrize("outcome", MUST_KEEP)
def test_a_run_that_matters_is_kept_though_no_one_has_run_the_checks(store, ingest, outcome):
    ingest(MUST_KEEP[outcome]("special"), attempt("plain", doing=sub_run("goal_achieved")))
    store.set_retention_policy(NO_SUCCESSES)
    assert prune(store) == {"plain": "sampled out"}
    assert as_sampled(store, *store.indexer.runs(["special"])) == store.get("special")


def test_a_tool_of_another_library_is_irreversible_by_its_name(store):
    with trajectory.open_store(irreversible_tools=["st*"]) as receiving:
        Pipeline(receiving).ingest(Batch(attempt("marked")))
    store.set_retention_policy(NO_SUCCESSES)
    assert prune(store) == {}


def test_a_check_that_only_the_server_knows_still_saves_its_run(store, ingest):
    def never_good_enough(run):
        return False

    ingest(attempt("judged"))
    with trajectory.open_store(checks=[never_good_enough]) as server:
        server.run_checks()
    store.set_retention_policy(NO_SUCCESSES)
    assert prune(store) == {}


def test_a_label_within_the_grace_period_saves_the_run(store, ingest):
    ingest(attempt("lucky", age=600), attempt("plain", age=600))
    store.set_retention_policy(Policy(sample_successes=0))
    assert prune(store) == {}
    store.label("lucky", {"outcome": "fail"})
    assert prune(store, now=datetime.now(UTC) + timedelta(hours=1)) == {"plain": "sampled out"}


def test_a_later_label_is_kept_and_counted_but_brings_no_content_back(store, ingest):
    spans = attempt("late")
    ingest(spans)
    store.set_retention_policy(NO_SUCCESSES)
    prune(store)
    store.label("late", {"outcome": "fail"})
    ingest(spans)
    run = store.get("late")
    assert (run.labels, run.sampled_out, run.goal.task) == ({"outcome": "fail"}, True, None)
    assert [(row.runs, row.successes, row.input_tokens) for row in store.stats()] == [(1, 0, 1000)]
    assert prune(store) == {}


def test_a_new_attempt_at_a_sampled_out_run_is_recorded_and_kept_whole(store, ingest):
    ingest(attempt("again", age=3 * 86_400))
    store.set_retention_policy(NO_SUCCESSES)
    prune(store)
    ingest(attempt("again", says="second time"))
    assert prune(store) == {}
    run = store.get("again")
    assert ("second time" in run.model_dump_json(), len(run.attempts), run.usage.input_tokens) == (
        True,
        2,
        2000,
    )


def test_a_run_with_a_sub_run_still_at_work_is_left_alone(store, ingest):
    ingest(attempt("busy", age=60, doing=sub_run(None)))
    store.set_retention_policy(Policy(sample_successes=0, grace=0, keep_failures=0))
    assert prune(store) == {}


def test_a_sampled_out_run_keeps_its_shape_and_numbers_and_says_so(store, store_folder, cli):
    lookup = trajectory.tool(lambda item: "whisper", name="lookup")
    history = [{"role": "user", "content": "whisper"}]
    with recording_to() as recording:
        with trajectory.run(
            "whisper", run_id="4471", system_prompt="whisper", history=history, tools=[lookup]
        ) as run:
            with trajectory.model_call("gpt-4o", provider="openai", messages=history) as call:
                call.record("whisper", reasoning="whisper", input_tokens=900, output_tokens=40)
            with trajectory.run("whisper", agent="helper") as helper:
                lookup("whisper")
                helper.finish("whisper")
            run.user("whisper")
            run.cache_hit("orders", "whisper")
            run.guardrail("tone", allowed=True, message="whisper")
            run.approval("lookup", decision="granted", by="whisper")
            run.finish("whisper")
        whole = recording.get(run)
    store.set_retention_policy(Policy(sample_successes=0, grace=0))
    assert "whisper" in everything_in(store_folder)
    assert as_sampled(store, *store.indexer.runs(["4471"])) == stub_of(whole)

    assert prune(store) == {"4471": "sampled out"}

    left = store.get("4471")
    assert (left.usage, left.attempts, left.sampled_out) == (whole.usage, whole.attempts, True)
    assert [(s.id, s.kind, s.status) for s in left.walk()] == [(s.id, s.kind, s.status) for s in whole.walk()]
    assert "whisper" not in left.model_dump_json() + everything_in(store_folder)
    assert "sampled out" in cli("show", "4471").stdout.lower()
    assert store.page(RunFilter(failed_check="any")) == []


def test_a_smaller_sample_lies_within_a_larger_one():
    small, large = (
        {n for n in range(2000) if Policy(sample_successes=share).in_sample(str(n))} for share in (0.05, 0.5)
    )
    assert set() < small < large
    assert Policy().in_sample("any")
    assert not NO_SUCCESSES.in_sample("any")


@pytest.mark.parametrize("label", [{"thumbs": "down"}, {"score": 0.0}, {"outcome": "pass"}, {"topic": "tax"}])
def test_any_labelled_run_is_kept_whole(store, ingest, label):
    ingest(attempt("labelled"), attempt("plain"))
    store.label("labelled", label)
    store.set_retention_policy(NO_SUCCESSES)
    assert prune(store) == {"plain": "sampled out"}


def turn(conversation, spans):
    for span in spans:
        span.attributes[semconv.CONVERSATION_ID] = conversation
    return spans


def test_a_conversation_is_kept_or_thinned_as_a_whole(store, ingest):
    ingest(*(turn(f"chat-{n}", attempt(f"{n}/{number}")) for n in range(20) for number in range(3)))
    store.set_retention_policy(Policy(sample_successes=0.5, grace=0))
    thinned = Counter(run_id.partition("/")[0] for run_id in prune(store))
    assert set(thinned.values()) == {3}
    assert 3 < len(thinned) < 17


@pytest.mark.parametrize("outcome", ["error", "failed check", "labelled", "held"])
def test_a_conversation_is_kept_as_failures_are_if_any_turn_is(store, ingest, outcome):
    ingest(turn("a", attempt("before", age=20 * DAY)), turn("a", MUST_KEEP.get(outcome, attempt)("special")))
    ingest(turn("a", attempt("after")), turn("b", attempt("plain")))
    if outcome == "labelled":
        store.label("special", {"thumbs": "down"})
    elif outcome == "held":
        store.hold("special")
    store.set_retention_policy(Policy(sample_successes=0, grace=0, keep_successes=14 * DAY))
    store.refresh()
    assert not as_sampled(store, *store.indexer.runs(["after"])).sampled_out
    assert prune(store) == {"plain": "sampled out"}


def test_a_conversations_grace_runs_from_its_latest_turn(store, ingest, monkeypatch):
    then = time.time() - 7200
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: then)
        ingest(turn("a", attempt("first")), turn("b", attempt("alone")))
    ingest(turn("a", attempt("second", age=60)))
    store.set_retention_policy(Policy(sample_successes=0))
    assert prune(store) == {"alone": "sampled out"}
