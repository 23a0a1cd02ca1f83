"""The recorder's meter and the fold agree on what a run spent and on why it stopped."""

import gc
import random
import tracemalloc

import pytest
from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import counts_as_step
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.meter import UsageMeter
from otel_trajectory.folding.prices import load_prices
from otel_trajectory.model.record import Budget, Message, Prompt, Record, Stop, Tokens, ToolCall
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.settings import Settings
from support.messages import asks, result, says
from support.recordings import recording, recording_names

# What the meter has over the fold, where only later spans show that an earlier one was not what it seemed.
OVERCOUNTED = {
    # A graph node with no call inside is called an agent, and repeats an earlier call's tokens.
    "more_producers/langgraph-openlit/resume": {"input_tokens": 100, "output_tokens": 10, "cost": 21e-6},
    # A tool span has no content, and only the next prompt says that its failure was a refusal.
    "other_tasks/google-adk-logs/deny": {"steps": 1},
}
TRACE, RUN_SPAN = "f" * 32, "f" * 16
STAMPS = {semconv.RUN_ID: "run", semconv.ATTEMPT_ID: "attempt"}


def inside_a_run(batch):
    """The records of a batch in the order in which they end, had a `run` block been around it."""
    start = min(span.start for span in batch.spans) - 1000
    end = max(span.end for span in batch.spans) + 1000

    def own_span(span_id, parent_id, end, kind, **attributes):
        attributes = {semconv.KIND: kind, **STAMPS, **attributes}
        return Span(TRACE, span_id, parent_id, kind, start, end, attributes, scope=semconv.SCOPE)

    parents = {span.span_id: span.parent_id for span in batch.spans}
    ends = {span.span_id: span.end for span in batch.spans}
    depths = dict.fromkeys(parents, 0)
    for span in batch.spans:  # JavaScript's clocks can put a span's end after its parent's
        above = span.parent_id
        while above in parents:
            ends[above] = max(ends[above], span.end)
            depths[span.span_id] += 1
            above = parents[above]
    ended = []
    for span in batch.spans:
        moved = replace(
            span,
            trace_id=TRACE,
            parent_id=span.parent_id or (None if span.links else RUN_SPAN),
            links=tuple(replace(link, trace_id=TRACE) for link in span.links),
            attributes={**span.attributes, **STAMPS},
        )
        ended.append(((ends[span.span_id], -depths[span.span_id], span.start), Batch([moved])))
    for log in batch.logs:
        moved = replace(log, trace_id=TRACE, attributes={**log.attributes, **STAMPS})
        ended.append(((min(log.time, ends.get(log.span_id, log.time)), -1000, 0), Batch([], [moved])))
    batches = [
        Batch([own_span("e" * 16, RUN_SPAN, start, semconv.KIND_START)]),
        *(each for _, each in sorted(ended, key=lambda pair: pair[0])),
        Batch([own_span(RUN_SPAN, None, end, semconv.KIND_RUN)]),
    ]
    reader = Reader(Settings())
    return [record for each in batches for record in reader.records(each)]


def metered(records, budget=None):
    meter = UsageMeter(budget, {})
    for record in records[:-1]:  # the run's own span is written from the meter
        meter.enter(record)
    spent, stop = meter.spent(priced=True), meter.termination()
    return figures(spent.steps, spent, stop)


def folded(records):
    run = fold_records("run", records, now=records[-1].end, settings=Settings())
    return figures(sum(map(counts_as_step, run.walk())), run.usage, run.termination)


def figures(steps, usage, stop):
    return {
        "steps": steps,
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "cost": usage.cost_usd and round(usage.cost_usd, 9),
        "stop": (stop.reason, stop.cause),
    }


def agreed(t, budget=None):
    """The figures of a hand-written run, which must be the same from the meter and from the fold."""
    made = {span.span_id: number for number, span in enumerate(t.spans)}
    records = sorted(t.records(), key=lambda record: (record.end, -made[record.span_id]))
    assert records[-1].kind == "run"
    found = metered(records, budget)
    assert found == folded(records)
    return found


def call(t, parent, number, **options):
    """A model call that asks for a tool, and that tool's span."""
    t.model(parent, asks((f"c{number}", "lookup", {"n": number})))
    return t.tool(parent, "lookup", {"n": number}, call_id=f"c{number}", **options)


@pytest.mark.parametrize("name", recording_names())
def test_the_meter_and_the_fold_agree_on_every_recording(name):
    records = inside_a_run(recording(name))
    expected = folded(records)
    for figure, excess in OVERCOUNTED.get(name, {}).items():
        expected[figure] = round(expected[figure] + excess, 9)

    assert metered(records) == expected


@pytest.mark.parametrize(
    ("unrun", "stop"), [(0, ("unknown", None)), (1, ("interrupted", "call_not_run"))], ids=["all", "not-all"]
)
def test_a_turn_with_more_calls_than_are_kept(t, unrun, stop):
    agent = t.agent(t.run())
    t.model(t.span(agent), asks(*((f"c{n}", "lookup", {"n": n}) for n in range(100))))
    for n in range(unrun, 100):
        t.tool(t.span(agent), "lookup", {"n": n}, call_id=f"c{n}")

    found = agreed(t)
    assert (found["steps"], found["stop"]) == (101 - unrun, stop)


def test_a_pause_among_many_parallel_calls(t):
    run = t.run()
    t.model(run, asks(*((f"c{n}", "lookup", {"n": n}) for n in range(50))))
    t.event(run, "approval", "refund", decision="requested")
    for n in range(50):
        t.tool(run, "lookup", {"n": n}, call_id=f"c{n}")

    assert agreed(t)["stop"] == ("interrupted", "awaiting_approval")


def test_a_final_reply_is_not_forgotten_for_what_follows_it(t):
    run = t.run()
    t.model(t.agent(run), "Cut", more={"gen_ai.response.finish_reasons": ["length"]})
    for _ in range(200):
        t.span(run)
        t.event(run, "event", "note")

    assert agreed(t)["stop"] == ("budget_exhausted", "max_tokens")


@pytest.mark.parametrize(
    ("decision", "stop"), [(None, ("interrupted", "awaiting_approval")), ("denied", ("goal_achieved", None))]
)
def test_a_request_for_approval_stays_open_over_many_turns(t, decision, stop):
    run = t.run()
    t.event(run, "approval", "refund", decision="requested")
    for number in range(30):
        call(t, run, number)
        t.event(run, "event", "note")
        if decision and number == 10:
            t.event(run, "approval", "refund", decision=decision)
    t.model(run, "Done")

    assert agreed(t)["stop"] == stop


@pytest.mark.parametrize(
    ("limit", "stop"), [(30, ("budget_exhausted", "max_steps")), (31, ("unknown", None))]
)
def test_a_frameworks_limit_counts_turns_that_are_no_longer_kept(t, limit, stop):
    agent = t.agent(t.run(), attributes={"smolagents.max_steps": limit}, scope="openinference.smolagents")
    for number in range(30):
        call(t, agent, number)

    assert agreed(t)["stop"] == stop


def test_a_loop_that_ends_at_its_budget_of_steps(t):
    run = t.run(goal={semconv.BUDGET_STEPS: 40})
    for number in range(20):
        call(t, run, number)

    assert agreed(t, Budget(steps=40))["stop"] == ("budget_exhausted", "max_steps")


def test_a_long_sub_agent_does_not_speak_for_its_caller(t):
    run = t.run()
    agent = t.agent(call(t, run, 0), "researcher")
    for number in range(1, 40):
        call(t, agent, number)
    t.model(agent, "Found it")

    found = agreed(t)
    assert (found["steps"], found["stop"]) == (81, ("unknown", None))


def test_tool_calls_with_no_span_are_steps(t):
    run, given = t.run(), [says("user", "Go")]
    for number in range(20):
        reply = asks((f"c{number}", "lookup", {"n": number}))
        t.model(run, reply, given)
        given = [*given, reply, result(f"c{number}", "found")]
    t.model(run, "Done", given)

    assert agreed(t)["steps"] == 41


@pytest.mark.parametrize(
    ("scope", "steps", "stop"),
    [("openinference.smolagents", 1, "goal_achieved"), (semconv.SCOPE, 2, "unknown"), ("shop", 2, "unknown")],
)
def test_only_a_frameworks_own_answer_tool_is_no_step(t, scope, steps, stop):
    run = t.run()
    t.model(run, asks(("c1", "final_answer", {"text": "42"})))
    t.tool(run, "final_answer", {"text": "42"}, call_id="c1", scope=scope)

    found = agreed(t)
    assert (found["steps"], found["stop"]) == (steps, (stop, None))


def test_an_outer_span_that_sums_its_retries_adds_nothing(t):
    outer = t.model(t.run(), "Done", tokens=(300, 30), scope="framework")
    for _ in range(3):
        t.model(outer, "Done", scope="client")

    found = agreed(t)
    assert (found["steps"], found["input_tokens"]) == (3, 300)


def test_parallel_calls_that_two_libraries_report_side_by_side(t):
    run = t.run()
    for number in range(10):
        for scope in ("framework", "client"):
            t.model(run, "Done", tokens=(100 + number, 10), scope=scope, at=5, lasts=1 + number)
    t.event(run, "event", "note")

    found = agreed(t)
    assert (found["steps"], found["input_tokens"]) == (10, 1045)


def test_an_agents_own_figure_counts_only_where_its_calls_have_none(t):
    run = t.run()
    usage = {semconv.INPUT_TOKENS: 500, semconv.OUTPUT_TOKENS: 50, semconv.REQUEST_MODEL: "gpt-4o"}
    t.model(t.agent(call(t, run, 1), "counted", usage), "Done")
    t.model(t.agent(call(t, run, 2), "uncounted", usage), "Done", tokens=())

    assert agreed(t)["input_tokens"] == 100 + 100 + 100 + 500


@pytest.mark.parametrize("after_the_spans", [False, True])
def test_replies_in_log_records_count_whenever_they_are_read(after_the_spans):
    replies = [Message("assistant", calls=(ToolCall("lookup"),))] * 2 + [Message("assistant", "Done")]
    spans = [Record("model", TRACE, f"m{n}", RUN_SPAN, 10 * n, 10 * n + 5) for n in range(3)]
    logs = [replace(span, kind="content", reply=reply) for span, reply in zip(spans, replies, strict=True)]
    meter = UsageMeter(None, {})
    for record in spans + logs if after_the_spans else logs + spans:
        meter.enter(record)

    assert (meter.spent(priced=False).steps, meter.termination().reason) == (5, "goal_achieved")


@pytest.mark.parametrize("seed", range(150))
def test_random_runs_of_any_length_agree(t, seed):
    chance = random.Random(seed)
    numbers = iter(range(10**6))
    is_wrapped = chance.random() < 0.5

    def model(parent, reply, **options):
        span = t.model(t.span(parent), reply, scope="framework", **options)
        if is_wrapped:
            t.model(span, reply, scope="client", **options)

    def work(parent, depth):
        for _ in range(chance.choice([0, 1, 2, 12] if depth else [1, 2, 12])):
            calls = [
                (f"c{n}", f"tool{n % 3}", {"n": n})
                for n, _ in zip(numbers, range(chance.choice([1, 3])), strict=False)
            ]
            model(parent, asks(*calls))
            for call_id, name, arguments in calls:
                raises = ("ValueError", "bad") if chance.random() < 0.1 else None
                tool = t.tool(t.span(parent), name, arguments, call_id=call_id, raises=raises)
                if depth < 2 and chance.random() < 0.1:
                    work(t.agent(tool, f"helper{depth}"), depth + 1)
        match chance.choice(["answer", "length", "failure", "unrun", "guardrail", "nothing"]):
            case "answer":
                model(parent, "Done")
            case "length":
                model(parent, "Cut", more={"gen_ai.response.finish_reasons": ["length"]})
            case "failure":
                model(parent, None, raises=("RateLimitError", "slow down"))
            case "unrun" if not depth:
                model(parent, asks(("last", "refund", {})))
            case "guardrail":
                t.event(parent, "guardrail", "pii", allowed=False)

    run = t.run()
    work(t.agent(run) if chance.random() < 0.5 else run, 0)

    assert agreed(t)["steps"] >= 2


def test_memory_does_not_grow_with_the_length_of_a_run_or_the_size_of_its_content():
    def enter(first, last):
        for n in range(first, last):
            large = f"[{f'{n}, ' * 20_000}0]" if n % 50 == 0 or n > last - 100 else "small"
            tool = ToolCall(f"tool{n}", {"text": large}, f"c{n}")
            reply = Message("assistant", large, large, (tool,))
            prompt = Prompt(large, (), (Message("user", large), reply, Message("tool", result=[large])))
            ids = {"trace_id": TRACE, "parent_id": f"never-ends-{n}", "start": 10 * n, "end": 10 * n + 1}
            usage = {"model": "gpt-4o", "tokens": Tokens(100, 10)}
            meter.enter(Record("model", span_id=f"m{n}", prompt=prompt, reply=reply, **ids, **usage))
            failed = Stop("error", "ValueError", large)
            meter.enter(Record("tool", span_id=f"t{n}", call=tool, result=[large], ending=failed, **ids))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    load_prices()
    meter = UsageMeter(None, {})
    tracemalloc.start()
    try:
        early, late = enter(0, 1_200), enter(1_200, 2_400)
    finally:
        tracemalloc.stop()

    assert late < early * 1.1
    assert late < 6_000_000  # the last hundred steps alone came with 12 MB
