"""Whatever the SDK samples, cuts or drops, a run is whole, and other exporters see only what they should."""

import json
import logging
import threading

import pytest
from opentelemetry import context, propagate
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, ParentBased, StaticSampler, TraceIdRatioBased

import otel_trajectory as trajectory
from otel_trajectory import semconv
from otel_trajectory.host.sdk_patches import logs_sdk
from support.agents import CHAT, ask, foreign_call, kinds, lookup_order, run_span
from support.recording import recording_to

SECRET = "ada@example.com"


def provider(**options):
    return TracerProvider(shutdown_on_exit=False, **options)


def test_under_a_ratio_sampler_every_run_is_whole_and_the_exporter_gets_only_its_share():
    ratio = TraceIdRatioBased(0.01)
    sampled = provider(sampler=ParentBased(ratio))
    made_before = sampled.get_tracer("early")
    with recording_to(sampled) as recording:
        for _ in range(50):
            with trajectory.run("Task"):
                lookup_order("A-17")
                foreign_call(made_before)
        runs = recording.runs()

    assert [(run.goal.task, kinds(run), run.usage.input_tokens) for run in runs] == [
        ("Task", ["tool", "model"], 1_000)
    ] * 50
    traces = [int(run.attempts[0].trace_ids[0], 16) for run in runs]
    share = {trace_id for trace_id in traces if ratio.should_sample(None, trace_id, "").decision.is_sampled()}
    assert {span.context.trace_id for span in recording.spans} == share


def test_under_an_unsampled_caller_the_run_is_whole_and_stays_unsampled(recording):
    token = context.attach(propagate.extract({"traceparent": f"00-{'a' * 32}-{'b' * 16}-00"}))
    try:
        with trajectory.run("Task") as run:
            foreign_call(recording.tracer)
            carrier = trajectory.inject()
    finally:
        context.detach(token)

    assert kinds(recording.get(run)) == ["model"]
    assert not recording.spans and carrier["traceparent"].endswith("-00")


def test_a_frameworks_agent_is_recorded_despite_the_sampler_and_other_traffic_is_not():
    with recording_to(provider(sampler=StaticSampler(Decision.DROP))) as recording:
        assert not recording.tracer.start_span("GET /health").is_recording()
        with recording.tracer.start_as_current_span(
            "agent run", attributes={semconv.OPERATION: "invoke_agent"}
        ):
            span = recording.tracer.start_span("named only later")
            span.set_attributes(CHAT)
            span.end()

        assert [kinds(run) for run in recording.runs()] == [["model"]]


@pytest.mark.parametrize("when", ["at creation", "later"])
def test_a_span_past_the_attribute_limit_stays_in_its_run_and_the_loss_is_a_gap(recording, when):
    filler = {f"filler.{number}": number for number in range(200)}
    with trajectory.run("Task") as run:
        # A root of its own, so that only its stamp can place it.
        span = recording.tracer.start_span(
            "chat", context.Context(), attributes=CHAT | filler if when == "at creation" else CHAT
        )
        span.set_attributes(filler | CHAT)
        span.end()

    recorded = recording.get(run)
    assert kinds(recorded) == ["model"]
    assert "dropped_attributes" in [gap.kind for gap in recorded.gaps]


def test_our_own_spans_reach_the_store_uncut():
    attributes = {f"key{number}": number for number in range(200)}
    with recording_to(provider(span_limits=SpanLimits(max_span_attribute_length=20))) as recording:
        with trajectory.run("A task of more than twenty characters", attributes=attributes) as run:
            lookup_order("A-17")
        recorded = recording.get(run)

    assert (recorded.goal.task, recorded.attributes) == ("A task of more than twenty characters", attributes)
    assert (recorded.steps[0].observation.content["state"], recorded.gaps) == ("sent", [])


def say_it_everywhere(word):
    @trajectory.tool(irreversible=True)
    def mail(to):
        raise ValueError(to)

    goal = {
        "system_prompt": word,
        "history": [word],
        "attributes": {"to": word},
        "tools": [{"name": "t", "description": word}],
    }
    with pytest.raises(ValueError), trajectory.run(word, **goal) as run:
        with trajectory.model_call("m", messages=[{"role": "tool", "content": word}]) as call:
            call.record(word, reasoning=word, tool_calls=[{"name": "mail", "arguments": {"to": word}}])
        lookup_order(word)
        run.user(word), run.cache_hit("c", word), run.approval("mail", by=word, message=word)
        run.policy("p", True, word), run.event("e", word, {"to": [word]})
        with trajectory.run(word) as sub_run:
            sub_run.finish(word)
        mail(word)
    return run


def exported(recording):
    return "".join(span.to_json() for span in recording.spans)


def test_what_our_api_puts_on_spans_is_already_redacted(recording):
    say_it_everywhere(f"marker {SECRET}")
    with trajectory.run("Task", agent=SECRET, conversation_id=SECRET, attributes={SECRET: 1}) as run:
        run.guardrail(SECRET, True), ask(model=SECRET)

    assert "marker [email:" in exported(recording) and SECRET not in exported(recording)


def test_a_run_is_stored_the_same_whether_or_not_an_exporter_sees_its_spans(recording):
    asked = {"type": "tool_use", "id": "call-1", "name": "lookup_order", "input": {"order_id": "A-17"}}
    history = [
        {"role": "system", "content": "Be brief."},
        ("user", "I am ada@example.com"),
        {"role": "assistant", "content": [{"type": "text", "text": "One moment."}, asked]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call-1", "content": "Lost"}]},
    ]

    def record():
        with trajectory.run("Write to ada@example.com", history=history, attributes={"tenant": 7}) as run:
            with trajectory.model_call("gpt-4o", messages=[*history, "Go on"]) as call:
                call.record("Sent to ada@example.com", input_tokens=9, output_tokens=2)
            trajectory.tool(lambda to: {"sent": to})("ada@example.com")
        stored = recording.get(run)
        model, tool = stored.steps
        return stored.goal, stored.attributes, model.message, model.usage, tool.action, tool.observation

    with_an_exporter = record()
    trajectory.install(provider=TracerProvider(shutdown_on_exit=False))
    recording.exporter.clear()

    assert record() == with_an_exporter
    assert not recording.spans
    assert "ada@example.com" not in repr(with_an_exporter)


def test_with_a_slow_detector_content_stays_off_spans_and_off_the_calling_thread():
    threads = set()

    def find_name(text):
        threads.add(threading.current_thread())
        return [(at, at + 8, "person")] if (at := text.find("Lovelace")) >= 0 else []

    with recording_to(slow_detectors=[find_name]) as recording:
        run = say_it_everywhere("marker Lovelace")
        assert threads and threading.current_thread() not in threads
        recorded = recording.get(run)

    assert "marker" not in exported(recording) and "Lovelace" not in recorded.model_dump_json()
    assert recorded.goal.task.startswith("marker [person:")
    assert recorded.goal.task == recorded.termination.message == recorded.steps[0].message
    assert [step.error.message for step in recorded.steps if step.error] == [recorded.goal.task]


def test_with_no_content_kept_there_is_none_on_spans_or_in_the_store():
    with recording_to(keep_content=False) as recording:
        recorded = recording.get(say_it_everywhere("marker"))

    assert "marker" not in exported(recording) + recorded.model_dump_json(exclude={"attributes"})
    assert "tool" in kinds(recorded)


def test_dropped_tool_fields_are_on_no_span():
    with recording_to(drop_tool_fields=["lookup_order.order_id"]) as recording, trajectory.run("Task"):
        ask("lookup_order")
        lookup_order("A-17")

    assert "A-17" not in exported(recording)


def test_content_that_comes_as_log_records_joins_its_call(recording):
    logger = recording.logger_provider.get_logger("instrumentation")
    with trajectory.run() as run, recording.tracer.start_as_current_span("chat gpt-4o", attributes=CHAT):
        logger.emit(event_name="gen_ai.user.message", body={"content": f"Mail {SECRET}"})
        logger.emit(event_name="gen_ai.choice", body={"message": {"role": "assistant", "content": "Sent"}})

    recorded = recording.get(run)
    assert recorded.goal.task.startswith("Mail [email:") and recorded.answer == "Sent"
    assert run_span(recording).attributes[semconv.TERMINATION_REASON] == "goal_achieved"


def test_the_run_id_is_on_log_records_of_both_kinds(caplog):
    class Reading(logs_sdk.LogRecordProcessor):
        shutdown = force_flush = lambda self: True

        def on_emit(self, log_record):
            seen.append(json.dumps(dict(log_record.log_record.attributes)))

    seen, logs = [], logs_sdk.LoggerProvider(shutdown_on_exit=False)
    logs.add_log_record_processor(Reading())
    with recording_to() as recording:
        trajectory.install(provider=recording.provider, logger_provider=logs)
        with trajectory.run("Task", run_id="4471"):
            logs.get_logger("app").emit(body="inside")
            logging.getLogger("app").warning("inside")
            logging.getLogger("app").warning("its own", extra={"run_id": "mine"})
        logging.getLogger("app").warning("outside")

    assert seen == ['{"run.id": "4471"}']
    assert [getattr(record, "run_id", None) for record in caplog.records] == ["4471", "mine", None]
    assert logging.Formatter("%(run.id)s %(message)s").format(caplog.records[0]) == "4471 inside"
