"""Secrets are planted in every field, sent in by every way, and looked for everywhere they could end up."""

import base64
import gzip
import json
import logging
import re
import urllib.request

import msgspec
import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Link as SdkLink
from opentelemetry.trace import StatusCode

import otel_trajectory as trajectory
from otel_trajectory.model.span import Batch, Link, Log, SpanEvent
from otel_trajectory.otlp.protobuf import encode_protobuf
from support.otlp_endpoint import http_endpoint
from support.recording import recording_to
from support.secrets import one_of_each
from support.server_calls import grpc_call
from support.serving import serving
from support.spans import new_id, new_trace
from support.store_files import everything_in

SECRETS, TELLTALES = one_of_each()
TEXT = f"marker {SECRETS}"
DATA = {TEXT: TEXT, "nested": json.dumps({"escaped": json.dumps([TEXT])})}
CALL = {"id": TEXT, "type": "function", "function": {"name": TEXT, "arguments": json.dumps(DATA)}}
CHAT_LOG = [
    {"role": "system", "content": TEXT},
    {"role": "user", "content": TEXT, "name": TEXT},
    {"role": "assistant", "content": TEXT, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": TEXT, "name": TEXT, "content": json.dumps(DATA)},
    {"role": "assistant", "content": TEXT},
]


def planted(*names):
    return dict.fromkeys(" ".join(names).split(), TEXT)


def attributes_of_each_role():
    """The agent's come first."""
    parts = [
        {"type": "text", "content": TEXT},
        {"type": "reasoning", "content": TEXT},
        {"type": "tool_call", "id": TEXT, "name": TEXT, "arguments": DATA},
    ]
    yield {"gen_ai.operation.name": "invoke_agent", "trajectory.attribute.raw": TEXT.encode()} | planted(
        "gen_ai.agent.name gen_ai.conversation.id trajectory.task trajectory.answer",
        "trajectory.termination.message trajectory.termination.cause trajectory.started_by_run",
        "trajectory.attribute.user user.id",
    )
    yield {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(CHAT_LOG),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts, "finish_reason": TEXT}]),
        "gen_ai.tool.definitions": json.dumps([{"name": TEXT, "description": TEXT, "parameters": DATA}]),
        "gen_ai.response.finish_reasons": [TEXT],
    } | planted(
        "gen_ai.request.model gen_ai.response.model gen_ai.response.id gen_ai.provider.name",
        "gen_ai.system_instructions error.type",
    )
    yield {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": json.dumps(DATA)} | planted(
        "gen_ai.tool.name gen_ai.tool.call.id gen_ai.tool.call.result gen_ai.tool.description"
    )
    yield {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": TEXT.encode()}
    yield {"openinference.span.kind": "TOOL"} | planted("tool.name input.value output.value")
    yield {"openinference.span.kind": "LLM", "llm.output_messages.0.message.role": "assistant"} | planted(
        "llm.model_name llm.output_messages.0.message.content session.id"
    )
    for kind in ("approval", "event", "user", "cache_hit", "gap"):
        yield {"trajectory.kind": kind, "trajectory.event.decision": "granted", TEXT: TEXT} | planted(
            "trajectory.event.name trajectory.event.message trajectory.event.by"
        )
    yield planted("url.full db.query.text")


EXCEPTION = planted("exception.type exception.message exception.stacktrace")
EVALUATION = planted("gen_ai.evaluation.name gen_ai.evaluation.score.label gen_ai.evaluation.explanation")
LOGS = (
    ("gen_ai.user.message", {"content": TEXT}, {TEXT: TEXT}),
    ("gen_ai.choice", {"message": CHAT_LOG[2], "finish_reason": TEXT}, {}),
    ("gen_ai.evaluation.result", TEXT, EVALUATION),
    (TEXT, TEXT, {TEXT: TEXT}),
)


def batch():
    trace, agent = new_trace(run_id=TEXT, service=TEXT), None
    for attributes in attributes_of_each_role():
        span = trace.span(agent, attributes, name=TEXT, status="error", status_message=TEXT, scope=TEXT)
        agent = agent or span
        span.events = (
            SpanEvent("exception", span.start, EXCEPTION),
            SpanEvent(TEXT, span.start, {TEXT: TEXT}),
        )
        span.links = (Link(new_id(32), new_id(), {TEXT: TEXT}),)
    chat = trace.spans[1]
    return Batch(
        trace.spans, [Log(trace.trace_id, chat.span_id, chat.end, *log, chat.resource, TEXT) for log in LOGS]
    )


def protobuf(signal):
    return encode_protobuf(batch(), signal)


def otlp_json(signal):
    request = {"traces": ExportTraceServiceRequest, "logs": ExportLogsServiceRequest}[signal]
    return MessageToDict(request.FromString(protobuf(signal)))


def jaeger():
    def tags(attributes):
        return [{"key": key, "value": value} for key, value in attributes.items() if isinstance(value, str)]

    spans = [
        {
            "traceID": span.trace_id,
            "spanID": span.span_id,
            "parentSpanID": span.parent_id,
            "operationName": span.name,
            "startTime": span.start // 1000,
            "duration": (span.end - span.start) // 1000,
            "tags": tags(span.attributes | {"otel.status_code": "ERROR", "otel.status_description": TEXT}),
            "logs": [
                {"timestamp": 1, "fields": tags({"event": e.name, **e.attributes})} for e in span.events
            ],
            "process": {"serviceName": TEXT, "tags": tags(span.resource)},
        }
        for span in batch().spans
    ]
    return {"data": [{"spans": spans}]}


def atif():
    call = {"tool_call_id": TEXT, "function_name": TEXT, "arguments": DATA}
    acting = {"message": TEXT, "reasoning_content": TEXT, "tool_calls": [call], "extra": DATA}
    seen = {"observation": {"results": [{"source_call_id": TEXT, "content": TEXT}]}}
    steps = [
        {"step_id": 1, "source": "user", "message": TEXT},
        {"step_id": 2, "source": "agent"} | acting | seen,
    ]
    agent = planted("name version model_name")
    return {"schema_version": "ATIF-v1.4", "session_id": TEXT, "agent": agent, "steps": steps, "notes": TEXT}


def own_export():
    """As someone might edit it, with the secrets put back."""
    [run] = trajectory.fold(batch().spans)
    return re.sub(r'(?<!\\)"marker [^"]*"', lambda _: json.dumps(TEXT), run.model_dump_json()).encode()


def as_json(*documents):
    return b"\n".join(map(msgspec.json.encode, documents))


FILES = {
    "otlp protobuf": lambda: [protobuf("traces"), protobuf("logs")],
    "otlp json lines": lambda: [as_json(otlp_json("traces"), otlp_json("logs"))],
    "gzip": lambda: [gzip.compress(json.dumps(otlp_json("traces")).encode())],
    "tempo": lambda: [as_json({"batches": otlp_json("traces")["resourceSpans"]})],
    "jaeger": lambda: [as_json(jaeger())],
    "atif": lambda: [as_json(atif())],
    "chat log": lambda: [as_json({"id": TEXT, "model": TEXT, "messages": CHAT_LOG, "metadata": DATA})],
    "own export": lambda: [own_export()],
}


def leaks(text):
    unwrapped = [
        base64.b64decode(run[: len(run) // 4 * 4]) for run in re.findall(r"[A-Za-z0-9+/]{200,}", text)
    ]
    text += b"".join(unwrapped).decode(errors="replace")
    return [telltale for telltale in TELLTALES if telltale in text]


def assert_safe(**places):
    """The marker shows that the planted text got there, and that the search can see it."""
    assert {name: (leaks(text), "marker" in text) for name, text in places.items()} == dict.fromkeys(
        places, ([], True)
    )


def assert_store_and_exports_safe(cli, store_folder):
    exports = {form: cli("export", "--format", form).stdout for form in ("jsonl", "atif", "csv")}
    assert_safe(store=everything_in(store_folder), **exports)


@pytest.fixture(autouse=True)
def our_log_is_clean(caplog):
    with caplog.at_level(logging.DEBUG, "otel_trajectory"):
        yield
    assert leaks("".join(record.getMessage() for record in caplog.get_records("call"))) == []


def test_the_search_finds_every_secret_before_redaction():
    assert leaks(json.dumps(DATA)) == leaks(base64.b64encode(TEXT.encode()).decode()) == TELLTALES


@pytest.mark.parametrize("form", FILES)
def test_nothing_leaks_from_a_file(form, cli, store_folder, tmp_path):
    paths = []
    for number, content in enumerate(FILES[form]()):
        paths.append(tmp_path / f"file-{number}")
        paths[-1].write_bytes(content)
    assert leaks(cli("ingest", *paths).output) == []
    assert_store_and_exports_safe(cli, store_folder)


def test_nothing_leaks_from_the_receiver(cli, store_folder, tmp_path):
    bodies = [
        ("traces", "application/x-protobuf", protobuf("traces")),
        ("logs", "application/x-protobuf", protobuf("logs")),
        ("traces", "application/json", as_json(otlp_json("traces"))),
        (
            "traces",
            "application/json",
            as_json({"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": TEXT}]}]}]}),
        ),
    ]
    with (
        http_endpoint() as endpoint,
        serving(
            store_folder,
            exporters=f"otlp,jsonl:{tmp_path / 'runs.jsonl'}",
            environment={
                "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint.url,
                "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            },
        ) as server,
    ):
        for signal, content_type, body in bodies:
            request = urllib.request.Request(
                f"{server.url}/v1/{signal}", body, {"Content-Type": content_type}
            )
            urllib.request.urlopen(request).close()
        assert server.stop() == 0
        assert leaks(server.log()) == []
    sent = b"".join(endpoint.bodies["logs"] + endpoint.bodies["metrics"]).decode(errors="replace")
    assert_safe(otlp=sent, jsonl=(tmp_path / "runs.jsonl").read_text("utf-8"))
    assert_store_and_exports_safe(cli, store_folder)


def test_nothing_leaks_from_the_grpc_receiver(cli, store_folder):
    with serving(store_folder) as server:
        grpc_call(server, protobuf("traces"))
        grpc_call(server, protobuf("logs"), "/opentelemetry.proto.collector.logs.v1.LogsService/Export")
        assert server.stop() == 0
        assert leaks(server.log()) == []
    assert_store_and_exports_safe(cli, store_folder)


def another_librarys_telemetry(recording):
    tracer, logger = recording.provider.get_tracer(TEXT), recording.logger_provider.get_logger(TEXT)
    for attributes in attributes_of_each_role():
        links = [SdkLink(tracer.start_span("elsewhere").get_span_context(), {TEXT: TEXT})]
        with tracer.start_as_current_span(TEXT, attributes=attributes, links=links) as span:
            span.add_event("exception", EXCEPTION)
            span.set_status(StatusCode.ERROR, TEXT)
            for name, body, fields in LOGS:
                logger.emit(event_name=name, body=body, attributes=fields)


def test_nothing_leaks_from_the_processors(cli, store_folder):
    provider = TracerProvider(resource=Resource({"service.name": TEXT}), shutdown_on_exit=False)
    with recording_to(provider) as recording:
        with trajectory.run("task"):
            another_librarys_telemetry(recording)
        assert recording.runs()
    assert_store_and_exports_safe(cli, store_folder)


def test_nothing_leaks_from_a_process_that_sends_to_a_server():
    with http_endpoint() as endpoint:
        endpoint.bodies["traces"], endpoint.replies["traces"] = [], b""
        with recording_to(store=endpoint.url, key="the key of the whole fleet") as recording:
            with trajectory.run(TEXT, run_id=TEXT):
                another_librarys_telemetry(recording)
            assert trajectory.flush(60)
    assert_safe(
        **{
            signal: b"".join(endpoint.bodies[signal]).decode(errors="replace")
            for signal in ("traces", "logs")
        }
    )


def use_our_whole_api():
    @trajectory.tool(name=TEXT, irreversible=True)
    def act(argument):
        if not argument:
            raise ValueError(TEXT)
        return [DATA, TEXT.encode()]

    goal = {"agent": TEXT, "system_prompt": TEXT, "conversation_id": TEXT, "history": CHAT_LOG}
    with trajectory.run(TEXT, run_id=TEXT, attributes=DATA, tools=[act], **goal) as run:
        with trajectory.model_call(TEXT, provider=TEXT, messages=CHAT_LOG, system_prompt=TEXT) as call:
            call.record(TEXT, reasoning=TEXT, tool_calls=[CALL], finish_reason=TEXT)
        act(DATA)
        with pytest.raises(ValueError), trajectory.run(TEXT, agent=TEXT):
            act(None)
        run.user(TEXT)
        run.cache_hit(TEXT, DATA)
        run.guardrail(TEXT, allowed=False, message=TEXT)
        run.approval(TEXT, decision="granted", by=TEXT, call_id=TEXT)
        run.cost(TEXT, usd=0.1)
        carrier = trajectory.inject()
        run.finish(TEXT)
    return run, carrier


def test_nothing_leaks_from_our_own_api_into_the_store_or_onto_spans(cli, store_folder):
    with recording_to() as recording:
        run, carrier = use_our_whole_api()
        assert set(recording.get(run).redactions) == {
            *("api_key", "jwt", "private_key", "secret", "email", "phone", "card", "iban", "ssn", "cn_id")
        }
    with trajectory.open_store() as store:
        store.label(TEXT, DATA)
        store.hold(TEXT, TEXT)
    assert leaks(json.dumps(carrier)) == []
    assert_safe(spans="".join(span.to_json() for span in recording.spans))
    assert_store_and_exports_safe(cli, store_folder)


def test_with_a_slow_detector_content_reaches_the_store_but_not_our_spans():
    def names(text):
        return [(*match.span(), "person") for match in re.finditer("Ana Souza", text)]

    lookup = trajectory.tool(lambda who: f"{who} lives here", name="lookup")
    with recording_to(slow_detectors=[names]) as recording:
        with trajectory.run("Find Ana Souza", attributes={"customer": "Ana Souza"}) as run:
            lookup("Ana Souza")
            run.fail("Ana Souza moved")
        stored = recording.get(run)
    assert re.fullmatch(r"Find \[person:\S+\]", stored.goal.task)
    assert "Ana" not in stored.model_dump_json() + "".join(span.to_json() for span in recording.spans)


def test_without_content_a_run_keeps_its_steps_and_numbers_and_none_of_its_words(store_folder):
    lookup = trajectory.tool(lambda order: "whisper", name="lookup")
    with recording_to(keep_content=False) as recording:
        with trajectory.run("whisper", system_prompt="whisper") as run:
            with trajectory.model_call("gpt-4o", messages=[{"role": "user", "content": "whisper"}]) as call:
                asked = [{"name": "lookup", "arguments": {"order": "whisper"}}]
                call.record("whisper", tool_calls=asked, input_tokens=900, output_tokens=40)
            lookup("whisper")
            run.user("whisper")
            run.finish("whisper")
        stored = recording.get(run)
    assert [(step.kind, step.status) for step in stored.steps] == [
        ("model", "ok"),
        ("tool", "ok"),
        ("user", "ok"),
    ]
    assert (stored.usage.input_tokens, stored.termination.reason) == (900, "goal_achieved")
    assert "no_content" in [gap.kind for gap in stored.gaps]
    kept = everything_in(store_folder) + "".join(span.to_json() for span in recording.spans)
    assert ("whisper" in kept, "lookup" in kept) == (False, True)
